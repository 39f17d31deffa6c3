//! The records inside a batch. One parser serves both validation, which skips contents, and reading, which keeps them.

use std::io::{BufRead, Read};

use bytes::{Buf, Bytes};

use super::compression::{Decoder, decoder_error};
use super::{
    Batch, BatchError, Compression, HEADER_BYTES, MAX_DECOMPRESSED_BYTES, MAX_HEADERS, MAX_RECORD_BYTES, Violation,
    layout,
};
use crate::Offset;

/// The most that is allocated on the word of a record's length, before its bytes have been seen.
const RESERVE_BYTES_MAX: usize = 1 << 20;

const ENDS_EARLY: Violation = Violation::Malformed("it ends before its last record does");

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    /// In order, repeated keys included.
    pub headers: Vec<Header>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub key: Bytes,
    pub value: Option<Bytes>,
}

pub(super) struct Checked {
    pub max_timestamp: i64,
    pub has_all_keys: bool,
}

/// Walks every record without keeping any.
pub(super) fn check(batch: &Batch) -> Result<Checked, BatchError> {
    batch.compression.check_framing(&batch.bytes[HEADER_BYTES..])?;
    match batch.compression {
        Compression::None => check_stream(batch, &batch.bytes[HEADER_BYTES..]),
        codec => check_stream(batch, codec.decoder(batch.bytes.slice(HEADER_BYTES..))?),
    }
}

fn check_stream(batch: &Batch, stream: impl BufRead) -> Result<Checked, BatchError> {
    let mut source = Skipping(stream);
    let mut walk = Walk { record_bytes_max: MAX_RECORD_BYTES, headers_max: MAX_HEADERS, ..Walk::new(batch) };
    let mut checked = Checked { max_timestamp: i64::MIN, has_all_keys: true };
    while !walk.is_done() {
        let length = walk.length(&mut source)?;
        let record = walk.record(&mut source, length, |(), _| {})?;
        checked.max_timestamp = checked.max_timestamp.max(record.timestamp);
        checked.has_all_keys &= record.key.is_some();
    }
    if !source.0.fill_buf().map_err(decoder_error)?.is_empty() {
        return Err(Violation::Malformed("it holds more than its header counts").into());
    }
    Ok(checked)
}

/// A batch's records, decompressed as they are asked for. Ends after the first error.
pub struct Records {
    walk: Walk,
    input: Input,
}

enum Input {
    Plain(Bytes),
    Compressed(Skipping<Decoder>),
    Failed(BatchError),
}

impl Records {
    pub(super) fn new(batch: &Batch) -> Records {
        let body = batch.bytes.slice(HEADER_BYTES..);
        let input = match batch.compression {
            Compression::None => Input::Plain(body),
            codec => codec.decoder(body).map(Skipping).map_or_else(Input::Failed, Input::Compressed),
        };
        Records { walk: Walk::new(batch), input }
    }

    fn read(&mut self) -> Result<Record, BatchError> {
        let mut body = match &mut self.input {
            Input::Plain(bytes) => {
                let length = self.walk.length(bytes)?;
                bytes.field(length)?
            }
            Input::Compressed(source) => {
                let length = self.walk.length(source)?;
                source.copy(length)?
            }
            Input::Failed(error) => return Err(error.clone()),
        };
        let (length, mut headers) = (body.len(), Vec::new());
        let Parsed { offset, timestamp, key, value } =
            self.walk.record(&mut body, length, |key, value| headers.push(Header { key, value }))?;
        Ok(Record { offset, timestamp, key, value, headers })
    }
}

impl Iterator for Records {
    type Item = Result<Record, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.walk.is_done()).then(|| self.read().inspect_err(|_| self.walk.position = self.walk.count))
    }
}

/// Progress through one batch's records.
struct Walk {
    base_offset: Offset,
    base_timestamp: i64,
    count: u32,
    position: u32,
    /// The lowest offset delta that the next record may have, and by how much it may be higher.
    next_delta: i64,
    missing: i64,
    total_bytes: usize,
    /// These two limit only producers. A dead letter is a record that may be at both limits, with headers added.
    record_bytes_max: usize,
    headers_max: usize,
}

struct Parsed<Field> {
    offset: Offset,
    timestamp: i64,
    key: Option<Field>,
    value: Option<Field>,
}

impl Walk {
    fn new(batch: &Batch) -> Walk {
        let base_timestamp = layout::BASE_TIMESTAMP.get(&batch.bytes);
        Walk {
            base_offset: batch.base_offset(),
            base_timestamp,
            count: batch.record_count(),
            position: 0,
            next_delta: 0,
            missing: batch.missing_records().into(),
            total_bytes: 0,
            record_bytes_max: usize::MAX,
            headers_max: usize::MAX,
        }
    }

    fn is_done(&self) -> bool {
        self.position == self.count
    }

    /// Reads the next record's length. The limits apply here, so a bomb is refused before it is expanded.
    fn length(&mut self, source: &mut impl Source) -> Result<usize, BatchError> {
        let mut prefix = Bounded { source, left: usize::MAX };
        let length = prefix.count()?;
        if length > self.record_bytes_max {
            return Err(BatchError::TooLarge { what: "a record", bytes: length, limit: self.record_bytes_max });
        }
        self.total_bytes += usize::MAX - prefix.left + length;
        if self.total_bytes > MAX_DECOMPRESSED_BYTES {
            let limit = MAX_DECOMPRESSED_BYTES;
            return Err(BatchError::TooLarge { what: "the batch", bytes: self.total_bytes, limit });
        }
        Ok(length)
    }

