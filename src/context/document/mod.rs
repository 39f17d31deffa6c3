//! The value of a record in an index's vectors topic: one document, with all its chunks.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 4 | [`MAGIC`], whose last byte is the format's version |
//! | 4 + n | The timestamp, the tenant and the metadata, as JSON |
//! | 4, 4 | How many dimensions, and how many chunks |
//! | For each chunk, 4 + n and 4 × dimensions | Its text, and its vector as `f32` |
//!
//! Numbers are little-endian. The log's checksums cover it.

mod rivals;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::rivals::{Filing, Rival, Rivals};

const MAGIC: [u8; 4] = *b"FWV\x01";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Document {
    /// Of the record that it was made from.
    pub timestamp: i64,
    /// Present exactly if its generation has a `tenant`.
    pub tenant: Option<String>,
    /// A name whose expression gave `none` is left out.
    pub metadata: BTreeMap<String, Attribute>,
    /// In the order of the text. Their vectors are equally long. With none, it stands for a removal.
    pub chunks: Vec<Chunk>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Chunk {
    pub text: String,
    /// As the model gave it, so not always of length 1.
    pub vector: Vec<f32>,
}

/// What a document's metadata has under one name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string, a whole number, a boolean, or a list of those")]
pub enum Attribute {
    One(Scalar),
    /// A filter matches any of them.
    List(Vec<Scalar>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string, a whole number or a boolean")]
pub enum Scalar {
    Bool(bool),
    Integer(i64),
    Text(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DocumentError {
    #[error("it is not a document's vectors")]
    Foreign,
    #[error("it is in format {0}, which takes a later release of Fatwood")]
    Newer(u8),
    #[error("it is malformed")]
    Malformed,
}

#[derive(Serialize, Deserialize)]
struct Head<T, M> {
    #[serde(default)]
    timestamp: i64,
    tenant: T,
    metadata: M,
}

impl Attribute {
    pub fn items(&self) -> &[Scalar] {
        match self {
            Attribute::One(item) => std::slice::from_ref(item),
            Attribute::List(items) => items,
        }
    }
}

impl Document {
    pub fn dimensions(&self) -> usize {
        self.chunks.first().map_or(0, |chunk| chunk.vector.len())
    }

    pub fn encode(&self) -> Vec<u8> {
        let head = Head { timestamp: self.timestamp, tenant: &self.tenant, metadata: &self.metadata };
        let (head, dimensions) = (serde_json::to_vec(&head).expect("its keys are strings"), self.dimensions());
        let chunk_bytes = self.chunks.iter().map(|chunk| 4 + chunk.text.len() + 4 * dimensions).sum::<usize>();
        let mut bytes = Vec::with_capacity(16 + head.len() + chunk_bytes);
        let count = |count: usize| u32::try_from(count).expect("a document's size is limited").to_le_bytes();
        bytes.extend(MAGIC.into_iter().chain(count(head.len())).chain(head));
        bytes.extend(count(dimensions).into_iter().chain(count(self.chunks.len())));
        for Chunk { text, vector } in &self.chunks {
            assert_eq!(vector.len(), dimensions);
            bytes.extend(count(text.len()).into_iter().chain(text.bytes()));
            bytes.extend(vector.iter().flat_map(|number| number.to_le_bytes()));
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Document, DocumentError> {
        match bytes.split_first_chunk() {
            Some((&MAGIC, body)) => Body(body).document().ok_or(DocumentError::Malformed),
            Some((&[b'F', b'W', b'V', version], _)) if version > MAGIC[3] => Err(DocumentError::Newer(version)),
            _ => Err(DocumentError::Foreign),
        }
    }
}

/// What is left to read. Nothing is allocated for a count before its bytes have been found.
struct Body<'a>(&'a [u8]);

impl<'a> Body<'a> {
    fn document(mut self) -> Option<Document> {
        let Head { timestamp, tenant, metadata } = serde_json::from_slice(self.counted()?).ok()?;
        let (dimensions, count) = (self.count()?, self.count()?);
        let chunks = (0..count).map(|_| self.chunk(dimensions)).collect::<Option<_>>()?;
        let is_whole = self.0.is_empty() && (dimensions == 0) == (count == 0);
        is_whole.then_some(Document { timestamp, tenant, metadata, chunks })
    }

    fn chunk(&mut self, dimensions: usize) -> Option<Chunk> {
        let text = str::from_utf8(self.counted()?).ok()?.to_owned();
        let (numbers, _) = self.0.split_off(..dimensions.checked_mul(4)?)?.as_chunks();
        Some(Chunk { text, vector: numbers.iter().map(|&number| f32::from_le_bytes(number)).collect() })
    }

    fn counted(&mut self) -> Option<&'a [u8]> {
        let count = self.count()?;
        self.0.split_off(..count)
    }

    fn count(&mut self) -> Option<usize> {
        Some(u32::from_le_bytes(self.0.split_off(..4)?.try_into().ok()?) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn document() -> Document {
        let chunk = |text: &str, vector: [f32; 2]| Chunk { text: text.to_owned(), vector: vector.into() };
        Document {
            timestamp: 1_767_225_600_000,
            tenant: Some("acme".to_owned()),
            metadata: serde_json::from_str(r#"{"lang": "ko", "tags": [7, true, "7"]}"#).unwrap(),
            chunks: vec![chunk("바퀴", [1.0, -0.5]), chunk("🚲", [0.0, f32::MIN_POSITIVE])],
        }
    }

    #[test]
    fn a_document_comes_back_as_it_was_and_its_format_stays_as_it_is() {
        assert_eq!(Document::decode(&document().encode()), Ok(document()));
        let plain = Document { chunks: vec![Chunk { text: "a".to_owned(), vector: vec![1.0] }], ..Document::default() };
        let head = b"FWV\x01\x2b\0\0\0{\"timestamp\":0,\"tenant\":null,\"metadata\":{}}";
        assert_eq!(plain.encode(), [&head[..], b"\x01\0\0\0\x01\0\0\0\x01\0\0\0a\0\0\x80\x3f"].concat());
        assert_eq!(Document::decode(&[&head[..], &[0; 8]].concat()), Ok(Document::default()));
    }

    #[test]
    fn other_bytes_are_refused_whatever_counts_they_state() {
        let bytes = document().encode();
        assert!((0..bytes.len()).all(|length| Document::decode(&bytes[..length]).is_err()));
        assert_eq!(Document::decode(&[&bytes[..], b"!"].concat()), Err(DocumentError::Malformed));
        assert_eq!(Document::decode(b"FWV\x02"), Err(DocumentError::Newer(2)));
        assert_eq!(Document::decode(b"{\"text\": 1}"), Err(DocumentError::Foreign));
        for place in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[place] = 0xff;
            assert_ne!(Document::decode(&damaged), Ok(document()));
        }
    }
}
