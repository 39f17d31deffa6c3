//! Text to tokens and back. Special tokens are recognised only where the [`Prompt`] allows them.

use std::path::Path;
use std::sync::OnceLock;

use tokenizers::normalizer::Range;
use tokenizers::{
    Encoding, Model, NormalizedString, Normalizer, OffsetReferential, OffsetType, Offsets, PreTokenizedString,
    PreTokenizer, Token,
};

use super::files::{TokenizerConfig, invalid, read_if_present};
use super::plain_words::PlainWords;
use super::prompt::{Masker, Prompt};
use super::spelling::Speller;
use super::word_piece;
use crate::load_error::LoadError;
use crate::request::RequestError;
use crate::types::TokenId;

/// A generous guess for prose, so that most long texts need one pass.
const BYTES_PER_TOKEN: usize = 6;
/// Cutting a text changes only the tokens of its last word. This many are more than a word has.
const UNSETTLED_TOKENS: usize = 128;

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    masker: Masker,
    plain_words: Option<PlainWords>,
    /// What goes before and after a text that has no template, such as BERT's `[CLS]` and `[SEP]`.
    opening: Vec<TokenId>,
    closing: Vec<TokenId>,
    /// Made for the first request that asks for log-probabilities.
    spellings: OnceLock<Vec<Vec<u8>>>,
}

/// The first tokens of a text.
pub struct Head {
    pub tokens: Vec<TokenId>,
    /// Whether they are all of it.
    pub whole: bool,
}

impl Tokenizer {
    pub fn load(folder: &Path, config: &TokenizerConfig) -> Result<Self, LoadError> {
        let (described, listed) = (folder.join("tokenizer.json"), folder.join("vocab.txt"));
        let (inner, path) = if let Some(json) = read_if_present(&described)? {
            (json.parse(), described)
        } else if let Some(vocabulary) = read_if_present(&listed)? {
            (word_piece::build(&vocabulary, config), listed)
        } else {
            return Err(invalid(folder, "it has neither a tokenizer.json nor a vocab.txt"));
        };
        inner.and_then(Self::new).map_err(|error| invalid(&path, error))
    }

    fn new(mut inner: tokenizers::Tokenizer) -> tokenizers::Result<Self> {
        inner.with_padding(None).with_truncation(None)?;
        // The frame is whatever the post-processor puts around a stand-in for the text.
        let stand_in = Encoding::from_tokens(vec![Token::new(u32::MAX, String::new(), (0, 0))], 0);
        let framed = inner.post_process(stand_in, None, true)?;
        let mut ids = framed.get_ids().iter().copied().map(TokenId);
        let opening = ids.by_ref().take_while(|id| id.0 != u32::MAX).collect();
        let masker = Masker::new(inner.get_added_tokens_decoder().values());
        let (plain_words, spellings) = (PlainWords::new(&inner), OnceLock::new());
        Ok(Self { plain_words, inner, masker, opening, closing: ids.collect(), spellings })
    }

    /// The most text that is read for `limit` tokens. Whitespace and unknown words can take any number of bytes for
    /// one token or none, so a bound on tokens alone does not bound the work.
    pub fn bytes_max(limit: usize) -> usize {
        limit.saturating_mul(16).max(256 << 10)
    }

    /// How many tokens there are, less those added beside the trained ones.
    pub fn vocabulary(&self) -> usize {
        self.inner.get_vocab_size(false)
    }

    pub(super) fn masker(&self) -> &Masker {
        &self.masker
    }

    /// Tokenises a user's text inside the model's frame. The head has more than `limit` tokens, or all there are.
    pub fn encode_text(&self, text: &str, limit: usize) -> Result<Head, RequestError> {
        let read = &text[..text.floor_char_boundary(Self::bytes_max(limit))];
        let Head { tokens, whole } = self.encode(&Prompt::from_user(read, &self.masker), limit)?;
        Ok(Head {
            tokens: [&self.opening[..], &tokens, &self.closing].concat(),
            whole: whole && read.len() == text.len(),
        })
    }

