//! Kafka v2 record batches: checked once when they arrive, then stored and served as opaque bytes.

mod builder;
mod compression;
mod layout;
mod marker;
mod records;
mod thin;

use std::fmt;

use bytes::{Bytes, BytesMut};

pub use builder::{BatchBuilder, record_bytes_max};
pub use compression::Compression;
pub use marker::Verdict;
pub use records::{Header, Record, Records};

use crate::Offset;

/// The size of a batch without records.
pub const HEADER_BYTES: usize = 61;
/// The most that one record may take, decompressed.
pub const MAX_RECORD_BYTES: usize = 64 << 20;
/// The most that a batch's records may take, decompressed.
pub const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;
/// The most headers on one record. An empty header is 2 bytes in a batch but 64 in memory.
pub const MAX_HEADERS: usize = 10_000;

/// Why a batch was refused. Each variant is one Kafka error code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// `CORRUPT_MESSAGE`
    #[error("corrupt record batch: {0}")]
    Corrupt(#[from] Corruption),
    /// `INVALID_RECORD`
    #[error("invalid record batch: {0}")]
    Invalid(#[from] Violation),
    /// `MESSAGE_TOO_LARGE`
    #[error("{what} takes at least {bytes} bytes when decompressed, over the limit of {limit}; send less at once")]
    TooLarge { what: &'static str, bytes: usize, limit: usize },
    /// `UNSUPPORTED_FOR_MESSAGE_FORMAT`
    #[error("message format v{0} is not supported; use a client that writes v2 record batches")]
    UnsupportedMagic(u8),
    /// `UNSUPPORTED_COMPRESSION_TYPE`
    #[error("compression type {0} is not supported; use none, gzip, snappy, lz4 or zstd")]
    UnsupportedCompression(i16),
}

/// The bytes are not what their sender wrote.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Corruption {
    #[error("it needs {needed} bytes but has {present}")]
    Truncated { needed: usize, present: usize },
    #[error("its length of {0} does not cover a header")]
    Length(i32),
    #[error("its checksum is {stored:#010x} but its bytes give {computed:#010x}")]
    Checksum { stored: u32, computed: u32 },
}

/// The bytes arrived intact, but break a rule of the format.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("{0} bytes follow it; send exactly one batch for each partition")]
    SeveralBatches(usize),
    #[error("it claims {count} records and a last offset delta of {last_delta}")]
    Count { count: i32, last_delta: i32 },
    #[error("its base offset of {0} is out of range")]
    BaseOffset(i64),
    #[error("it has a producer id, but epoch {epoch} and sequence {sequence}")]
    Producer { epoch: i16, sequence: i32 },
    #[error("a producer may not set the timestamp type to LogAppendTime")]
    LogAppendTime,
    #[error("record {position} has the offset delta {delta}")]
    OffsetDelta { position: u32, delta: i64 },
    #[error("a record has {0} headers, over the limit of {MAX_HEADERS}")]
    Headers(usize),
    #[error("{0}")]
    Malformed(&'static str),
    #[error("its records cannot be decompressed: {0}")]
    Decompression(String),
}

/// What an idempotent producer writes on a batch so that a retry can be recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStamp {
    pub id: i64,
    pub epoch: i16,
    pub base_sequence: i32,
}

/// One batch whose header is sound. Cloning shares the bytes.
///
/// It spans a range of offsets. A producer's has a record at each, but compaction may leave any number, or none.
#[derive(Clone)]
pub struct Batch {
    bytes: Bytes,
    compression: Compression,
    /// Known once the records have been checked.
    has_all_keys: Option<bool>,
}

impl PartialEq for Batch {
    fn eq(&self, other: &Batch) -> bool {
        self.bytes == other.bytes
    }
}

impl Eq for Batch {}

impl Batch {
    /// Checks a producer's batch in full, without holding its decompressed records.
    ///
    /// A header with the wrong max timestamp (some clients write -1) is corrected, as Kafka does, so that everything
    /// later can trust it. Only then are the bytes copied.
    pub fn validate(mut bytes: Bytes) -> Result<Batch, BatchError> {
        let frame = take_frame(&mut bytes)?;
        if !bytes.is_empty() {
            return Err(Violation::SeveralBatches(bytes.len()).into());
        }
        let (stored, computed) = (layout::CRC.get(&frame), layout::checksum(&frame));
        if stored != computed {
            return Err(Corruption::Checksum { stored, computed }.into());
        }
        let mut batch = Batch::parse(frame)?;
        batch.check_producer_fields()?;
        let records::Checked { max_timestamp, has_all_keys } = records::check(&batch)?;
        batch.has_all_keys = Some(has_all_keys);
        Ok(if max_timestamp == batch.max_timestamp() { batch } else { batch.with_max_timestamp(max_timestamp) })
    }

    /// Separates stored batches that follow one another, checking only their headers. Ends after the first error.
    pub fn split(mut bytes: Bytes) -> impl Iterator<Item = Result<Batch, BatchError>> {
        std::iter::from_fn(move || {
            (!bytes.is_empty()).then(|| take_frame(&mut bytes).and_then(Batch::parse).inspect_err(|_| bytes.clear()))
        })
    }

