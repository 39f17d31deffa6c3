//! Turns a request into tokens and settings that the model is sure to accept. This runs on the caller's thread.

mod pair;

use std::path::Path;
use std::sync::Arc;

use crate::backend::Leap;
use crate::constraint::{Grammar, Grammars};
use crate::load_error::LoadError;
use crate::models::Network;
use crate::request::{Input, InputSize, Message, Request, RequestError};
use crate::sampling::{GenerationConfig, Sampling};
use crate::text::{ChatTemplate, Head, Tokenizer, TokenizerConfig};
use crate::tools::{CallReader, ToolChoice, Tools, syntax};
use crate::types::{PAGE_TOKENS, Task, TokenId};

const MESSAGES_MAX: usize = 4096;

/// A request that is ready to run on the model that prepared it.
#[derive(Clone)]
pub struct Prepared {
    pub(crate) tokens: Vec<TokenId>,
    pub(crate) sampling: Option<Sampling>,
    pub(crate) grammar: Option<Arc<Grammar>>,
    /// Present if the model may call functions.
    pub(crate) calls: Option<Arc<CallReader>>,
    pub(crate) choice: usize,
    pub(crate) leap: Leap,
    pub(crate) has_sequel: bool,
    leaves_room: bool,
    truncated: bool,
    /// Its address tells which model the tokens belong to.
    tokenizer: Arc<Tokenizer>,
}

impl Prepared {
    /// The settings with every default filled in, if the model generates.
    pub fn sampling(&self) -> Option<&Sampling> {
        self.sampling.as_ref()
    }

    /// The request for one of its `n` answers. The first is the request itself.
    pub fn choice(&self, choice: usize) -> Self {
        Self { choice, ..self.clone() }
    }

    pub fn truncated(&self) -> bool {
        self.truncated
    }

    /// Whether the answer has room for its `max_tokens`, or for half of what the model holds.
    pub fn leaves_room(&self) -> bool {
        self.leaves_room
    }

    /// Says that a later prompt will begin with this one and its answer, so that their pages stay cached.
    pub fn expect_sequel(&mut self) {
        self.has_sequel = true;
    }

    /// Whether some of the text is outside the vocabulary, so that the model cannot tell it from other such text.
    pub fn has_unknown_tokens(&self) -> bool {
        ["[UNK]", "<unk>"].iter().filter_map(|name| self.tokenizer.id_of(name)).any(|id| self.tokens.contains(&id))
    }

    pub fn prompt_tokens(&self) -> usize {
        self.tokens.len()
    }

    /// Exactly what the model will read.
    pub fn tokens(&self) -> &[TokenId] {
        &self.tokens
    }
}

impl std::fmt::Debug for Prepared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { tokens, sampling, truncated, .. } = self;
        f.debug_struct("Prepared")
            .field("tokens", tokens)
            .field("sampling", sampling)
            .field("truncated", truncated)
            .finish_non_exhaustive()
    }
}

pub struct Preparer {
    pub task: Task,
    pub context_tokens: usize,
    pub tokenizer: Arc<Tokenizer>,
    /// Present if the model generates.
    pub generation: Option<GenerationConfig>,
    grammars: Option<Grammars>,
    chat_template: Option<ChatTemplate>,
    prompt_tokens_max: usize,
    /// How many logits there are.
    vocabulary: usize,
    pair_leap: usize,
}

/// An input's tokens, or its size if they are too many.
type Fit = Result<Vec<TokenId>, InputSize>;

impl Preparer {
    pub fn load(folder: &Path, network: &Network) -> Result<Self, LoadError> {
        match network {
            Network::Decoder(decoder) => {
                Self::for_decoder(folder, decoder.vocabulary(), decoder.context_tokens(), decoder.pages() * PAGE_TOKENS)
            }
            Network::Encoder(encoder) => {
                let (config, tokenizer) = load_tokenizer(folder, encoder.vocabulary())?;
                Ok(Self {
                    task: encoder.task(),
                    context_tokens: encoder.context_tokens().min(config.tokens_max()),
                    tokenizer,
                    generation: None,
                    grammars: None,
                    chat_template: None,
                    prompt_tokens_max: encoder.context_tokens().min(config.tokens_max()),
                    vocabulary: encoder.vocabulary(),
                    pair_leap: encoder.pair_leap(),
                })
            }
        }
    }

