//! The bytes that each token adds to an answer. A token may hold part of a character, which decoding would hide.

use std::collections::HashMap;

use tokenizers::{Decoder, DecoderWrapper};

/// Decoders treat the start of a text differently, so a token is decoded after this one.
const LEAD: &str = "a";

pub struct Speller<'a> {
    decoder: &'a DecoderWrapper,
    /// The byte that each character stands for, in a byte-level vocabulary.
    alphabet: Option<HashMap<char, u8>>,
    /// Whether `<0xE2>` is a byte, as in SentencePiece.
    has_byte_fallback: bool,
}

impl<'a> Speller<'a> {
    pub fn new(decoder: &'a DecoderWrapper) -> Self {
        let stages = match decoder {
            DecoderWrapper::Sequence(sequence) => sequence.get_decoders(),
            single => std::slice::from_ref(single),
        };
        Self {
            decoder,
            alphabet: stages.iter().any(|stage| matches!(stage, DecoderWrapper::ByteLevel(_))).then(alphabet),
            has_byte_fallback: stages.iter().any(|stage| matches!(stage, DecoderWrapper::ByteFallback(_))),
        }
    }

    /// Empty if it cannot be told.
    pub fn spell(&self, token: String) -> Vec<u8> {
        if let Some(alphabet) = &self.alphabet {
            // An added token may be plain text.
            let bytes: Option<_> = token.chars().map(|letter| alphabet.get(&letter).copied()).collect();
            return bytes.unwrap_or_else(|| token.into_bytes());
        }
        let digits = token.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>')).filter(|it| it.len() == 2);
        if let Some(byte) = digits.filter(|_| self.has_byte_fallback).and_then(|it| u8::from_str_radix(it, 16).ok()) {
            return vec![byte];
        }
        let text = self.decoder.decode(vec![LEAD.to_owned(), token]).unwrap_or_default();
        text.strip_prefix(LEAD).unwrap_or_default().into()
    }
}

/// A printable byte stands for itself, and the others take the characters from U+0100 on.
fn alphabet() -> HashMap<char, u8> {
    let (printable, others): (Vec<u8>, Vec<u8>) =
        (0..=u8::MAX).partition(|byte| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..));
    printable.into_iter().map(|byte| (char::from(byte), byte)).chain(('\u{100}'..).zip(others)).collect()
}
