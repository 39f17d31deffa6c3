//! A record's value, read in its pipeline's format.

use std::fmt;
use std::str::Utf8Error;

use serde::de::Visitor;
use serde::{Deserializer, Serialize};
use serde_json::value::RawValue;

use super::numbers;
use super::schemas::FrameError;
use crate::manifest::Format;

/// Serialises as the result's `input`.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Decoded {
    /// Kept as written, so that numbers of any size come back unchanged.
    Json(Box<RawValue>),
    Text(String),
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the value is not UTF-8: {0}")]
    Utf8(#[from] Utf8Error),
    #[error("the value is not JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the JSON has more than {} values", Decoded::VALUES_MAX)]
    TooManyValues,
    #[error(transparent)]
    Frame(#[from] FrameError),
}

impl Decoded {
    /// Once parsed, a value of two bytes can take a hundred.
    pub const VALUES_MAX: usize = 250_000;

    /// Of a value without a frame. Every format but text is JSON by now.
    pub fn new(format: Format, value: &[u8]) -> Result<Decoded, DecodeError> {
        let text = str::from_utf8(value)?.trim_start_matches('\u{feff}');
        Ok(match format {
            Format::Text => Decoded::Text(text.to_owned()),
            Format::Json | Format::Avro | Format::Protobuf => {
                let json: &RawValue = serde_json::from_str(text)?;
                if text.len() > Decoded::VALUES_MAX && count_values(json) > Decoded::VALUES_MAX {
                    return Err(DecodeError::TooManyValues);
                }
                // In valid JSON a line break is only ever spacing. Without them, a result is one line.
                Decoded::Json(RawValue::from_string(json.get().replace(['\r', '\n'], ""))?)
            }
        })
    }

    pub fn bytes(&self) -> usize {
        match self {
            Decoded::Json(json) => json.get().len(),
            Decoded::Text(text) => text.len(),
        }
    }

    /// As they count against [`Self::VALUES_MAX`].
    pub fn values(&self) -> usize {
        if let Decoded::Json(json) = self { count_values(json) } else { 0 }
    }

    /// What a person would read in it.
    pub fn prose(&self) -> String {
        match self {
            Decoded::Json(json) => prose(Format::Json, json.get().as_bytes()),
            Decoded::Text(text) => text.clone(),
        }
    }

    /// The `value` that templates see.
    pub fn to_template_value(&self) -> Result<minijinja::Value, DecodeError> {
        Ok(match self {
            Decoded::Json(json) => numbers::parse(json)?,
            Decoded::Text(text) => text.as_str().into(),
        })
    }
}

/// What a person would read in a value: a text, or every string in JSON, a line each, with its escapes undone.
pub fn prose(format: Format, value: &[u8]) -> String {
    let text = String::from_utf8_lossy(value);
    if format == Format::Text {
        return text.into_owned();
    }
    let (mut lines, mut bytes, mut opened) = (Vec::new(), text.bytes().enumerate(), None);
    while let Some((at, byte)) = bytes.next() {
        match (byte, opened) {
            (b'\\', _) => _ = bytes.next(),
            (b'"', None) => opened = Some(at),
            (b'"', Some(start)) => {
                lines.extend(serde_json::Deserializer::from_str(&text[start..=at]).deserialize_bytes(Lossy));
                opened = None;
            }
            _ => {}
        }
    }
    lines.join("\n")
}

/// Reads any string of valid JSON. Half a surrogate pair would fail as a `String`, and so hide the rest.
struct Lossy;

impl Visitor<'_> for Lossy {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}

/// Counts what is inside arrays and objects. An empty one counts as holding a value.
fn count_values(json: &RawValue) -> usize {
    let (mut bytes, mut in_string, mut values) = (json.get().bytes(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b',' | b'[' | b'{' if !in_string => values += 1,
            _ => {}
        }
    }
    values
}
