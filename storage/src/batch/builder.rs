//! Writes a batch.

use super::{Batch, Compression, HEADER_BYTES, Header, ProducerStamp, layout};

const VARINT_BYTES_MAX: usize = 5;
const VARLONG_BYTES_MAX: usize = 10;
const NO_PRODUCER: ProducerStamp = ProducerStamp { id: -1, epoch: -1, base_sequence: -1 };

/// An upper bound on what [`BatchBuilder::push`] adds for this record.
pub fn record_bytes_max(key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) -> usize {
    // The length, the attributes, the timestamp delta and the offset delta.
    VARINT_BYTES_MAX + 1 + VARLONG_BYTES_MAX + VARINT_BYTES_MAX + content_bytes(key, value, headers)
}

/// Collects records into a batch with base offset 0. The caller keeps it within the limits that readers enforce.
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
    producer: ProducerStamp,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl BatchBuilder {
    pub fn new() -> BatchBuilder {
        let bytes = vec![0; HEADER_BYTES];
        BatchBuilder { bytes, count: 0, base_timestamp: 0, max_timestamp: i64::MIN, producer: NO_PRODUCER }
    }

    /// For [`BatchBuilder::push_at`].
    pub(super) fn based_at(base_timestamp: i64) -> BatchBuilder {
        BatchBuilder { base_timestamp, ..BatchBuilder::new() }
    }

    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) {
        if self.is_empty() {
            self.base_timestamp = timestamp;
        }
        self.push_at(self.count.into(), timestamp, key, value, headers);
    }

    pub(super) fn push_at(
        &mut self,
        offset_delta: i64,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header],
    ) {
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let timestamp_delta = timestamp.wrapping_sub(self.base_timestamp);
        let length =
            1 + varint_bytes(timestamp_delta) + varint_bytes(offset_delta) + content_bytes(key, value, headers);

        self.bytes.reserve(VARINT_BYTES_MAX + length);
        self.put_varint(length as i64);
        self.bytes.push(0); // A record's attributes are unused.
        self.put_varint(timestamp_delta);
        self.put_varint(offset_delta);
        self.put_field(key);
        self.put_field(value);
        self.put_varint(headers.len() as i64);
        for header in headers {
            self.put_field(Some(&header.key));
            self.put_field(header.value.as_deref());
        }
        self.count += 1;
    }

    pub fn producer(&mut self, stamp: ProducerStamp) {
        self.producer = stamp;
    }

    /// The size that the batch would have now.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// # Panics
    /// If no record was pushed: only compaction makes an empty batch.
    pub fn finish(self) -> Batch {
        self.finish_with(0)
    }

    /// Like [`BatchBuilder::finish`], as part of its producer's transaction.
    pub fn finish_transactional(self) -> Batch {
        self.finish_with(layout::TRANSACTIONAL)
    }

    /// Like [`BatchBuilder::finish`], in this codec.
    pub fn finish_compressed(self, compression: Compression) -> Batch {
        assert!(!self.is_empty(), "a batch needs at least one record");
        let plain = self.encode();
        let mut bytes = plain[..HEADER_BYTES].to_vec();
        compression.compress(&plain[HEADER_BYTES..], &mut bytes).expect("compressing into memory cannot fail");
        layout::ATTRIBUTES.set(&mut bytes, compression as i16);
        layout::seal(&mut bytes);
        Batch { bytes: bytes.into(), compression, has_all_keys: None }
    }

    pub(super) fn finish_with(self, attributes: i16) -> Batch {
        assert!(!self.is_empty(), "a batch needs at least one record");
        let mut bytes = self.encode();
        layout::ATTRIBUTES.set(&mut bytes, attributes);
        layout::seal(&mut bytes);
        Batch { bytes: bytes.into(), compression: Compression::None, has_all_keys: None }
    }

    /// All but the length and the checksum.
    pub(super) fn encode(mut self) -> Vec<u8> {
        let header = &mut self.bytes;
        header[layout::MAGIC_AT] = layout::MAGIC;
        layout::LEADER_EPOCH.set(header, -1);
        layout::LAST_OFFSET_DELTA.set(header, self.count - 1);
        layout::BASE_TIMESTAMP.set(header, self.base_timestamp);
        layout::MAX_TIMESTAMP.set(header, self.max_timestamp);
        layout::PRODUCER_ID.set(header, self.producer.id);
        layout::PRODUCER_EPOCH.set(header, self.producer.epoch);
        layout::BASE_SEQUENCE.set(header, self.producer.base_sequence);
        layout::RECORD_COUNT.set(header, self.count);
        self.bytes
    }

    fn put_field(&mut self, field: Option<&[u8]>) {
        self.put_varint(field_length(field));
        self.bytes.extend_from_slice(field.unwrap_or_default());
    }

    fn put_varint(&mut self, value: i64) {
        let mut rest = zigzag(value);
        while rest >= 0x80 {
            self.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.push(rest as u8);
    }
}

fn content_bytes(key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) -> usize {
    let header_bytes = |header: &Header| field_bytes(Some(&header.key)) + field_bytes(header.value.as_deref());
    let headers_bytes = varint_bytes(headers.len() as i64) + headers.iter().map(header_bytes).sum::<usize>();
    field_bytes(key) + field_bytes(value) + headers_bytes
}

fn field_bytes(field: Option<&[u8]>) -> usize {
    varint_bytes(field_length(field)) + field.map_or(0, <[u8]>::len)
}

fn field_length(field: Option<&[u8]>) -> i64 {
    field.map_or(-1, |bytes| bytes.len() as i64)
}

fn varint_bytes(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}
