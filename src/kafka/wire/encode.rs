//! Builds one frame as a list of chunks, so that large payloads go from the log to the socket without a copy.

use std::ops::RangeFrom;

use bytes::{BufMut, Bytes, BytesMut};

use super::{ErrorCode, Frame, MAX_STRING_BYTES, Version, Wire};

/// A shorter payload is cheaper to copy than to write as a chunk of its own.
const SHARED_PAYLOAD_BYTES_MIN: usize = 2048;

pub struct Encoder {
    version: Version,
    chunks: Vec<Bytes>,
    /// What follows the last of `chunks`.
    tail: BytesMut,
    first_error: ErrorCode,
}

impl Encoder {
    pub fn new(version: Version) -> Encoder {
        Encoder { version, chunks: Vec::new(), tail: BytesMut::with_capacity(256), first_error: ErrorCode::NONE }
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// A request's header starts in the oldest form, whatever the version of its body.
    pub(super) fn set_version(&mut self, version: Version) {
        self.version = version;
    }

    /// The first error code written so far, at any depth.
    pub fn first_error(&self) -> ErrorCode {
        self.first_error
    }

    pub fn finish(mut self) -> Frame {
        self.chunks.push(self.tail.freeze());
        Frame::new(self.chunks)
    }

    /// A field for [`Encoder::tagged_fields`], unless it need not be written.
    pub fn tagged<T>(&self, tag: usize, versions: RangeFrom<i16>, value: &T) -> Option<(usize, Bytes)>
    where
        T: Wire + Default + PartialEq,
    {
        (versions.contains(&self.version.number) && *value != T::default()).then(|| {
            let mut output = Encoder::new(self.version);
            value.encode(&mut output);
            (tag, output.finish().to_bytes())
        })
    }

    /// Ends a struct. The tags must be in rising order.
    pub fn tagged_fields<const N: usize>(&mut self, fields: [Option<(usize, Bytes)>; N]) {
        if self.version.flexible {
            self.varint(fields.iter().flatten().count());
            for (tag, value) in fields.into_iter().flatten() {
                self.varint(tag);
                self.varint(value.len());
                self.fixed(&value);
            }
        }
    }

    pub(super) fn fixed(&mut self, bytes: &[u8]) {
        self.tail.put_slice(bytes);
    }

    pub(super) fn error_code(&mut self, code: ErrorCode) {
        if self.first_error == ErrorCode::NONE {
            self.first_error = code;
        }
        code.0.encode(self);
    }

    /// Cuts a string that is too long, which an error message that quotes the request can be.
    pub(super) fn string(&mut self, text: Option<&str>) {
        let text = text.map(|text| &text[..text.floor_char_boundary(MAX_STRING_BYTES)]);
        match self.version.flexible {
            true => self.length(text.map(str::len)),
            false => text.map_or(-1, |text| text.len() as i16).encode(self),
        }
        self.fixed(text.unwrap_or_default().as_bytes());
    }

    /// One byte string, made of `parts` end to end.
    pub(super) fn bytes(&mut self, parts: &[Bytes]) {
        self.length(Some(parts.iter().map(Bytes::len).sum()));
        for part in parts {
            if part.len() < SHARED_PAYLOAD_BYTES_MIN {
                self.fixed(part);
                continue;
            }
            if !self.tail.is_empty() {
                self.chunks.push(self.tail.split().freeze());
            }
            self.chunks.push(part.clone());
        }
    }

    pub(super) fn array<T: Wire>(&mut self, elements: Option<&[T]>) {
        self.length(elements.map(<[T]>::len));
        for element in elements.unwrap_or_default() {
            element.encode(self);
        }
    }

    /// A length too large for its field makes a frame that [`Frame::write_to`] refuses.
    fn length(&mut self, length: Option<usize>) {
        match self.version.flexible {
            true => self.varint(length.map_or(0, |length| length + 1)),
            false => length.map_or(-1, |length| length as i32).encode(self),
        }
    }

    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.tail.put_u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.tail.put_u8(value as u8);
    }
}