    /// Tokenises a user's text with no frame, as a model would write it. `None` if it has more than `limit` tokens.
    pub fn encode_answer(&self, text: &str, limit: usize) -> Option<Vec<TokenId>> {
        let text = (text.len() <= Self::bytes_max(limit)).then_some(text)?;
        let Head { tokens, whole } = self.encode(&Prompt::from_user(text, &self.masker), limit).ok()?;
        (whole && tokens.len() <= limit).then_some(tokens)
    }

    pub fn id_of(&self, token: &str) -> Option<TokenId> {
        self.inner.token_to_id(token).map(TokenId)
    }

    /// Cuts the result of [`Self::encode_text`] to `limit` tokens, keeping its frame.
    pub fn truncate_text(&self, tokens: &mut Vec<TokenId>, limit: usize) {
        let closing = tokens.len() - self.closing.len();
        tokens.drain(limit.saturating_sub(self.closing.len()).min(closing)..closing);
    }

    /// Tokenises as little of the prompt as settles its first `limit` tokens. Adds no token of its own.
    pub fn encode(&self, prompt: &Prompt, limit: usize) -> Result<Head, RequestError> {
        let enough = limit + UNSETTLED_TOKENS;
        let mut bytes = enough * BYTES_PER_TOKEN;
        loop {
            let (text, masked) = prompt.head(bytes);
            let tokens = self.tokenize(text, masked).map_err(|error| RequestError::Tokenizer(error.to_string()))?;
            let whole = text.len() == prompt.bytes();
            if whole || tokens.len() > enough {
                return Ok(Head { tokens, whole });
            }
            bytes *= 2;
        }
    }

    pub fn is_special(&self, token: TokenId) -> bool {
        self.inner.get_added_vocabulary().get_added_tokens_decoder().get(&token.0).is_some_and(|added| added.special)
    }

    pub fn decode(&self, tokens: &[TokenId]) -> tokenizers::Result<String> {
        self.inner.decode(&tokens.iter().map(|token| token.0).collect::<Vec<_>>(), true)
    }

    /// What each of the first `count` tokens adds to an answer. Special tokens and unknown ids add nothing.
    pub fn spellings(&self, count: usize) -> Result<Vec<Vec<u8>>, String> {
        let speller = Speller::new(self.inner.get_decoder().ok_or("its tokenizer has no decoder")?);
        let is_text = |token: &String| !self.inner.get_added_vocabulary().is_special_token(token);
        let spell = |id| self.inner.id_to_token(id).filter(is_text).map(|token| speller.spell(token));
        Ok((0..count as u32).map(|id| spell(id).unwrap_or_default()).collect())
    }

    /// What a token adds to an answer, or else its name. The first call spells the whole vocabulary.
    pub fn bytes_of(&self, token: TokenId) -> Vec<u8> {
        let all = self.spellings.get_or_init(|| self.spellings(self.inner.get_vocab_size(true)).unwrap_or_default());
        let spelling = all.get(token.0 as usize).filter(|bytes| !bytes.is_empty()).cloned();
        spelling.or_else(|| self.inner.id_to_token(token.0).map(String::into_bytes)).unwrap_or_default()
    }

    fn tokenize(&self, text: &str, masked: &str) -> tokenizers::Result<Vec<TokenId>> {
        let in_full = |part: std::ops::Range<usize>| self.tokenize_in_full(&text[part.clone()], &masked[part]);
        match &self.plain_words {
            Some(plain_words) => plain_words.tokenize(self.inner.get_model(), text, in_full),
            None => in_full(0..text.len()),
        }
    }

