//! The text of an answer as it grows token by token, up to the first stop string.

use super::tokenizer::Tokenizer;
use crate::response::ModelError;
use crate::types::TokenId;

/// How many tokens may wait for the rest of a character. Without a bound, a run of invalid bytes would be decoded
/// again for every token.
const WINDOW_TOKENS_MAX: usize = 256;

pub struct Answer {
    stop: Vec<String>,
    text: String,
    stopped: bool,
    /// How many bytes of `text` have been released.
    released: usize,
    /// The last tokens that went into `text`, then those that have not yet. Tokens are decoded after their
    /// predecessors, because some decoders drop the space that a text starts with.
    window: Vec<TokenId>,
    decoded: usize,
}

impl Answer {
    pub fn new(stop: Vec<String>) -> Self {
        Self { stop, text: String::new(), stopped: false, released: 0, window: Vec::new(), decoded: 0 }
    }

    /// Whether a stop string has appeared. The text ends just before it.
    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    pub fn push(&mut self, token: TokenId, tokenizer: &Tokenizer) -> Result<(), ModelError> {
        if tokenizer.is_special(token) {
            return Ok(());
        }
        self.window.push(token);
        let piece = self.undecoded_text(tokenizer)?;
        if !piece.ends_with(char::REPLACEMENT_CHARACTER) || self.window.len() >= WINDOW_TOKENS_MAX {
            self.window.drain(..self.decoded);
            self.decoded = self.window.len();
            self.append(&piece);
        }
        Ok(())
    }

    /// The text since the last release, up to where a stop string may have begun.
    pub fn release(&mut self) -> &str {
        let held = &self.text[self.released..];
        let may_stop = |&start: &usize| self.stop.iter().any(|stop| stop.starts_with(&held[start..]));
        let end = held.char_indices().map(|(start, _)| start).find(may_stop).unwrap_or(held.len());
        self.released += end;
        &held[..end]
    }

    /// Takes in the tokens that are still waiting for the rest of a character. Gives the text, and how many of its
    /// bytes have been released.
    pub fn finish(&mut self, tokenizer: &Tokenizer) -> Result<(String, usize), ModelError> {
        let piece = self.undecoded_text(tokenizer)?;
        self.append(&piece);
        Ok((std::mem::take(&mut self.text), std::mem::take(&mut self.released)))
    }

    fn undecoded_text(&self, tokenizer: &Tokenizer) -> Result<String, ModelError> {
        let decode = |tokens| tokenizer.decode(tokens).map_err(|error| ModelError::Detokenize(error.to_string()));
        let (before, after) = self.window.split_at(self.decoded);
        match decode(&self.window)?.strip_prefix(&decode(before)?) {
            Some(piece) => Ok(piece.to_owned()),
            // An invalid byte can spoil the valid ones before it, which are already out.
            None => decode(after),
        }
    }

    fn append(&mut self, piece: &str) {
        let searched = self.text.len();
        self.text.push_str(piece);
        let find = |stop: &String| {
            let from = self.text.floor_char_boundary(searched.saturating_sub(stop.len()));
            Some(from + self.text[from..].find(stop)?)
        };
        if let Some(end) = self.stop.iter().filter_map(find).min() {
            self.text.truncate(end);
            self.stopped = true;
        }
    }
}
