//! A bounded reader over one frame.

use bytes::{Buf, Bytes};

use super::{MAX_STRING_BYTES, Version, Wire};

/// The most array elements in one message, at all depths together. An element may take one byte on the wire and a
/// hundred in memory or in the response, so the size of the frame is not bound enough.
pub const MAX_ELEMENTS: usize = 100_000;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DecodeError {
    #[error("a field needs {needed} bytes, but only {remaining} remain")]
    Truncated { needed: usize, remaining: usize },
    #[error("a length is {0}")]
    NegativeLength(i32),
    #[error("a required field is null")]
    Null,
    #[error("a varint does not fit 32 bits")]
    LongVarint,
    #[error("a string has {0} bytes; the limit is {MAX_STRING_BYTES}")]
    LongString(usize),
    #[error("a string is not UTF-8")]
    NotUtf8,
    #[error("the message has more than {MAX_ELEMENTS} array elements; split it")]
    TooManyElements,
}

pub struct Decoder {
    bytes: Bytes,
    version: Version,
    elements_left: usize,
}

impl Decoder {
    pub fn new(bytes: Bytes, version: Version) -> Decoder {
        Decoder { bytes, version, elements_left: MAX_ELEMENTS }
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// A request says what its version is only part of the way through its header.
    pub fn set_version(&mut self, version: Version) {
        self.version = version;
    }

    pub fn skip_tagged_fields(&mut self) -> Result<(), DecodeError> {
        if !self.version.flexible {
            return Ok(());
        }
        let count = self.varint()?;
        self.admit_elements(count)?;
        for _ in 0..count {
            let (_tag, length) = (self.varint()?, self.varint()?);
            self.take(length)?;
        }
        Ok(())
    }

    pub(super) fn fixed<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        self.require(N)?;
        let mut bytes = [0; N];
        self.bytes.copy_to_slice(&mut bytes);
        Ok(bytes)
    }

    pub(super) fn string(&mut self) -> Result<Option<String>, DecodeError> {
        let Some(length) = self.length::<i16>()? else { return Ok(None) };
        if length > MAX_STRING_BYTES {
            return Err(DecodeError::LongString(length));
        }
        String::from_utf8(self.take(length)?.to_vec()).map(Some).map_err(|_| DecodeError::NotUtf8)
    }

    /// A view of the frame, not a copy.
    pub(super) fn bytes(&mut self) -> Result<Option<Bytes>, DecodeError> {
        self.length::<i32>()?.map(|length| self.take(length)).transpose()
    }

    pub(super) fn array<T: Wire>(&mut self) -> Result<Option<Vec<T>>, DecodeError> {
        let Some(count) = self.length::<i32>()? else { return Ok(None) };
        self.admit_elements(count)?;
        (0..count).map(|_| T::decode(self)).collect::<Result<_, _>>().map(Some)
    }

    fn admit_elements(&mut self, count: usize) -> Result<(), DecodeError> {
        // No element is shorter than a byte.
        self.require(count)?;
        self.elements_left = self.elements_left.checked_sub(count).ok_or(DecodeError::TooManyElements)?;
        Ok(())
    }

    /// `None` stands for null. `Prefix` is the type of the length outside flexible versions.
    fn length<Prefix: Wire + Into<i32>>(&mut self) -> Result<Option<usize>, DecodeError> {
        if self.version.flexible {
            return Ok(self.varint()?.checked_sub(1));
        }
        match Prefix::decode(self)?.into() {
            -1 => Ok(None),
            length => usize::try_from(length).map(Some).map_err(|_| DecodeError::NegativeLength(length)),
        }
    }

    fn varint(&mut self) -> Result<usize, DecodeError> {
        let mut value = 0_u64;
        for shift in (0..u32::BITS).step_by(7) {
            let [byte] = self.fixed()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map(|value| value as usize).map_err(|_| DecodeError::LongVarint);
            }
        }
        Err(DecodeError::LongVarint)
    }

    fn take(&mut self, length: usize) -> Result<Bytes, DecodeError> {
        self.require(length)?;
        Ok(self.bytes.split_to(length))
    }

    fn require(&self, needed: usize) -> Result<(), DecodeError> {
        let remaining = self.bytes.len();
        if needed > remaining { Err(DecodeError::Truncated { needed, remaining }) } else { Ok(()) }
    }
}