    fn record<S: Source>(
        &mut self,
        source: &mut S,
        length: usize,
        mut on_header: impl FnMut(S::Field, Option<S::Field>),
    ) -> Result<Parsed<S::Field>, BatchError> {
        let mut body = Bounded { source, left: length };
        let _attributes = body.byte()?;
        // Java's clients wrap here too, so both sides agree on every timestamp.
        let timestamp = self.base_timestamp.wrapping_add(body.varlong()?);
        let delta = body.varint()?;
        if !(self.next_delta..=self.next_delta + self.missing).contains(&delta) {
            return Err(Violation::OffsetDelta { position: self.position, delta }.into());
        }
        let (key, value) = (body.nullable()?, body.nullable()?);
        let headers = body.count()?;
        if headers > self.headers_max {
            return Err(Violation::Headers(headers).into());
        }
        for _ in 0..headers {
            let key = body.nullable()?.ok_or(Violation::Malformed("a header's key is null"))?;
            on_header(key, body.nullable()?);
        }
        if body.left != 0 {
            return Err(Violation::Malformed("a record is longer than its fields").into());
        }
        self.missing -= delta - self.next_delta;
        (self.position, self.next_delta) = (self.position + 1, delta + 1);
        Ok(Parsed { offset: self.base_offset + delta, timestamp, key, value })
    }
}

/// Reads a record's primitives without passing its declared end.
struct Bounded<'a, S> {
    source: &'a mut S,
    left: usize,
}

impl<S: Source> Bounded<'_, S> {
    #[inline]
    fn spend(&mut self, bytes: usize) -> Result<(), BatchError> {
        let Some(left) = self.left.checked_sub(bytes) else {
            return Err(Violation::Malformed("a record is shorter than its fields").into());
        };
        self.left = left;
        Ok(())
    }

    #[inline]
    fn byte(&mut self) -> Result<u8, BatchError> {
        self.spend(1)?;
        self.source.byte()
    }

    #[inline]
    fn zigzag(&mut self, bits: u32) -> Result<i64, BatchError> {
        let (mut value, mut shift) = (0_u64, 0);
        while shift < bits {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((value >> 1) as i64 ^ -((value & 1) as i64));
            }
            shift += 7;
        }
        Err(Violation::Malformed("a variable-length number is too long").into())
    }

    #[inline]
    fn varint(&mut self) -> Result<i64, BatchError> {
        self.zigzag(i32::BITS)
    }

    #[inline]
    fn varlong(&mut self) -> Result<i64, BatchError> {
        self.zigzag(i64::BITS)
    }

    #[inline]
    fn count(&mut self) -> Result<usize, BatchError> {
        non_negative(self.varint()?)
    }

    #[inline]
    fn nullable(&mut self) -> Result<Option<S::Field>, BatchError> {
        let length = match self.varint()? {
            -1 => return Ok(None),
            length => non_negative(length)?,
        };
        self.spend(length)?;
        self.source.field(length).map(Some)
    }
}

#[inline]
fn non_negative(number: i64) -> Result<usize, BatchError> {
    usize::try_from(number).map_err(|_| Violation::Malformed("a length or count is negative").into())
}

trait Source {
    /// What remains of a key or a value once it has been read.
    type Field;

    fn byte(&mut self) -> Result<u8, BatchError>;
    fn field(&mut self, length: usize) -> Result<Self::Field, BatchError>;
}

impl Source for Bytes {
    type Field = Bytes;

    #[inline]
    fn byte(&mut self) -> Result<u8, BatchError> {
        self.try_get_u8().map_err(|_| ENDS_EARLY.into())
    }

    #[inline]
    fn field(&mut self, length: usize) -> Result<Bytes, BatchError> {
        if length <= self.len() { Ok(self.split_to(length)) } else { Err(ENDS_EARLY.into()) }
    }
}

/// A stream whose fields are passed over.
struct Skipping<R>(R);

impl<R: BufRead> Skipping<R> {
    #[inline]
    fn buffer(&mut self) -> Result<&[u8], BatchError> {
        match self.0.fill_buf().map_err(decoder_error)? {
            [] => Err(ENDS_EARLY.into()),
            buffer => Ok(buffer),
        }
    }

    fn copy(&mut self, length: usize) -> Result<Bytes, BatchError> {
        let mut bytes = Vec::with_capacity(length.min(RESERVE_BYTES_MAX));
        self.0.by_ref().take(length as u64).read_to_end(&mut bytes).map_err(decoder_error)?;
        if bytes.len() == length { Ok(bytes.into_boxed_slice().into()) } else { Err(ENDS_EARLY.into()) }
    }
}

impl<R: BufRead> Source for Skipping<R> {
    type Field = ();

    #[inline]
    fn byte(&mut self) -> Result<u8, BatchError> {
        let byte = self.buffer()?[0];
        self.0.consume(1);
        Ok(byte)
    }

    #[inline]
    fn field(&mut self, mut length: usize) -> Result<(), BatchError> {
        while length > 0 {
            let step = self.buffer()?.len().min(length);
            self.0.consume(step);
            length -= step;
        }
        Ok(())
    }
}
