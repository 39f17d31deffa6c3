//! One request's answer while it is being generated. It outlives preemption, which costs only the request's pages.

use std::time::Instant;

use super::contain_panic;
use crate::backend::{Draw, Drawn};
use crate::constraint::Cursor;
use crate::response::{FinishReason, Listener, ModelError, Output, Response};
use crate::sampling::{Sampler, Sampling};
use crate::text::{Answer, Tokenizer};
use crate::types::TokenId;

pub struct Generation {
    pub prompt_tokens: usize,
    pub started: Option<Instant>,
    /// Present under a schema. It may be a token ahead of the answer.
    pub cursor: Option<Cursor>,
    first_token: Option<Instant>,
    sampler: Sampler,
    max_tokens: usize,
    tokens: Vec<TokenId>,
    /// The sum over those tokens.
    log_probability: f64,
    answer: Answer,
    listener: Option<Listener>,
}

impl Generation {
    pub fn new(sampling: Sampling, prompt_tokens: usize, cursor: Option<Cursor>, listener: Option<Listener>) -> Self {
        Self {
            prompt_tokens,
            started: None,
            cursor,
            first_token: None,
            sampler: Sampler::new(&sampling),
            max_tokens: sampling.max_tokens as usize,
            tokens: Vec::new(),
            log_probability: 0.0,
            answer: Answer::new(sampling.stop),
            listener,
        }
    }

    /// How to choose the token at `position` of the sequence.
    pub fn draw(&mut self, position: usize) -> Draw {
        self.sampler.draw(position - self.prompt_tokens)
    }

    /// Whether the answer has room for more after the token at `position`.
    pub fn may_go_on_after(&self, position: usize) -> bool {
        position + 1 < self.prompt_tokens + self.max_tokens
    }

    /// Tells the cursor of the token that is to be accepted next.
    pub fn foresee(&mut self, token: TokenId, is_end_token: bool) {
        if let Some(cursor) = &mut self.cursor {
            cursor.advance(self.tokens.len(), token, is_end_token);
        }
    }

    /// Adds a token to the answer, and gives the response if it was the last.
    pub fn accept(
        &mut self,
        Drawn { token, log_probability }: Drawn,
        is_end_token: bool,
        tokenizer: &Tokenizer,
    ) -> Result<Option<Response>, ModelError> {
        let first_token = *self.first_token.get_or_insert_with(Instant::now);
        self.foresee(token, is_end_token);
        let is_whole = self.cursor.as_ref().map_or(Ok(is_end_token), Cursor::is_whole)?;
        self.tokens.push(token);
        self.log_probability += f64::from(log_probability);
        if !is_end_token {
            self.answer.push(token, tokenizer)?;
            if !is_whole && !self.answer.is_stopped() && self.tokens.len() < self.max_tokens {
                if let Some(listener) = &self.listener {
                    tell(listener, self.answer.release())?;
                }
                return Ok(None);
            }
        }
        let (text, released) = self.answer.finish(tokenizer)?;
        if let Some(listener) = &self.listener {
            tell(listener, &text[released..])?;
        }
        let finish_reason =
            if is_whole || self.answer.is_stopped() { FinishReason::Stop } else { FinishReason::Length };
        let mean = (self.log_probability / self.tokens.len() as f64) as f32;
        Ok(Some(Response {
            output: Output::Text { text, tokens: std::mem::take(&mut self.tokens), finish_reason },
            prompt_tokens: self.prompt_tokens,
            started: self.started.unwrap_or(first_token),
            first_token,
            log_probability: mean.is_finite().then_some(mean),
        }))
    }
}

/// A listener that panics fails only its own request.
fn tell(listener: &Listener, piece: &str) -> Result<(), ModelError> {
    if piece.is_empty() { Ok(()) } else { contain_panic(|| listener(piece)) }
}
