//! Examples as tokens. A prompt has exactly those that serving gives it, and an answer closes with the end token.

use std::path::Path;

use crate::load_error::LoadError;
use crate::models::DecoderConfig;
use crate::prepare::Preparer;
use crate::request::Request;
use crate::sampling::SamplingOptions;
use crate::text::TokenizerConfig;
use crate::tuning::terms::Example;
use crate::types::TokenId;

/// For an example's prompt and all its answers together.
pub const EXAMPLE_TOKENS_MAX: usize = 2048;

/// A prompt and then an answer, neither of them empty.
pub struct Sequence {
    tokens: Vec<TokenId>,
    prompt_tokens: usize,
}

impl Sequence {
    /// What the model reads.
    pub fn inputs(&self) -> &[TokenId] {
        &self.tokens[..self.tokens.len() - 1]
    }

    pub fn answer(&self) -> &[TokenId] {
        &self.tokens[self.prompt_tokens..]
    }
}

/// A prompt with its answer, or with its chosen and then its rejected one.
pub struct Lesson {
    pub sequences: Vec<Sequence>,
}

impl Lesson {
    pub fn new(prompt: Vec<TokenId>, answers: Vec<Vec<TokenId>>) -> Self {
        let sequence =
            |answer: Vec<_>| Sequence { tokens: [&prompt[..], &answer].concat(), prompt_tokens: prompt.len() };
        Self { sequences: answers.into_iter().map(sequence).collect() }
    }

    pub fn is_preference(&self) -> bool {
        self.sequences.len() == 2
    }

    /// The prompt counts once.
    pub fn tokens(&self) -> usize {
        self.sequences[0].prompt_tokens + self.sequences.iter().map(|sequence| sequence.answer().len()).sum::<usize>()
    }
}

pub struct Reader {
    preparer: Preparer,
    end: TokenId,
    vocabulary: usize,
}

impl Reader {
    pub fn load(folder: &Path, config: &DecoderConfig) -> Result<Self, LoadError> {
        let preparer = Preparer::for_decoder(folder, config.vocabulary, config.context_tokens, EXAMPLE_TOKENS_MAX)?;
        // Of the several that may stop an answer, the tokenizer names the one that ends a turn.
        let ends = preparer.generation.as_ref().map_or(&[][..], |generation| generation.end_tokens());
        let named = TokenizerConfig::load(folder)?.eos_token.and_then(|name| preparer.tokenizer.id_of(name.as_str()));
        let end = named.filter(|named| ends.is_empty() || ends.contains(named)).or(ends.first().copied());
        let reason = "it has no end token to close an answer with; set eos_token_id in its generation_config.json";
        let end = end.ok_or_else(|| LoadError::Invalid { path: folder.to_owned(), reason: reason.into() })?;
        Ok(Self { preparer, end, vocabulary: config.vocabulary })
    }

    /// `None` if the example is too long, has nothing to teach, or is not for a decoder.
    pub fn read(&self, example: &Example) -> Option<Lesson> {
        let (input, answers) = match example {
            Example::Answer { input, answer } if !answer.is_empty() => (input, vec![answer]),
            Example::Preference { input, chosen, rejected } if !chosen.is_empty() && chosen != rejected => {
                (input, vec![chosen, rejected])
            }
            _ => return None,
        };
        let request = Request { input: input.clone(), sampling: SamplingOptions::default(), truncate: false };
        let prompt = self.preparer.prepare(&request).ok()?.tokens;
        let room = self.preparer.context_tokens.min(EXAMPLE_TOKENS_MAX).checked_sub(prompt.len() + 1)?;
        let encode =
            |text: &String| Some([self.preparer.tokenizer.encode_answer(text, room)?, vec![self.end]].concat());
        let lesson = Lesson::new(prompt, answers.into_iter().map(encode).collect::<Option<_>>()?);
        // A tokenizer's added tokens may lie beyond the weights.
        let mut tokens = lesson.sequences.iter().flat_map(|sequence| &sequence.tokens);
        let is_known = tokens.all(|token| (token.0 as usize) < self.vocabulary);
        (is_known && lesson.tokens() <= EXAMPLE_TOKENS_MAX).then_some(lesson)
    }
}
