//! A record's value, read in its pipeline's format.

use std::str::Utf8Error;

use serde::Serialize;
use serde_json::value::RawValue;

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
}

impl Decoded {
    pub fn new(format: Format, value: &[u8]) -> Result<Decoded, DecodeError> {
        let text = str::from_utf8(value)?.trim_start_matches('\u{feff}');
        Ok(match format {
            Format::Text => Decoded::Text(text.to_owned()),
            Format::Json => {
                // In valid JSON a line break is only ever spacing. Without them, a result is one line.
                let json: &RawValue = serde_json::from_str(text)?;
                Decoded::Json(RawValue::from_string(json.get().replace(['\r', '\n'], ""))?)
            }
        })
    }

    /// The `value` that templates see.
    pub fn to_template_value(&self) -> Result<minijinja::Value, DecodeError> {
        Ok(match self {
            Decoded::Json(json) => serde_json::from_str(json.get())?,
            Decoded::Text(text) => text.as_str().into(),
        })
    }
}
