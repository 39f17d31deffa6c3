//! Turns a call's pieces and results into the server-sent events of a streamed completion.

use fatwood_engine::{FinishReason, TokenLogprob, ToolCall};
use serde::Serialize;

use super::completion::{ChatLogprobs, Completed, Envelope, TextChoice, TextLogprobs, Usage, content};
use super::{Endpoint, Heading, to_json};
use crate::calls::{CallError, Piece, Reply};
use crate::record::Choice;

pub struct Chunks {
    heading: Heading,
    has_usage: bool,
    /// Known only at the end, since a pipeline may have several.
    version: Option<String>,
    /// Of each choice that has been opened.
    sent: Vec<Sent>,
    events: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
struct Sent {
    text_bytes: usize,
    tokens: usize,
    characters: usize,
}

#[derive(Serialize)]
struct ChatChunk<'a> {
    index: usize,
    delta: Delta<'a>,
    logprobs: Option<ChatLogprobs<'a>>,
    finish_reason: Option<FinishReason>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Delta<'a> {
    Opening { role: &'static str, content: Option<&'static str> },
    Text { content: &'a str },
    Call { tool_calls: [NumberedCall<'a>; 1] },
    Closing {},
}

#[derive(Serialize)]
struct NumberedCall<'a> {
    index: usize,
    #[serde(flatten)]
    call: &'a ToolCall,
}

impl Chunks {
    pub fn new(heading: Heading, has_usage: bool) -> Chunks {
        Chunks { heading, has_usage, version: None, sent: Vec::new(), events: Vec::new() }
    }

    pub fn piece(&mut self, piece: &Piece) -> Vec<u8> {
        self.open(piece.choice, true);
        self.text(piece.choice, None, &piece.text, &piece.logprobs);
        std::mem::take(&mut self.events)
    }

    /// All that no piece has said, and the end of the stream.
    pub fn ending(mut self, replies: &[Reply]) -> Result<Vec<u8>, CallError> {
        let Completed { choices, version, usage } = Completed::read(replies)?;
        self.version = version;
        for (index, (id, choice)) in choices.iter().enumerate() {
            self.close(index, id, choice);
        }
        if self.has_usage {
            let last = self.chunk::<()>(&[], Some(usage));
            self.events.extend(last);
        }
        self.events.extend(b"data: [DONE]\n\n");
        Ok(self.events)
    }

    /// Opens the choices before it too, since Python's client files each new one at the end of its list.
    fn open(&mut self, index: usize, has_content: bool) {
        for index in self.sent.len()..=index {
            self.sent.push(Sent::default());
            if self.is_chat() {
                let delta = Delta::Opening { role: "assistant", content: has_content.then_some("") };
                self.push(ChatChunk { index, delta, logprobs: None, finish_reason: None });
            }
        }
    }

    fn text(&mut self, index: usize, id: Option<&str>, text: &str, tokens: &[TokenLogprob]) {
        let sent = &mut self.sent[index];
        (sent.text_bytes, sent.tokens) = (sent.text_bytes + text.len(), sent.tokens + tokens.len());
        let tokens = Some(tokens).filter(|tokens| !tokens.is_empty());
        if self.is_chat() {
            let logprobs = tokens.map(|content| ChatLogprobs { content, refusal: () });
            self.push(ChatChunk { index, delta: Delta::Text { content: text }, logprobs, finish_reason: None });
        } else {
            let logprobs = tokens.map(|tokens| TextLogprobs::of(tokens, &mut self.sent[index].characters));
            let id = id.unwrap_or(&self.heading.id).to_owned();
            self.push(TextChoice { index, id: &id, text, logprobs, finish_reason: None });
        }
    }

    fn close(&mut self, index: usize, id: &str, choice: &Choice) {
        self.open(index, content(choice).is_some());
        let sent = self.sent[index];
        let text = choice.text.get(sent.text_bytes..).unwrap_or_default();
        let tokens = choice.logprobs.as_ref().and_then(|tokens| tokens.get(sent.tokens..)).unwrap_or_default();
        if !text.is_empty() || !tokens.is_empty() {
            self.text(index, Some(id), text, tokens);
        }
        let finish_reason = Some(choice.finish_reason);
        if !self.is_chat() {
            return self.push(TextChoice { index, id, text: "", logprobs: None, finish_reason });
        }
        for (number, call) in choice.tool_calls.iter().enumerate() {
            let delta = Delta::Call { tool_calls: [NumberedCall { index: number, call }] };
            self.push(ChatChunk { index, delta, logprobs: None, finish_reason: None });
        }
        self.push(ChatChunk { index, delta: Delta::Closing {}, logprobs: None, finish_reason });
    }

    fn is_chat(&self) -> bool {
        self.heading.endpoint == Endpoint::Chat
    }

    fn push(&mut self, choice: impl Serialize) {
        let chunk = self.chunk(&[choice], None);
        self.events.extend(chunk);
    }

    fn chunk<C: Serialize>(&self, choices: &[C], usage: Option<Usage>) -> Vec<u8> {
        let Heading { id, created, model, .. } = &self.heading;
        let object = if self.is_chat() { "chat.completion.chunk" } else { "text_completion" };
        let (system_fingerprint, usage) = (self.version.as_deref(), self.has_usage.then_some(usage));
        event(&Envelope { id, object, created: *created, model, system_fingerprint, choices, usage })
    }
}

pub fn event(data: &impl Serialize) -> Vec<u8> {
    [b"data: ", &to_json(data)[..], b"\n\n"].concat()
}