    /// For a decoder that has `room` for so many tokens at once.
    pub fn for_decoder(
        folder: &Path,
        vocabulary: usize,
        context_tokens: usize,
        room: usize,
    ) -> Result<Self, LoadError> {
        let (config, tokenizer) = load_tokenizer(folder, vocabulary)?;
        let generation = GenerationConfig::load(folder)?;
        Ok(Self {
            task: Task::Generate,
            context_tokens,
            grammars: Some(Grammars::new(tokenizer.clone(), vocabulary, generation.end_tokens().to_vec())),
            tokenizer,
            generation: Some(generation),
            chat_template: ChatTemplate::load(folder, &config)?,
            prompt_tokens_max: context_tokens.saturating_sub(1).min(room),
            vocabulary,
            pair_leap: 0,
        })
    }

    pub fn made(&self, prepared: &Prepared) -> bool {
        Arc::ptr_eq(&self.tokenizer, &prepared.tokenizer)
    }

    pub fn prepare(&self, request: &Request) -> Result<Prepared, RequestError> {
        request.sampling.check()?;
        self.check_input(&request.input)?;
        self.check_options(request)?;
        let (tokens, truncated) = match &request.input {
            Input::Chat(messages) => self.encode_chat(messages, request)?,
            Input::Completion(text) | Input::Text(text) => self.encode_text(text, request)?,
        };
        if tokens.is_empty() {
            return Err(RequestError::EmptyPrompt);
        }
        let room = self.context_tokens.saturating_sub(tokens.len());
        let sampling = self.generation.as_ref().map(|config| config.resolve(&request.sampling, room));
        let format = request.sampling.response_format.as_ref();
        let calling = self.chat_template.as_ref().zip(offered(request)).map(|(template, tools)| template.offer(tools));
        let syntax = calling.as_ref().and_then(|(dialect, tools)| syntax(*dialect, tools, format, &self.tokenizer));
        let grammar = match (&self.grammars, syntax, format) {
            (Some(grammars), Some(syntax), _) => Some(grammars.of_syntax(&syntax).map_err(RequestError::Tools)?),
            (Some(grammars), None, Some(format)) => Some(grammars.get(format.schema())?),
            _ => None,
        };
        let calls = calling
            .map(|(dialect, tools)| Arc::new(CallReader::new(dialect, tools, format.is_some(), &self.tokenizer)));
        if request.sampling.logprobs.is_some() {
            // So that the model's thread does not have to spell the vocabulary.
            self.tokenizer.bytes_of(TokenId(0));
        }
        let leaves_room = tokens.len() <= self.truncated_length(request);
        Ok(Prepared { sampling, grammar, calls, leaves_room, ..self.plain(tokens, truncated) })
    }

    fn plain(&self, tokens: Vec<TokenId>, truncated: bool) -> Prepared {
        let (sampling, grammar, calls, choice, leap, has_sequel) = Default::default();
        let tokenizer = Arc::clone(&self.tokenizer);
        Prepared { tokens, sampling, grammar, calls, choice, leap, has_sequel, leaves_room: true, truncated, tokenizer }
    }

    fn check_options(&self, Request { input, sampling, .. }: &Request) -> Result<(), RequestError> {
        if sampling.tools.is_some() && !matches!(input, Input::Chat(_)) {
            return Err(RequestError::out_of_range("tools", "given without messages", "part of a chat"));
        }
        match sampling.penalties.logit_bias.last_key_value() {
            Some((token, _)) if token.0 as usize >= self.vocabulary => {
                let expected = format!("for tokens below {}", self.vocabulary);
                Err(RequestError::out_of_range("logit_bias", format!("for the token {}", token.0), expected))
            }
            _ => Ok(()),
        }
    }

    fn check_input(&self, input: &Input) -> Result<(), RequestError> {
        let wrong = |given| Err(RequestError::WrongInput { task: self.task, given });
        match (input, self.task) {
            (Input::Chat(_), Task::Classify | Task::Embed) => wrong("messages"),
            (Input::Completion(_), Task::Classify | Task::Embed) => wrong("a prompt to complete"),
            (Input::Text(_), Task::Generate) => wrong("an input to classify or embed"),
            (Input::Chat(messages), _) if !(1..=MESSAGES_MAX).contains(&messages.len()) => {
                let value = format!("a list of {}", messages.len());
                Err(RequestError::out_of_range("messages", value, format!("1 to {MESSAGES_MAX} long")))
            }
            _ => Ok(()),
        }
    }

    /// The length that an input is cut to. A prompt leaves room for its answer, up to half of what there is.
    fn truncated_length(&self, request: &Request) -> usize {
        let answer = if self.task == Task::Generate { request.sampling.max_tokens_or_default() - 1 } else { 0 };
        self.prompt_tokens_max - (answer as usize).min(self.prompt_tokens_max / 2)
    }

    fn too_long(&self, size: InputSize) -> RequestError {
        RequestError::TooLong { size, limit: self.prompt_tokens_max }
    }

