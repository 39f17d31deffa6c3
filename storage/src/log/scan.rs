//! Walks a segment's frames, verifying each and stepping over damage. Reads and recovery both see a file through this.

use bytes::Bytes;

use super::Entry;
use super::frame::{FrameHeader, HEADER_BYTES, Site};
use super::index::{Index, Mark};
use super::segment::{Place, SegmentId};
use crate::{Damage, LogError, disk};

const READ_AHEAD_BYTES: usize = 128 << 10;
/// From this size on, a frame is read alone: reading ahead would mostly fetch a part of the next one, and then again.
const LARGE_FRAME_BYTES: usize = READ_AHEAD_BYTES / 4;
/// Rules out nearly all noise before a checksum is computed. One frame may stand for very many entries.
const SKIPPED_ENTRIES_MAX: u64 = 1 << 40;

pub enum Item {
    Entry(Entry),
    Gap(Damage),
}

/// Where a scan ends.
#[derive(Clone, Copy)]
pub struct Limit {
    pub position: u64,
    /// What follows the last entry, if that is known. Entries that are missing before it are then a gap.
    pub place: Option<Place>,
}

impl Limit {
    pub fn at(end: Mark) -> Limit {
        Limit { position: end.position, place: Some(end.place) }
    }
}

pub struct Scanner<'a> {
    file: &'a disk::File,
    salt: u32,
    limit: Limit,
    /// Entries are slices of this, so bytes are copied only once, by the kernel.
    window: Bytes,
    window_position: u64,
    /// The end of the last item.
    pub mark: Mark,
    /// The entries so far prove that all below this index were durable.
    pub durable_below: u64,
}

impl<'a> Scanner<'a> {
    pub fn new(file: &'a disk::File, id: SegmentId, from: Mark, limit: Limit) -> Scanner<'a> {
        Scanner { file, salt: id.salt, limit, window: Bytes::new(), window_position: 0, mark: from, durable_below: 0 }
    }

    pub fn next_item(&mut self) -> Result<Option<Item>, LogError> {
        let from = self.mark.place;
        if self.limit.place.is_some_and(|end| from.index >= end.index) {
            return Ok(None);
        }
        if let Some((header, entry)) = self.frame_at(self.mark.position)?
            && header.place == from
        {
            self.mark = self.mark.after(&entry);
            self.durable_below = self.durable_below.max(header.durable_below);
            return Ok(Some(Item::Entry(entry)));
        }
        let at_limit = self.limit.place.map(|place| (self.limit.position.max(self.mark.position), place));
        let Some((position, place)) = self.find_intact_frame()?.or(at_limit) else { return Ok(None) };
        self.mark = Mark { position, place, ..self.mark };
        let file = self.file.path().into();
        Ok(Some(Item::Gap(Damage { file, indexes: from.index..place.index, offsets: from.offset..place.offset })))
    }

    /// Adds the remaining entries to `index`, and returns each gap with the mark before it.
    pub fn index_rest(&mut self, index: &mut Index) -> Result<Vec<(Mark, Damage)>, LogError> {
        let mut gaps = Vec::new();
        while let Some(item) = self.next_item()? {
            if let Item::Gap(damage) = item {
                gaps.push((index.end, damage));
            }
            index.extend_to(self.mark);
        }
        Ok(gaps)
    }

    fn frame_at(&mut self, position: u64) -> Result<Option<(FrameHeader, Entry)>, LogError> {
        let site = Site { salt: self.salt, position };
        let Some(header) = FrameHeader::decode(self.bytes_at(position, HEADER_BYTES)?, site) else { return Ok(None) };
        let present = self.bytes_at(position + HEADER_BYTES as u64, header.body_bytes())?.len();
        let start = (position + HEADER_BYTES as u64 - self.window_position) as usize;
        Ok(header.entry(self.window.slice(start..start + present)).map(|entry| (header, entry)))
    }

    /// Tries every byte after the mark, since a damaged header says nothing about where the next one starts.
    fn find_intact_frame(&mut self) -> Result<Option<(u64, Place)>, LogError> {
        let from = self.mark;
        for position in from.position + HEADER_BYTES as u64.. {
            let bytes = self.bytes_at(position, HEADER_BYTES)?;
            if bytes.len() < HEADER_BYTES {
                break;
            }
            let skipped = FrameHeader::claimed_index(bytes).saturating_sub(from.place.index);
            if (1..=SKIPPED_ENTRIES_MAX).contains(&skipped)
                && let Some((header, _)) = self.frame_at(position)?
            {
                return Ok(Some((position, header.place)));
            }
        }
        Ok(None)
    }

    /// Moves the window over these bytes. The result is short where the file or the scan ends.
    fn bytes_at(&mut self, position: u64, length: usize) -> Result<&[u8], LogError> {
        let window_end = self.window_position + self.window.len() as u64;
        if position < self.window_position || position + length as u64 > window_end {
            let wanted = length + if length < LARGE_FRAME_BYTES { READ_AHEAD_BYTES } else { HEADER_BYTES };
            let allowed = self.limit.position.saturating_sub(position);
            self.window = self.file.read_at(position, allowed.min(wanted as u64) as usize)?.into();
            self.window_position = position;
        }
        let rest = &self.window[(position - self.window_position) as usize..];
        Ok(&rest[..length.min(rest.len())])
    }
}

/// The index of a segment that is known to reach `end`, from its frames alone.
pub fn rebuild_index(file: &disk::File, id: SegmentId, end: Mark) -> Result<Index, LogError> {
    tracing::warn!(file = %file.path().display(), "rebuilding a missing or damaged index");
    let mut index = Index::new(id);
    Scanner::new(file, id, Mark::start(id), Limit::at(end)).index_rest(&mut index)?;
    index.cut_to(end);
    Ok(index)
}
