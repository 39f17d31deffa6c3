//! An entry on disk: a fixed header, the note, then the batch.
//!
//! The header has its own checksum, so its lengths are trusted before anything is allocated, and a reader can find the
//! next frame after a damaged one.

use bytes::{Buf, BufMut, Bytes};

use super::Entry;
use super::segment::Place;
use crate::batch::{self, Batch};
use crate::{Offset, format};

/// The most that an entry's note and batch may take together.
pub const MAX_ENTRY_BYTES: usize = 256 << 20;
pub const HEADER_BYTES: usize = 48;

/// Where a frame lies. Its checksum covers this, so a copy of it anywhere else is not a frame.
#[derive(Clone, Copy)]
pub struct Site {
    pub salt: u32,
    pub position: u64,
}

impl Site {
    fn checksum(self, fields: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.salt.to_le_bytes());
        hasher.update(&self.position.to_le_bytes());
        hasher.update(fields);
        hasher.finalize()
    }
}

pub struct FrameHeader {
    pub place: Place,
    term: u64,
    /// Every entry below this index was durable when the frame was written.
    pub durable_below: u64,
    note_bytes: u32,
    batch_bytes: u32,
    body_checksum: u32,
}

impl FrameHeader {
    /// The index that `bytes` would hold if they were a header: a cheap test before [`FrameHeader::decode`].
    pub fn claimed_index(mut bytes: &[u8]) -> u64 {
        bytes.get_u64_le()
    }

    pub fn decode(bytes: &[u8], site: Site) -> Option<FrameHeader> {
        let (mut fields, checksum) = bytes.get(..HEADER_BYTES)?.split_last_chunk()?;
        if site.checksum(fields) != u32::from_le_bytes(*checksum) {
            return None;
        }
        let header = FrameHeader {
            place: Place { index: fields.get_u64_le(), offset: Offset(fields.get_i64_le()) },
            term: fields.get_u64_le(),
            durable_below: fields.get_u64_le(),
            note_bytes: fields.get_u32_le(),
            batch_bytes: fields.get_u32_le(),
            body_checksum: fields.get_u32_le(),
        };
        (header.body_bytes() <= MAX_ENTRY_BYTES).then_some(header)
    }

    fn encode(&self, out: &mut [u8], site: Site) {
        let (fields, checksum) = out.split_at_mut(HEADER_BYTES - format::CHECKSUM_BYTES);
        let mut rest = &mut *fields;
        rest.put_u64_le(self.place.index);
        rest.put_i64_le(self.place.offset.0);
        rest.put_u64_le(self.term);
        rest.put_u64_le(self.durable_below);
        rest.put_u32_le(self.note_bytes);
        rest.put_u32_le(self.batch_bytes);
        rest.put_u32_le(self.body_checksum);
        checksum.copy_from_slice(&site.checksum(fields).to_le_bytes());
    }

    pub fn body_bytes(&self) -> usize {
        self.note_bytes as usize + self.batch_bytes as usize
    }

    /// The entry, sharing `body`, if that is intact.
    pub fn entry(&self, mut body: Bytes) -> Option<Entry> {
        if body.len() != self.body_bytes() || crc32fast::hash(&body) != self.body_checksum {
            return None;
        }
        let note = body.split_to(self.note_bytes as usize);
        let batch = Batch::split(body).next().transpose().ok()?;
        Some(Entry { index: self.place.index, term: self.term, base_offset: self.place.offset, note, batch })
    }
}

pub fn size_bytes(entry: &Entry) -> usize {
    HEADER_BYTES + entry.size_bytes()
}

/// Frames for `entries`, none over [`MAX_ENTRY_BYTES`], in one exact allocation that is written and then cached.
pub fn encode(entries: &[Entry], first: Site, durable_below: u64) -> Bytes {
    let mut out = Vec::with_capacity(entries.iter().map(size_bytes).sum());
    for entry in entries {
        let start = out.len();
        out.put_bytes(0, HEADER_BYTES);
        out.extend_from_slice(&entry.note);
        let batch_start = out.len();
        if let Some(batch) = &entry.batch {
            out.extend_from_slice(batch.bytes());
            batch::stamp(&mut out[batch_start..], entry.base_offset, entry.term.try_into().unwrap_or(i32::MAX));
        }
        let header = FrameHeader {
            place: Place { index: entry.index, offset: entry.base_offset },
            term: entry.term,
            durable_below,
            note_bytes: entry.note.len() as u32,
            batch_bytes: (out.len() - batch_start) as u32,
            body_checksum: crc32fast::hash(&out[start + HEADER_BYTES..]),
        };
        header.encode(&mut out[start..][..HEADER_BYTES], Site { position: first.position + start as u64, ..first });
    }
    out.into()
}

/// `entries` as a reader would find them in `frames`, their encoding: stamped, and sharing only that buffer.
pub fn stored(entries: &[Entry], mut frames: Bytes) -> Vec<Entry> {
    let as_stored = |entry: &Entry| {
        frames.advance(HEADER_BYTES);
        let note = frames.split_to(entry.note.len());
        let batch = entry.batch.as_ref().map(|batch| batch.stamped(frames.split_to(batch.bytes().len())));
        Entry { note, batch, ..*entry }
    };
    entries.iter().map(as_stored).collect()
}
