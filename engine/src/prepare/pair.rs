//! Two texts as one input, for a cross-encoder.

use super::{Prepared, Preparer};
use crate::backend::Leap;
use crate::request::{InputSize, RequestError};
use crate::types::Task;

impl Preparer {
    pub fn prepare_pair(&self, query: &str, passage: &str) -> Result<Prepared, RequestError> {
        if self.task != Task::Classify {
            return Err(RequestError::WrongInput { task: self.task, given: "a pair of texts" });
        }
        let frame = self.tokenizer.frame_tokens(true);
        let room = self.prompt_tokens_max.checked_sub(frame).ok_or_else(|| self.too_long(InputSize::Tokens(frame)))?;
        let (query, passage) = (self.tokenizer.encode_bare(query, room)?, self.tokenizer.encode_bare(passage, room)?);
        let of_query = query.tokens.len().min(room.saturating_sub(passage.tokens.len()).max(room / 2));
        let of_passage = passage.tokens.len().min(room - of_query);
        let is_whole = query.whole && passage.whole && query.tokens.len() + passage.tokens.len() <= room;

        let (tokens, at) = self.tokenizer.frame_pair(&query.tokens[..of_query], &passage.tokens[..of_passage])?;
        if tokens.is_empty() {
            return Err(RequestError::EmptyPrompt);
        }
        Ok(Prepared { leap: Leap { at, by: self.pair_leap }, ..self.plain(tokens, !is_whole) })
    }
}
