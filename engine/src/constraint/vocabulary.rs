//! A model's tokens as a trie of their bytes, which a grammar walks to find those that it allows.

use std::sync::Arc;

use llguidance::toktrie::{ApproximateTokEnv, INVALID_TOKEN, TokEnv, TokRxInfo, TokTrie};

use super::SchemaError;
use crate::text::Tokenizer;
use crate::types::TokenId;

pub struct Vocabulary {
    pub tokenizer: Arc<Tokenizer>,
    /// That of the logits, which may have more tokens than the tokenizer, or lack some that were added to it.
    pub size: usize,
    pub end_tokens: Vec<TokenId>,
}

impl Vocabulary {
    /// A token that adds no text is not in the trie, so it is never allowed. An end token is, once the JSON is whole.
    pub fn trie(&self) -> Result<TokEnv, SchemaError> {
        let mut spellings = self.tokenizer.spellings(self.size).map_err(SchemaError::Vocabulary)?;
        let ends = Vec::from_iter(self.end_tokens.iter().map(|token| token.0).filter(|&id| (id as usize) < self.size));
        ends.iter().for_each(|&id| spellings[id as usize].clear());
        // No text has this byte, to which the parser gives a meaning of its own.
        spellings.iter_mut().filter(|bytes| bytes.contains(&TokTrie::SPECIAL_TOKEN_MARKER)).for_each(Vec::clear);

        let trie = TokTrie::from(&TokRxInfo::new(self.size as u32, INVALID_TOKEN), &spellings);
        Ok(Arc::new(ApproximateTokEnv::new(if ends.is_empty() { trie } else { trie.with_eos_tokens(&ends) })))
    }
}