    /// Checks the header of what `take_frame` has cut.
    fn parse(bytes: Bytes) -> Result<Batch, BatchError> {
        let compression = Compression::from_id(layout::ATTRIBUTES.get(&bytes) & layout::COMPRESSION_MASK)?;
        let (count, last_delta) = (layout::RECORD_COUNT.get(&bytes), layout::LAST_OFFSET_DELTA.get(&bytes));
        if count < 0 || last_delta < (count - 1).max(0) {
            return Err(Violation::Count { count, last_delta }.into());
        }
        let base_offset = layout::BASE_OFFSET.get(&bytes);
        if base_offset.checked_add(i64::from(last_delta) + 1).is_none() {
            return Err(Violation::BaseOffset(base_offset).into());
        }
        Ok(Batch { bytes, compression, has_all_keys: None })
    }

    fn check_producer_fields(&self) -> Result<(), Violation> {
        if self.missing_records() > 0 {
            let (count, last_delta) = (self.record_count() as i32, layout::LAST_OFFSET_DELTA.get(&self.bytes));
            return Err(Violation::Count { count, last_delta });
        }
        if self.has_attribute(layout::LOG_APPEND_TIME) {
            return Err(Violation::LogAppendTime);
        }
        match self.producer() {
            Some(ProducerStamp { epoch, base_sequence: sequence, .. }) if epoch < 0 || sequence < 0 => {
                Err(Violation::Producer { epoch, sequence })
            }
            _ => Ok(()),
        }
    }

    fn with_max_timestamp(self, max_timestamp: i64) -> Batch {
        let mut bytes = BytesMut::from(self.bytes);
        layout::MAX_TIMESTAMP.set(&mut bytes, max_timestamp);
        layout::seal(&mut bytes);
        Batch { bytes: bytes.freeze(), ..self }
    }

    pub fn base_offset(&self) -> Offset {
        Offset(layout::BASE_OFFSET.get(&self.bytes))
    }

    /// The offset after the last that it spans.
    pub fn next_offset(&self) -> Offset {
        self.base_offset() + self.offset_count().into()
    }

    /// At least 1.
    pub fn offset_count(&self) -> u32 {
        layout::LAST_OFFSET_DELTA.get(&self.bytes).unsigned_abs() + 1
    }

    /// How many of its offsets have lost their records to compaction.
    pub fn missing_records(&self) -> u32 {
        self.offset_count() - self.record_count()
    }

    /// Whether every record has a key. Only a batch that was not validated is decoded for this.
    pub fn has_all_keys(&self) -> bool {
        self.has_all_keys.unwrap_or_else(|| self.records().all(|record| record.is_ok_and(|it| it.key.is_some())))
    }

    pub fn record_count(&self) -> u32 {
        layout::RECORD_COUNT.get(&self.bytes).unsigned_abs()
    }

    /// Negative if no record has a timestamp.
    pub fn max_timestamp(&self) -> i64 {
        layout::MAX_TIMESTAMP.get(&self.bytes)
    }

    pub fn leader_epoch(&self) -> i32 {
        layout::LEADER_EPOCH.get(&self.bytes)
    }

    pub fn producer(&self) -> Option<ProducerStamp> {
        let id = layout::PRODUCER_ID.get(&self.bytes);
        (id >= 0).then(|| ProducerStamp {
            id,
            epoch: layout::PRODUCER_EPOCH.get(&self.bytes),
            base_sequence: layout::BASE_SEQUENCE.get(&self.bytes),
        })
    }

    pub fn is_transactional(&self) -> bool {
        self.has_attribute(layout::TRANSACTIONAL)
    }

    pub fn is_control(&self) -> bool {
        self.has_attribute(layout::CONTROL)
    }

    pub fn compression(&self) -> Compression {
        self.compression
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Decodes records one at a time. Those of an uncompressed batch share its bytes.
    pub fn records(&self) -> Records {
        Records::new(self)
    }

    /// Whether its bytes still give its CRC-32C.
    pub(crate) fn is_intact(&self) -> bool {
        layout::CRC.get(&self.bytes) == layout::checksum(&self.bytes)
    }

    /// This batch, held in `copy`: its bytes after [`stamp`].
    pub(crate) fn stamped(&self, copy: Bytes) -> Batch {
        Batch { bytes: copy, ..*self }
    }

    fn has_attribute(&self, bit: i16) -> bool {
        layout::ATTRIBUTES.get(&self.bytes) & bit != 0
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("offsets", &(self.base_offset().0..self.next_offset().0))
            .field("compression", &self.compression)
            .field("bytes", &self.bytes.len())
            .finish()
    }
}

/// Cuts the first batch off `bytes` by its length field. The result holds at least a header.
fn take_frame(bytes: &mut Bytes) -> Result<Bytes, BatchError> {
    let present = bytes.len();
    // Older formats keep their magic at the same place, and may be shorter than a v2 header.
    match bytes.get(layout::MAGIC_AT) {
        Some(&layout::MAGIC) => {}
        Some(&other) => return Err(BatchError::UnsupportedMagic(other)),
        None => return Err(Corruption::Truncated { needed: HEADER_BYTES, present }.into()),
    }
    let length = layout::LENGTH.get(bytes);
    let needed = usize::try_from(length).map_or(0, |length| length + layout::LENGTH_EXCLUDES_BYTES);
    if needed < HEADER_BYTES {
        return Err(Corruption::Length(length).into());
    }
    if needed > present {
        return Err(Corruption::Truncated { needed, present }.into());
    }
    Ok(bytes.split_to(needed))
}

/// Writes the two fields that the broker owns into an encoded batch. Its checksum does not cover them.
pub(crate) fn stamp(encoded: &mut [u8], base_offset: Offset, leader_epoch: i32) {
    layout::BASE_OFFSET.set(encoded, base_offset.0);
    layout::LEADER_EPOCH.set(encoded, leader_epoch);
}
