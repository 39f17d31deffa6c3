//! The log-probabilities of an answer's tokens, for a request that asks for them.

use crate::backend::Drawn;
use crate::response::{Candidate, TokenLogprob};
use crate::text::Tokenizer;
use crate::types::TokenId;

/// JSON has no −∞, and this is what OpenAI gives in its place.
const LOGPROB_MIN: f32 = -9999.0;

pub struct Logprobs {
    /// How many of the likeliest tokens go with each.
    pub top: usize,
    entries: Vec<TokenLogprob>,
    /// Where in the text each begins.
    starts: Vec<usize>,
    released: usize,
}

impl Logprobs {
    pub fn new(top: usize) -> Self {
        Self { top, entries: Vec::new(), starts: Vec::new(), released: 0 }
    }

    /// `logits` are the model's own, and may be empty if no others than the drawn token are wanted.
    pub fn push(&mut self, drawn: Drawn, start: usize, logits: &[f32], tokenizer: &Tokenizer) {
        let describe = |token, logprob: f32| {
            let bytes = tokenizer.bytes_of(token);
            let logprob = if logprob > LOGPROB_MIN { logprob.min(0.0) } else { LOGPROB_MIN };
            Candidate { token: String::from_utf8_lossy(&bytes).into_owned(), logprob, bytes }
        };
        let rival = |(token, logit): (TokenId, f32)| {
            describe(token, drawn.log_probability + (logit - logits[drawn.token.0 as usize]))
        };
        let top_logprobs = likeliest(logits, self.top).into_iter().map(rival).collect();
        let Candidate { token, logprob, bytes } = describe(drawn.token, drawn.log_probability);
        self.entries.push(TokenLogprob { token, logprob, bytes, top_logprobs });
        self.starts.push(start);
    }

    /// Those since the last release whose tokens begin in the text's first `bytes`.
    pub fn release(&mut self, bytes: usize) -> &[TokenLogprob] {
        let from = self.released;
        self.released += self.starts[from..].partition_point(|&start| start < bytes);
        &self.entries[from..self.released]
    }

    /// All that have been released.
    pub fn finish(mut self) -> Vec<TokenLogprob> {
        self.entries.truncate(self.released);
        self.entries
    }
}

/// The likeliest first, with ties going to the lower id.
fn likeliest(logits: &[f32], count: usize) -> Vec<(TokenId, f32)> {
    let (mut kept, mut floor) = (Vec::<(TokenId, f32)>::with_capacity(count + 1), f32::NEG_INFINITY);
    for (&logit, id) in logits.iter().zip(0..).take_while(|_| count > 0) {
        if logit > floor {
            kept.insert(kept.partition_point(|&(_, other)| other >= logit), (TokenId(id), logit));
            kept.truncate(count);
            floor = kept.get(count - 1).map_or(floor, |&(_, last)| last);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_likeliest_are_the_head_of_a_stable_sort() {
        let logits = Vec::from_iter((0..500_u16).map(|index| f32::from(index * 37 % 101)));
        let mut sorted = Vec::from_iter((0..).map(TokenId).zip(logits.iter().copied()));
        sorted.sort_by(|a, b| b.1.total_cmp(&a.1));
        for count in [0, 1, 7, 20] {
            assert_eq!(likeliest(&logits, count), sorted[..count]);
        }
    }
}
