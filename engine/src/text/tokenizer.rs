//! Text to tokens and back. Special tokens are recognised only where the [`Prompt`] allows them.

use std::path::Path;
use std::sync::OnceLock;

use tokenizers::normalizer::Range;
use tokenizers::{
    Encoding, Model, NormalizedString, Normalizer, OffsetReferential, OffsetType, Offsets, PostProcessor,
    PreTokenizedString, PreTokenizer, Token,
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
/// The library takes a hundred times a text's size to track its offsets, so a long one is taken in parts.
const BLOCK_BYTES: usize = 16 << 10;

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
        let Head { tokens, whole } = self.encode_bare(text, limit)?;
        Ok(Head { tokens: [&self.opening[..], &tokens, &self.closing].concat(), whole })
    }

    /// Like [`Self::encode_text`], with no frame.
    pub fn encode_bare(&self, text: &str, limit: usize) -> Result<Head, RequestError> {
        let read = &text[..text.floor_char_boundary(Self::bytes_max(limit))];
        let Head { tokens, whole } = self.encode(&Prompt::from_user(read, &self.masker), limit)?;
        Ok(Head { tokens, whole: whole && read.len() == text.len() })
    }

    /// How many tokens the model puts around a text, or around and between the two of a pair.
    pub fn frame_tokens(&self, is_pair: bool) -> usize {
        self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(is_pair))
    }

    /// Two texts' tokens in the model's frame for a pair, and how many at the start have the token type 0.
    pub fn frame_pair(&self, first: &[TokenId], second: &[TokenId]) -> Result<(Vec<TokenId>, usize), RequestError> {
        let encoding = |tokens: &[TokenId], type_id| {
            Encoding::from_tokens(tokens.iter().map(|id| Token::new(id.0, String::new(), (0, 0))).collect(), type_id)
        };
        let framed = self.inner.post_process(encoding(first, 0), Some(encoding(second, 1)), true).map_err(failed)?;
        let of_first = framed.get_type_ids().iter().take_while(|&&type_id| type_id == 0).count();
        Ok((framed.get_ids().iter().copied().map(TokenId).collect(), of_first))
    }

    /// The byte at which each token of a user's text begins.
    pub fn starts(&self, text: &str) -> Result<Vec<usize>, RequestError> {
        let (mut starts, mut done) = (Vec::new(), 0);
        while done < text.len() {
            let block = first_block(&text[done..]);
            let pieces = self.split(block, &self.masker.mask(block)).map_err(failed)?;
            let encoding = pieces.into_encoding(None, 0, OffsetType::Byte).map_err(failed)?;
            for &(start, _) in encoding.get_offsets() {
                starts.push((done + block.floor_char_boundary(start)).max(starts.last().copied().unwrap_or(0)));
            }
            done += block.len();
        }
        Ok(starts)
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
            let tokens = self.tokenize(text, masked).map_err(failed)?;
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

    fn tokenize_in_full(&self, text: &str, masked: &str) -> tokenizers::Result<Vec<TokenId>> {
        let encoding = self.split(text, masked)?.into_encoding(None, 0, OffsetType::None)?;
        Ok(encoding.get_ids().iter().copied().map(TokenId).collect())
    }

    /// The library's own stages, but for where special tokens are found.
    fn split(&self, text: &str, masked: &str) -> tokenizers::Result<PreTokenizedString> {
        let mut pieces = self.split_at_added_tokens(text, masked)?;
        if let Some(pre_tokenizer) = self.inner.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(&mut pieces)?;
        }
        pieces.tokenize(|word| self.tokenize_word(word.get()))?;
        Ok(pieces)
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
        let mut spelt = Vec::new();
        for (at, letter) in word.match_indices(|_| true) {
            let offsets = (at, at + letter.len());
            spelt.extend(model.tokenize(letter)?.into_iter().map(|token| Token { offsets, ..token }));
        }
        Ok(spelt)
    }
}

fn failed(error: tokenizers::Error) -> RequestError {
    RequestError::Tokenizer(error.to_string())
}

/// Ends between words, if it has more than one.
fn first_block(text: &str) -> &str {
    let most = &text[..text.floor_char_boundary(BLOCK_BYTES)];
    let space = most.rfind([' ', '\n']).filter(|&at| at > 0 && most.len() < text.len());
    space.map_or(most, |at| &most[..at])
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

    #[test]
    fn tokens_start_where_they_stand_in_the_text_as_it_was_given() {
        let tokenizer = bert(true, &[AddedToken::from("[SEP]", true)]);
        assert_eq!(tokenizer.starts("  É goodness![SEP] 好").unwrap(), [2, 5, 9, 13, 14, 15, 18, 20]);
        let long = "goodness ".repeat(5000);
        assert!(tokenizer.starts(&long).unwrap().into_iter().eq((0..5000).flat_map(|word| [9 * word, 9 * word + 4])));
        assert!(tokenizer.starts(&"好".repeat(9000)).unwrap().into_iter().eq((0..27_000).step_by(3)));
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
            prop_assert_eq!(tokenizer.starts(&text).unwrap().len(), tokenizer.tokenize(&text, &masked).unwrap().len());
            prop_assert_eq!(tokenizer.tokenize(&text, &masked).unwrap(), tokenizer.tokenize_in_full(&text, &masked).unwrap());
        }
    }
}
