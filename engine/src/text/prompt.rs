//! Keeps users' text from turning into special tokens.
//!
//! A prompt is held twice: as it is, and with a mask over each character of the users' text that could open a special
//! token. Special tokens are looked for in the masked copy, and the text between them is taken from the real one. So
//! nothing marks where a user's text begins or ends, and there is no marker to imitate.

use std::borrow::Cow;

use tokenizers::AddedToken;

/// Stands in for each byte of a masked character, so that both copies have the same offsets.
const MASK: char = '~';

pub struct Prompt<'a> {
    text: Cow<'a, str>,
    masked: Cow<'a, str>,
}

impl<'a> Prompt<'a> {
    /// `None` if the copies differ in more than masks, so that offsets in one say nothing about the other.
    pub fn aligned(text: String, masked: String) -> Option<Self> {
        let agree = |(real, shown): (u8, u8)| real == shown || char::from(shown) == MASK;
        (text.len() == masked.len() && text.bytes().zip(masked.bytes()).all(agree))
            .then(|| Self { text: text.into(), masked: masked.into() })
    }

    /// A prompt that is a user's text and nothing else.
    pub fn from_user(text: &'a str, masker: &Masker) -> Self {
        Self { text: text.into(), masked: masker.mask(text) }
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// At most `bytes` from the start of the real copy, and the same of the masked one.
    pub fn head(&self, bytes: usize) -> (&str, &str) {
        let end = self.text.floor_char_boundary(bytes);
        (&self.text[..end], &self.masked[..end])
    }
}

pub struct Masker {
    /// The first characters of the special tokens. Masking these, and not whole tokens, also covers a token that is
    /// split over two messages, or that appears once the template has removed something from its middle.
    openers: Vec<char>,
    /// Added tokens that are not special, such as `</think>`. Templates look for them in messages, so they stay.
    ordinary: Vec<String>,
}

impl Masker {
    pub fn new<'a>(added: impl Iterator<Item = &'a AddedToken>) -> Self {
        let (special, ordinary): (Vec<_>, Vec<_>) = added.partition(|token| token.special);
        let mut openers: Vec<char> = special.iter().filter_map(|token| token.content.chars().next()).collect();
        openers.sort_unstable();
        openers.dedup();
        let ordinary = ordinary
            .into_iter()
            .map(|token| token.content.clone())
            .filter(|content| !special.iter().any(|token| token.content.starts_with(content)))
            .collect();
        Self { openers, ordinary }
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.mask_but(text, &self.ordinary)
    }

    /// For a text that no template looks into, such as a tool's result. It cannot then close its own `<tool_response>`.
    pub fn mask_all<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.mask_but(text, &[])
    }

    fn mask_but<'a>(&self, text: &'a str, spared: &[String]) -> Cow<'a, str> {
        let mut masked = Cow::Borrowed(text);
        for (at, opener) in text.match_indices(self.openers.as_slice()) {
            if !spared.iter().any(|token| text[at..].starts_with(token)) {
                masked.to_mut().replace_range(at..at + opener.len(), &MASK.to_string().repeat(opener.len()));
            }
        }
        masked
    }
}
