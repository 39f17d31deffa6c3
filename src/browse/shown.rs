//! A record as JSON shows it, with its long parts cut.

use base64::Engine;
use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::{Header, Record};
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

/// More than the JSON around a record, or around one header.
const FRAME_BYTES: usize = 192;

/// How much of a record is shown.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    value_bytes: usize,
    /// Of the key, and of each header's name and value.
    label_bytes: usize,
    headers: usize,
}

impl Cut {
    pub const PAGE: Cut = Cut { value_bytes: 16 << 10, label_bytes: 1 << 10, headers: 64 };
    pub const OUTCOME: Cut = Cut { value_bytes: 1 << 20, ..Cut::PAGE };
    pub const NONE: Cut = Cut { value_bytes: usize::MAX, label_bytes: usize::MAX, headers: usize::MAX };
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shown {
    pub partition: u32,
    pub offset: Offset,
    pub timestamp: i64,
    key: Option<Excerpt>,
    value: Option<Excerpt>,
    /// The last ones, since that is where a dead letter has its cause.
    headers: Vec<ShownHeader>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    headers_omitted: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ShownHeader {
    name: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    name_truncated: bool,
    value: Option<Excerpt>,
}

/// The start of a key or a value. It is a copy, so that it does not keep a whole batch in memory.
#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Excerpt {
    #[serde(flatten)]
    start: Content,
    /// Of the whole.
    bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Content {
    Text(String),
    #[serde(deserialize_with = "from_base64")]
    Base64(Vec<u8>),
}

impl Shown {
    pub(super) fn new(partition: u32, record: &Record, cut: Cut) -> Shown {
        let excerpt = |bytes: &Option<Bytes>, bytes_max| bytes.as_deref().map(|bytes| Excerpt::new(bytes, bytes_max));
        let header = |Header { key, value }: &Header| ShownHeader {
            name: String::from_utf8_lossy(&key[..key.len().min(cut.label_bytes)]).into_owned(),
            name_truncated: key.len() > cut.label_bytes,
            value: excerpt(value, cut.label_bytes),
        };
        let omitted = record.headers.len().saturating_sub(cut.headers);
        Shown {
            partition,
            offset: record.offset,
            timestamp: record.timestamp,
            key: excerpt(&record.key, cut.label_bytes),
            value: excerpt(&record.value, cut.value_bytes),
            headers: record.headers[omitted..].iter().map(header).collect(),
            headers_omitted: (omitted > 0).then_some(omitted),
        }
    }

    /// No less than it takes as JSON.
    pub(super) fn size_bytes(&self) -> usize {
        let size = |excerpt: &Option<Excerpt>| match excerpt.as_ref().map(|excerpt| &excerpt.start) {
            None => 0,
            Some(Content::Text(text)) => escaped_bytes(text),
            Some(Content::Base64(bytes)) => bytes.len().div_ceil(3) * 4,
        };
        let headers = self.headers.iter().map(|header| FRAME_BYTES + escaped_bytes(&header.name) + size(&header.value));
        2 * FRAME_BYTES + size(&self.key) + size(&self.value) + headers.sum::<usize>()
    }
}

impl Excerpt {
    fn new(whole: &[u8], bytes_max: usize) -> Excerpt {
        let start = match str::from_utf8(whole) {
            Ok(text) => Content::Text(text[..text.floor_char_boundary(bytes_max)].to_owned()),
            Err(_) => Content::Base64(whole[..whole.len().min(bytes_max)].to_vec()),
        };
        Excerpt { start, bytes: whole.len() }
    }
}

impl Serialize for Excerpt {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let mut map = output.serialize_map(None)?;
        let shown_bytes = match &self.start {
            Content::Text(text) => map.serialize_entry("text", text).map(|()| text.len())?,
            Content::Base64(bytes) => {
                let encoded = Base64Display::new(bytes, &BASE64_STANDARD);
                map.serialize_entry("base64", &format_args!("{encoded}")).map(|()| bytes.len())?
            }
        };
        map.serialize_entry("bytes", &self.bytes)?;
        if shown_bytes < self.bytes {
            map.serialize_entry("truncated", &true)?;
        }
        map.end()
    }
}

fn from_base64<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(input)?).map_err(serde::de::Error::custom)
}

fn escaped_bytes(text: &str) -> usize {
    let width = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    text.bytes().map(width).sum()
}
