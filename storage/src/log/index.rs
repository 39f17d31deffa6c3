//! A segment's sparse index, which finds a frame by entry index, offset or time.
//!
//! An index file only ever describes synced frames, so its end is also a proof of how far the segment was durable.

use std::path::Path;

use bytes::{Buf, BufMut};

use super::segment::{Place, SegmentId};
use super::{Entry, frame};
use crate::format::{self, CHECKSUM_BYTES, Kind, PREAMBLE_BYTES};
use crate::{LogError, Offset, disk};

/// A look-up passes over less than this before it reaches its frame.
const INTERVAL_BYTES: u64 = 64 << 10;
const MARK_BYTES: usize = 40;
/// The end has a block of its own, so that opening a log reads only this much of each index.
const SUMMARY_BYTES: usize = PREAMBLE_BYTES + MARK_BYTES + CHECKSUM_BYTES;

/// A boundary between frames, with all that is needed to read or to append from there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub position: u64,
    pub place: Place,
    /// The term of the frame before.
    pub term: u64,
    /// The greatest timestamp so far in this segment. It never falls, so it can be searched although records are not
    /// in time order.
    pub max_timestamp: i64,
}

impl Mark {
    pub fn start(id: SegmentId) -> Mark {
        Mark { position: PREAMBLE_BYTES as u64, place: id.start, term: 0, max_timestamp: i64::MIN }
    }

    pub fn after(self, entry: &Entry) -> Mark {
        Mark {
            position: self.position + frame::size_bytes(entry) as u64,
            place: entry.end(),
            term: entry.term,
            max_timestamp: entry.batch.iter().fold(self.max_timestamp, |max, batch| max.max(batch.max_timestamp())),
        }
    }

    fn encode(marks: &[Mark]) -> Vec<u8> {
        let mut out = Vec::with_capacity(marks.len() * MARK_BYTES);
        for mark in marks {
            out.put_u64_le(mark.position);
            out.put_u64_le(mark.place.index);
            out.put_i64_le(mark.place.offset.0);
            out.put_u64_le(mark.term);
            out.put_i64_le(mark.max_timestamp);
        }
        out
    }

    fn decode(mut bytes: &[u8]) -> Mark {
        Mark {
            position: bytes.get_u64_le(),
            place: Place { index: bytes.get_u64_le(), offset: Offset(bytes.get_i64_le()) },
            term: bytes.get_u64_le(),
            max_timestamp: bytes.get_i64_le(),
        }
    }
}

#[derive(Clone)]
pub struct Index {
    /// Never empty: the first is the segment's start.
    marks: Vec<Mark>,
    pub end: Mark,
}

impl Index {
    pub fn new(id: SegmentId) -> Index {
        Index { marks: vec![Mark::start(id)], end: Mark::start(id) }
    }

    pub fn extend_to(&mut self, end: Mark) {
        let is_far = self.marks.last().is_some_and(|last| end.position - last.position >= INTERVAL_BYTES);
        let ends_first_records =
            self.end.place.offset == self.marks[0].place.offset && end.place.offset > self.end.place.offset;
        if is_far || ends_first_records {
            self.marks.push(end);
        }
        self.end = end;
    }

    pub fn cut_to(&mut self, end: Mark) {
        self.marks.retain(|mark| mark.position <= end.position);
        self.end = end;
    }

    /// In order, with the end.
    pub fn marks(&self) -> impl Iterator<Item = Mark> {
        self.marks.iter().copied().chain([self.end])
    }

    /// The last mark that `precedes` what is sought, or else the segment's start.
    pub fn seek(&self, precedes: impl Fn(&Mark) -> bool) -> Mark {
        self.marks[self.marks.partition_point(precedes).saturating_sub(1)]
    }

    /// The mark after the first batch, which tells how old the segment is.
    pub fn first_records(&self) -> Option<Mark> {
        self.marks.iter().find(|mark| mark.place.offset > self.marks[0].place.offset).copied()
    }

    /// The segment must be synced up to `self.end`.
    pub fn store(&self, path: &Path) -> Result<(), LogError> {
        let mut bytes = Kind::Index.preamble();
        format::put_block(&mut bytes, &Mark::encode(&[self.end]));
        format::put_block(&mut bytes, &Mark::encode(&self.marks));
        disk::replace(path, &bytes).map(drop)
    }

    /// `None` if the file is missing or damaged.
    pub fn load(path: &Path) -> Result<Option<Index>, LogError> {
        Ok(disk::read(path, usize::MAX)?.and_then(|bytes| {
            let end = decode_end(path, &bytes)?;
            let marks = format::open_block(&bytes[SUMMARY_BYTES..])?.chunks_exact(MARK_BYTES);
            (marks.len() > 0).then(|| Index { marks: marks.map(Mark::decode).collect(), end })
        }))
    }

    /// `None` if the file is missing or its start is damaged.
    pub fn load_end(path: &Path) -> Result<Option<Mark>, LogError> {
        Ok(disk::read(path, SUMMARY_BYTES)?.and_then(|bytes| decode_end(path, &bytes)))
    }
}

fn decode_end(path: &Path, bytes: &[u8]) -> Option<Mark> {
    let block = Kind::Index.strip_preamble(path, bytes.get(..SUMMARY_BYTES)?).ok()?;
    format::open_block(block).map(Mark::decode)
}
