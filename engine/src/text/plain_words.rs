//! A short cut through BERT's tokenizer for words of printable ASCII, which is most of what it is given.
//!
//! The library tracks where each character came from and looks up its Unicode category. For a short text that takes
//! several times as long as the rest of its way through a pipeline, and longer than a GPU takes to classify it.

use std::ops::Range;

use tokenizers::{Model, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper, Tokenizer};

use crate::types::TokenId;

/// The whitespace that BERT splits at whatever its settings.
const SPACES: [char; 4] = [' ', '\n', '\r', '\t'];

pub struct PlainWords {
    lowercase: bool,
    /// A longer word is unknown, even if the vocabulary has it.
    length_max: usize,
    /// What the added tokens start with. A word that has one is left to the library.
    openers: Vec<u8>,
}

impl PlainWords {
    /// `None` unless the tokenizer is one that takes each word on its own, as this does.
    pub fn new(tokenizer: &Tokenizer) -> Option<Self> {
        let (
            Some(NormalizerWrapper::BertNormalizer(normalizer)),
            Some(PreTokenizerWrapper::BertPreTokenizer(_)),
            ModelWrapper::WordPiece(model),
        ) = (tokenizer.get_normalizer(), tokenizer.get_pre_tokenizer(), tokenizer.get_model())
        else {
            return None;
        };
        let opener =
            |token: &str| token.bytes().next().filter(|first| first.is_ascii_punctuation() && !token.contains(SPACES));
        let openers =
            tokenizer.get_added_tokens_decoder().values().map(|added| opener(&added.content)).collect::<Option<_>>()?;
        Some(Self { lowercase: normalizer.lowercase, length_max: model.max_input_chars_per_word, openers })
    }

    /// Leaves each run of other words to `in_full`, by its place in `text`.
    pub fn tokenize(
        &self,
        model: &impl Model,
        text: &str,
        in_full: impl Fn(Range<usize>) -> tokenizers::Result<Vec<TokenId>>,
    ) -> tokenizers::Result<Vec<TokenId>> {
        let (mut tokens, mut lowered) = (Vec::new(), String::new());
        let (mut done, mut start) = (0, 0);
        for word in text.split(SPACES) {
            if word.bytes().all(|byte| byte.is_ascii_graphic() && !self.openers.contains(&byte)) {
                if done < start {
                    tokens.extend(in_full(done..start)?);
                }
                word.clone_into(&mut lowered);
                if self.lowercase {
                    lowered.make_ascii_lowercase();
                }
                self.push_word(model, &lowered, &mut tokens)?;
                done = start + word.len() + 1;
            }
            start += word.len() + 1;
        }
        if done < text.len() {
            tokens.extend(in_full(done..text.len())?);
        }
        Ok(tokens)
    }

    /// Each punctuation mark is a word of its own.
    fn push_word(&self, model: &impl Model, mut word: &str, tokens: &mut Vec<TokenId>) -> tokenizers::Result<()> {
        while !word.is_empty() {
            let piece;
            (piece, word) =
                word.split_at(word.bytes().position(|byte| byte.is_ascii_punctuation()).unwrap_or(word.len()).max(1));
            match model.token_to_id(piece) {
                Some(id) if piece.len() <= self.length_max => tokens.push(TokenId(id)),
                _ => tokens.extend(model.tokenize(piece)?.iter().map(|token| TokenId(token.id))),
            }
        }
        Ok(())
    }
}
