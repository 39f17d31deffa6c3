//! A record as a client writes it in JSON.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use fatwood_storage::batch::{Header, MAX_HEADERS};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

const TOO_MANY_HEADERS: &str = "the record has too many headers";

#[derive(Debug, Deserialize)]
#[serde(try_from = "Written")]
pub struct Draft {
    pub key: Option<Bytes>,
    pub(super) value: Option<Bytes>,
    pub(super) headers: Vec<Header>,
    pub(super) partition: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a record, such as {\"value\": \"text\"}")]
struct Written {
    key: Option<Box<RawValue>>,
    key_base64: Option<String>,
    /// It must be given even if it is null, so that no slip sends a tombstone.
    #[serde(default, deserialize_with = "even_null")]
    value: Option<Box<RawValue>>,
    value_base64: Option<String>,
    #[serde(default, deserialize_with = "few_headers")]
    headers: Vec<WrittenHeader>,
    partition: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenHeader {
    name: String,
    value: Option<Box<RawValue>>,
    value_base64: Option<String>,
}

/// Stops at the limit, since a header takes many times the memory of its text.
struct FewHeaders;

impl Draft {
    pub fn headers(&self) -> &[Header] {
        &self.headers
    }

    /// Whether one could not be read for its size, and not for its form. Serde's errors carry nothing but text.
    pub fn is_over_limit(error: &serde_json::Error) -> bool {
        error.to_string().starts_with(TOO_MANY_HEADERS)
    }
}

impl<'de> Visitor<'de> for FewHeaders {
    type Value = Vec<WrittenHeader>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of headers")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<WrittenHeader>, A::Error> {
        let mut headers = Vec::new();
        while let Some(header) = list.next_element()? {
            if headers.len() == MAX_HEADERS {
                return Err(A::Error::custom(format!("{TOO_MANY_HEADERS}, and the limit is {MAX_HEADERS}")));
            }
            headers.push(header);
        }
        Ok(headers)
    }
}

impl TryFrom<Written> for Draft {
    type Error = String;

    fn try_from(written: Written) -> Result<Draft, String> {
        let Written { key, key_base64, value, value_base64, headers, partition } = written;
        if value.is_none() && value_base64.is_none() {
            return Err("missing field `value`".to_owned());
        }
        let header = |WrittenHeader { name, value, value_base64 }| {
            Ok(Header { key: name.into(), value: content("value", value, value_base64)? })
        };
        let headers = headers.into_iter().map(header).collect::<Result<_, String>>()?;
        let (key, value) = (content("key", key, key_base64)?, content("value", value, value_base64)?);
        Ok(Draft { key, value, headers, partition })
    }
}

/// A string gives its text. Other JSON is kept as it was written, so no number is rounded and no nesting is too deep.
fn content(field: &str, json: Option<Box<RawValue>>, base64: Option<String>) -> Result<Option<Bytes>, String> {
    let bytes = match (json.as_deref().map(RawValue::get), base64) {
        (Some(_), Some(_)) => return Err(format!("give only one of `{field}` and `{field}_base64`")),
        (None, Some(text)) => BASE64_STANDARD.decode(text).map_err(|error| format!("`{field}_base64`: {error}"))?,
        (None | Some("null"), None) => return Ok(None),
        (Some(json), None) if json.starts_with('"') => {
            serde_json::from_str::<String>(json).map_err(|error| format!("`{field}`: {error}"))?.into_bytes()
        }
        (Some(json), None) => json.as_bytes().to_vec(),
    };
    Ok(Some(bytes.into()))
}

fn few_headers<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<WrittenHeader>, D::Error> {
    input.deserialize_seq(FewHeaders)
}

fn even_null<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Box::deserialize(input).map(Some)
}
