//! A backup's bytes: a preamble, then numbered frames. They are the same on the wire and on disk, so the checksums that
//! the node computes are the ones that a restore checks.

use std::io::Read;

use bytes::{Buf, BufMut, Bytes};
use fatwood_storage::checksum;

use super::Fault;

const MAGIC: &[u8; 8] = b"FATWDBAK";
pub const VERSION: u32 = 1;
const CHECKSUM_BYTES: usize = 4;
const PREAMBLE_BYTES: usize = 16;
/// The frame's number, its kind, the length of its payload, and their checksum.
const HEADER_BYTES: usize = 8 + 4 + 4 + CHECKSUM_BYTES;
/// No more is set aside for a payload before its bytes have come.
const RESERVED_BYTES_MAX: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Contents = 1,
    Checkpoint = 2,
    Entries = 3,
    End = 4,
    Failure = 5,
}

pub fn preamble(version: u32) -> Bytes {
    sealed([MAGIC.as_slice(), &version.to_le_bytes()].concat())
}

/// In pieces, so that the payload is not copied.
pub fn frame(number: u64, kind: Kind, payload: Bytes) -> [Bytes; 3] {
    let mut header = Vec::with_capacity(HEADER_BYTES);
    header.put_u64_le(number);
    header.put_u32_le(kind as u32);
    header.put_u32_le(payload.len().try_into().expect("an entry, a checkpoint and a catalog are all far smaller"));
    let sum = Bytes::copy_from_slice(&checksum(&payload).to_le_bytes());
    [sealed(header), payload, sum]
}

fn sealed(mut bytes: Vec<u8>) -> Bytes {
    bytes.put_u32_le(checksum(&bytes));
    bytes.into()
}

/// What precedes the checksum that ends `block`, if that is right.
fn unsealed(mut block: Bytes) -> Option<Bytes> {
    let payload = block.split_to(block.len() - CHECKSUM_BYTES);
    (checksum(&payload) == block.get_u32_le()).then_some(payload)
}

pub struct Frame {
    pub payload: Bytes,
    /// Of its first byte.
    pub position: u64,
}

/// Reads frames, and checks each.
pub struct Frames<R> {
    source: R,
    position: u64,
    number: u64,
}

impl<R: Read> Frames<R> {
    pub fn open(source: R) -> Result<Frames<R>, Fault> {
        let mut frames = Frames { source, position: 0, number: 0 };
        let preamble = unsealed(frames.take(PREAMBLE_BYTES)?).ok_or(Fault::Foreign)?;
        match preamble.strip_prefix(MAGIC).map(|mut version| version.get_u32_le()) {
            Some(VERSION) => Ok(frames),
            Some(version) if version > VERSION => Err(Fault::Newer(version)),
            _ => Err(Fault::Foreign),
        }
    }

    /// The next frame, which must be of this kind.
    pub fn expect(&mut self, kind: Kind) -> Result<Frame, Fault> {
        let position = self.position;
        let mut header = unsealed(self.take(HEADER_BYTES)?).ok_or(Fault::Checksum(position))?;
        let (number, code, length) = (header.get_u64_le(), header.get_u32_le(), header.get_u32_le());
        let payload = unsealed(self.take(length as usize + CHECKSUM_BYTES)?).ok_or(Fault::Checksum(position))?;
        if code == Kind::Failure as u32 {
            return Err(Fault::Failed(String::from_utf8_lossy(&payload).into_owned()));
        }
        if (number, code) != (self.number, kind as u32) {
            return Err(Fault::Misplaced(position));
        }
        self.number += 1;
        Ok(Frame { payload, position })
    }

    /// Reads the last frame, after which nothing may follow. Gives the size of the whole.
    pub fn end(mut self) -> Result<u64, Fault> {
        self.expect(Kind::End)?;
        match self.source.read(&mut [0])? {
            0 => Ok(self.position),
            _ => Err(Fault::Misplaced(self.position)),
        }
    }

    fn take(&mut self, length: usize) -> Result<Bytes, Fault> {
        let mut bytes = Vec::with_capacity(length.min(RESERVED_BYTES_MAX));
        self.position += self.source.by_ref().take(length as u64).read_to_end(&mut bytes)? as u64;
        if bytes.len() == length { Ok(bytes.into()) } else { Err(Fault::Truncated(self.position)) }
    }
}