    /// The library's own stages, but for where special tokens are found.
    fn tokenize_in_full(&self, text: &str, masked: &str) -> tokenizers::Result<Vec<TokenId>> {
        let mut pieces = self.split_at_added_tokens(text, masked)?;
        if let Some(pre_tokenizer) = self.inner.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(&mut pieces)?;
        }
        pieces.tokenize(|word| self.tokenize_word(word.get()))?;
        Ok(pieces.into_encoding(None, 0, OffsetType::None)?.get_ids().iter().copied().map(TokenId).collect())
    }

    /// Gives the added tokens of `masked`, and between them the normalised pieces of `text`.
    fn split_at_added_tokens(&self, text: &str, masked: &str) -> tokenizers::Result<PreTokenizedString> {
        let normalizer = self.inner.get_normalizer();
        let split = |text| self.inner.get_added_vocabulary().extract_and_normalize(normalizer, text);
        let as_written = split(text);
        if text == masked {
            return Ok(as_written);
        }
        let mut allowed = split(masked);
        if added_token_offsets(&allowed) == added_token_offsets(&as_written) {
            return Ok(as_written);
        }
        let whole = NormalizedString::from(text);
        allowed.split(|_, masked_piece| {
            let (start, end) = masked_piece.offsets_original();
            let mut piece = whole.slice(Range::Normalized(start..end)).ok_or("a token splits a character")?;
            if let Some(normalizer) = normalizer {
                normalizer.normalize(&mut piece)?;
            }
            Ok([piece])
        })?;
        Ok(allowed)
    }

    /// Some vocabularies also list their special tokens as ordinary pieces. A word that hits one is spelt out.
    fn tokenize_word(&self, word: &str) -> tokenizers::Result<Vec<Token>> {
        let model = self.inner.get_model();
        let tokens = model.tokenize(word)?;
        let added = self.inner.get_added_vocabulary();
        if !tokens.iter().any(|token| added.is_special_token(&token.value) && word.contains(&token.value)) {
            return Ok(tokens);
        }
        let letters = word.split_inclusive(|_| true).map(|letter| model.tokenize(letter));
        Ok(letters.collect::<Result<Vec<_>, _>>()?.concat())
    }
}

fn added_token_offsets(pieces: &PreTokenizedString) -> Vec<Offsets> {
    let splits = pieces.get_splits(OffsetReferential::Original, OffsetType::Byte);
    splits.into_iter().filter_map(|(_, offsets, tokens)| tokens.is_some().then_some(offsets)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;
    use tokenizers::AddedToken;

    use super::*;

    const VOCABULARY: &str =
        "[UNK]\n[CLS]\n[SEP]\ngood\nGood\n##ness\n##good\n[\n]\nsep\n!\n'\ne\n##e\né\n好\n<\n>\n#\n";
    const PIECES: [&str; 22] = [
        "good", "Good", "ness", "e", "E", "é", "\u{301}", "好", "!", "'", "#", "[SEP]", "[", "<new>", " ", "  ", "\n",
        "\t", "\u{b}", "\u{0}", "\u{a0}", "’",
    ];

    fn bert(lowercase: bool, added: &[AddedToken]) -> Tokenizer {
        let config = serde_json::from_value(serde_json::json!({"do_lower_case": lowercase})).unwrap();
        let mut inner = word_piece::build(&format!("{VOCABULARY}{}\n", "e".repeat(101)), &config).unwrap();
        inner.add_tokens(added.to_vec()).unwrap();
        Tokenizer::new(inner).unwrap()
    }

    #[test]
    fn an_added_token_that_could_hide_in_a_plain_word_turns_the_short_cut_off() {
        for content in ["goodness", "[two words]"] {
            assert!(bert(true, &[AddedToken::from(content, false)]).plain_words.is_none());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() })]

        #[test]
        fn the_short_cut_gives_the_tokens_of_the_library(
            lowercase in any::<bool>(),
            pieces in prop::collection::vec(prop_oneof![40 => select(&PIECES[..]).prop_map(String::from), 1 => Just("e".repeat(101))], 0..14),
        ) {
            let tokenizer = bert(lowercase, &[AddedToken::from("[SEP]", true), AddedToken::from("<new>", false)]);
            let text = pieces.concat();
            let masked = tokenizer.masker.mask(&text);
            prop_assert!(tokenizer.plain_words.is_some());
            prop_assert_eq!(tokenizer.tokenize(&text, &masked).unwrap(), tokenizer.tokenize_in_full(&text, &masked).unwrap());
        }
    }
}
