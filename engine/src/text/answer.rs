//! The text of an answer as it grows token by token, up to the first stop string. From where calls begin, it is
//! held back to the end.

use std::sync::Arc;

use super::tokenizer::Tokenizer;
use crate::response::ModelError;
use crate::tools::{CallReader, ToolCall};
use crate::types::TokenId;

/// How many tokens may wait for the rest of a character. Without a bound, a run of invalid bytes would be decoded
/// again for every token.
const WINDOW_TOKENS_MAX: usize = 256;

pub struct Answer {
    stop: Vec<String>,
    text: String,
    stopped: bool,
    /// Present if the model may call functions.
    reader: Option<Arc<CallReader>>,
    /// Where in `text` the calls begin.
    opening: Option<usize>,
    /// How many bytes of `text` have been released.
    released: usize,
    /// The last tokens that went into `text`, then those that have not yet. Tokens are decoded after their
    /// predecessors, because some decoders drop the space that a text starts with.
    window: Vec<TokenId>,
    decoded: usize,
}

pub struct Ending {
    pub text: String,
    /// How many of its bytes have been released.
    pub released: usize,
    /// How many of its first bytes stand where the model wrote them.
    pub verbatim: usize,
    pub tool_calls: Vec<ToolCall>,
}

impl Answer {
    pub fn new(stop: Vec<String>, reader: Option<Arc<CallReader>>) -> Self {
        let (text, window) = (String::new(), Vec::new());
        Self { stop, text, stopped: false, reader, opening: None, released: 0, window, decoded: 0 }
    }

    /// How long the text is so far.
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Whether a stop string has appeared. The text ends just before it.
    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    pub fn push(&mut self, token: TokenId, tokenizer: &Tokenizer) -> Result<(), ModelError> {
        if tokenizer.is_special(token) {
            if let Some(mark) = self.reader.as_ref().and_then(|reader| reader.mark(token)) {
                self.flush(tokenizer)?;
                self.append(mark);
            }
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

    /// The text since the last release, up to where a stop string or a call may have begun, and where that is.
    pub fn release(&mut self) -> (&str, usize) {
        let held = &self.text[self.released..self.opening.unwrap_or(self.text.len())];
        let may_stop = |&start: &usize| self.stop.iter().any(|stop| stop.starts_with(&held[start..]));
        let mut end = held.char_indices().map(|(start, _)| start).find(may_stop).unwrap_or(held.len());
        if let Some(reader) = &self.reader {
            end = held[..end.min(reader.surely_prose(held).len())].trim_end().len();
        }
        self.released += end;
        (&held[..end], self.released)
    }

    /// Takes in the tokens that are still waiting for the rest of a character, and takes out the calls.
    /// `is_whole` unless the model was cut short, and `origin` tells the answer from all others.
    pub fn finish(
        &mut self,
        tokenizer: &Tokenizer,
        is_whole: bool,
        origin: impl Iterator<Item = u64> + Clone,
    ) -> Result<Ending, ModelError> {
        self.flush(tokenizer)?;
        let (mut text, is_cut) = (std::mem::take(&mut self.text), !is_whole && !self.stopped);
        let (mut verbatim, mut tool_calls) = (text.len(), Vec::new());
        match (&self.reader, self.opening) {
            (Some(reader), Some(opening)) => {
                let prose;
                (prose, tool_calls) = reader.read(&text[opening..], is_cut, origin);
                if prose != text[opening..] {
                    verbatim = text[..opening].trim_end().len();
                    text.truncate(if prose.is_empty() { verbatim } else { opening });
                    text.push_str(&prose);
                }
            }
            (Some(reader), None) if is_cut && reader.surely_prose(&text).len() < text.trim_end().len() => {
                verbatim = reader.surely_prose(&text).len().max(self.released);
                text.truncate(verbatim);
            }
            _ => {}
        }
        Ok(Ending { text, released: self.released, verbatim, tool_calls })
    }

    fn flush(&mut self, tokenizer: &Tokenizer) -> Result<(), ModelError> {
        let piece = self.undecoded_text(tokenizer)?;
        self.decoded = self.window.len();
        self.append(&piece);
        Ok(())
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
        if self.stopped {
            return;
        }
        let searched = self.text.len();
        self.text.push_str(piece);
        if self.opening.is_some() {
            return;
        }
        self.opening = self.reader.as_ref().and_then(|reader| reader.opening(&self.text, searched));
        let find = |stop: &String| {
            let from = self.text.floor_char_boundary(searched.saturating_sub(stop.len()));
            Some(from + self.text[from..].find(stop)?)
        };
        let is_in_prose = |end: &usize| self.opening.is_none_or(|opening| *end < opening);
        if let Some(end) = self.stop.iter().filter_map(find).min().filter(is_in_prose) {
            self.text.truncate(end);
            (self.stopped, self.opening) = (true, None);
        }
    }
}