    /// Gives the tokens, and whether the text was cut.
    fn encode_text(&self, text: &str, request: &Request) -> Result<(Vec<TokenId>, bool), RequestError> {
        let mut head = self.tokenizer.encode_text(text, self.prompt_tokens_max)?;
        match excess(&head, text.len(), self.prompt_tokens_max) {
            None => Ok((head.tokens, false)),
            Some(size) if !request.truncate => Err(self.too_long(size)),
            Some(_) => {
                self.tokenizer.truncate_text(&mut head.tokens, self.truncated_length(request));
                Ok((head.tokens, true))
            }
        }
    }

    /// Gives the tokens, and whether any message was cut.
    fn encode_chat(&self, messages: &[Message], request: &Request) -> Result<(Vec<TokenId>, bool), RequestError> {
        match self.fit_chat(messages, offered(request), usize::MAX, self.prompt_tokens_max)? {
            Ok(tokens) => Ok((tokens, false)),
            Err(size) if !request.truncate => Err(self.too_long(size)),
            Err(size) => match self.truncate_chat(messages, offered(request), self.truncated_length(request))? {
                Some(tokens) => Ok((tokens, true)),
                None => Err(self.too_long(size)),
            },
        }
    }

    /// Searches for the largest cap on a message's bytes under which the conversation fits. So the longest messages
    /// lose their ends, and the short ones and the template's structure stay whole.
    fn truncate_chat(
        &self,
        messages: &[Message],
        tools: Option<&Tools>,
        limit: usize,
    ) -> Result<Option<Vec<TokenId>>, RequestError> {
        let longest = messages.iter().map(|message| message.content.len()).max().unwrap_or(0);
        let mut untried = 1..longest.min(Tokenizer::bytes_max(limit));
        let mut best = None;
        while !untried.is_empty() {
            let cap = untried.start.midpoint(untried.end);
            match self.fit_chat(messages, tools, cap, limit)? {
                Ok(tokens) => (best, untried.start) = (Some(tokens), cap + 1),
                Err(_) => untried.end = cap,
            }
        }
        Ok(best)
    }

    /// Tokenises the conversation, taking at most `cap` bytes of each message's content.
    fn fit_chat(
        &self,
        messages: &[Message],
        tools: Option<&Tools>,
        cap: usize,
        limit: usize,
    ) -> Result<Fit, RequestError> {
        let template = self.chat_template.as_ref().ok_or(RequestError::NoChatTemplate)?;
        let annotations = messages.iter().flat_map(Message::annotations).map(str::len);
        let bytes = messages.iter().map(|message| message.content.len().min(cap)).chain(annotations).sum();
        if bytes > Tokenizer::bytes_max(limit) {
            return Ok(Err(InputSize::Bytes(bytes)));
        }
        let cut = |Message { role, content, name, tool_calls, tool_call_id }: &Message| Message {
            role: *role,
            content: content[..content.floor_char_boundary(cap)].to_owned(),
            name: name.clone(),
            tool_calls: tool_calls.clone(),
            tool_call_id: tool_call_id.clone(),
        };
        let functions = tools.map_or(&[][..], |tools| &tools.functions);
        let prompt = template.render(&messages.iter().map(cut).collect::<Vec<_>>(), functions, &self.tokenizer)?;
        let head = self.tokenizer.encode(&prompt, limit)?;
        Ok(excess(&head, prompt.bytes(), limit).map_or(Ok(head.tokens), Err))
    }
}

/// A model that may call nothing is told of nothing.
fn offered(request: &Request) -> Option<&Tools> {
    request.sampling.tools.as_ref().filter(|tools| tools.choice != ToolChoice::None)
}

fn load_tokenizer(folder: &Path, vocabulary: usize) -> Result<(TokenizerConfig, Arc<Tokenizer>), LoadError> {
    let config = TokenizerConfig::load(folder)?;
    let tokenizer = Tokenizer::load(folder, &config)?;
    if tokenizer.vocabulary() > vocabulary {
        let reason = format!("its tokenizer has {} tokens, but its weights {vocabulary}", tokenizer.vocabulary());
        return Err(LoadError::Invalid { path: folder.to_owned(), reason });
    }
    Ok((config, Arc::new(tokenizer)))
}

/// The size of a text of `bytes` that starts with `head`, if it is over `limit` tokens.
fn excess(head: &Head, bytes: usize, limit: usize) -> Option<InputSize> {
    if head.whole {
        (head.tokens.len() > limit).then_some(InputSize::Tokens(head.tokens.len()))
    } else {
        Some(InputSize::Bytes(bytes))
    }
}

#[cfg(test)]
mod tests;
