//! One request's answer while it is being generated. It outlives preemption, which costs only the request's pages.

use std::sync::Arc;
use std::time::Instant;

use super::contain_panic;
use super::logprobs::Logprobs;
use crate::backend::{Draw, Drawn};
use crate::constraint::Cursor;
use crate::prepare::Prepared;
use crate::response::{FinishReason, Listener, ModelError, Output, Piece, Response};
use crate::sampling::{Sampler, Tally};
use crate::text::{Answer, Ending, Tokenizer};
use crate::tools::Tools;
use crate::types::TokenId;

pub struct Generation {
    pub prompt_tokens: usize,
    pub started: Option<Instant>,
    /// Present under a schema. It may be a token ahead of the answer.
    pub cursor: Option<Cursor>,
    /// Present under penalties, and as far ahead.
    pub tally: Option<Tally>,
    first_token: Option<Instant>,
    sampler: Sampler,
    max_tokens: usize,
    tokens: Vec<TokenId>,
    /// The sum over those tokens.
    log_probability: f64,
    logprobs: Option<Logprobs>,
    answer: Answer,
    /// What the ids of its calls follow from, besides its own tokens.
    origin: [u64; 3],
    choice: usize,
    listener: Option<Listener>,
}

impl Generation {
    pub fn new(prepared: &Prepared, cursor: Option<Cursor>, listener: Option<Listener>) -> Self {
        let sampling = prepared.sampling().expect("a decoder's requests are prepared with sampling");
        // An answer that is all calls has no text for a stop string to end.
        let is_forced = sampling.tools.as_ref().is_some_and(Tools::is_forced);
        let stop = if is_forced { Vec::new() } else { sampling.stop.clone() };
        Self {
            prompt_tokens: prepared.tokens.len(),
            started: None,
            cursor,
            tally: Tally::new(sampling.penalties.clone()),
            first_token: None,
            sampler: Sampler::new(sampling, prepared.choice),
            max_tokens: sampling.max_tokens as usize,
            tokens: Vec::new(),
            log_probability: 0.0,
            logprobs: sampling.logprobs.map(|logprobs| Logprobs::new(logprobs.top as usize)),
            answer: Answer::new(stop, prepared.calls.as_ref().map(Arc::clone)),
            origin: [sampling.seed, prepared.choice as u64, prepared.tokens.len() as u64],
            choice: prepared.choice,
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

    /// Whether the host must see the logits of each of its tokens.
    pub fn reads_logits(&self) -> bool {
        self.tally.is_some() || self.logprobs.as_ref().is_some_and(|logprobs| logprobs.top > 0)
    }

    /// Tells the cursor and the tally of the token that is to be accepted next.
    pub fn foresee(&mut self, token: TokenId, is_end_token: bool) {
        if let Some(cursor) = &mut self.cursor {
            cursor.advance(self.tokens.len(), token, is_end_token);
        }
        if let Some(tally) = &mut self.tally {
            tally.count(self.tokens.len(), token);
        }
    }

    /// Adds a token to the answer, and gives the response if it was the last. `logits` are empty unless it reads them.
    pub fn accept(
        &mut self,
        drawn @ Drawn { token, log_probability }: Drawn,
        logits: &[f32],
        is_end_token: bool,
        tokenizer: &Tokenizer,
    ) -> Result<Option<Response>, ModelError> {
        let first_token = *self.first_token.get_or_insert_with(Instant::now);
        self.foresee(token, is_end_token);
        let is_whole = self.cursor.as_ref().map_or(Ok(is_end_token), Cursor::is_whole)?;
        self.tokens.push(token);
        self.log_probability += f64::from(log_probability);
        if !is_end_token {
            if let Some(logprobs) = self.logprobs.as_mut().filter(|_| !tokenizer.is_special(token)) {
                logprobs.push(drawn, self.answer.bytes(), logits, tokenizer);
            }
            self.answer.push(token, tokenizer)?;
            if !is_whole && !self.answer.is_stopped() && self.tokens.len() < self.max_tokens {
                if let Some(listener) = &self.listener {
                    let (text, end) = self.answer.release();
                    let logprobs = self.logprobs.as_mut().map_or(&[][..], |logprobs| logprobs.release(end));
                    tell(listener, Piece { choice: self.choice, text, logprobs })?;
                }
                return Ok(None);
            }
        }
        let mean = (self.log_probability / self.tokens.len() as f64) as f32;
        Ok(Some(Response {
            output: self.finish(is_whole, tokenizer)?,
            prompt_tokens: self.prompt_tokens,
            started: self.started.unwrap_or(first_token),
            first_token,
            log_probability: mean.is_finite().then_some(mean),
        }))
    }

    fn finish(&mut self, is_whole: bool, tokenizer: &Tokenizer) -> Result<Output, ModelError> {
        let tokens = std::mem::take(&mut self.tokens);
        let origin = self.origin.into_iter().chain(tokens.iter().map(|token| token.0.into()));
        let Ending { text, released, verbatim, tool_calls } = self.answer.finish(tokenizer, is_whole, origin)?;
        let logprobs = self.logprobs.as_mut().map_or(&[][..], |logprobs| logprobs.release(verbatim));
        if let Some(listener) = &self.listener {
            tell(listener, Piece { choice: self.choice, text: &text[released..], logprobs })?;
        }
        let finish_reason = match is_whole || self.answer.is_stopped() {
            false => FinishReason::Length,
            true if tool_calls.is_empty() => FinishReason::Stop,
            true => FinishReason::ToolCalls,
        };
        let logprobs = self.logprobs.take().map(Logprobs::finish);
        Ok(Output::Text { text, tokens, finish_reason, tool_calls, logprobs })
    }
}

/// A listener that panics fails only its own request.
fn tell(listener: &Listener, piece: Piece) -> Result<(), ModelError> {
    if piece.text.is_empty() { Ok(()) } else { contain_panic(|| listener(piece)) }
}
