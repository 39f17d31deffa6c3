//! Reads by entry index, by offset and by time.

use std::ops::Range;
use std::sync::Arc;

use super::index::{Index, Mark};
use super::scan::{self, Item, Limit, Scanner};
use super::segment::SegmentId;
use super::{Entry, Log, State};
use crate::batch::Batch;
use crate::{Damage, LogError, Offset, disk, tally};

/// Where a read starts.
#[derive(Clone, Copy)]
pub enum Target {
    Index(u64),
    Offset(Offset),
    Time(i64),
}

impl Target {
    /// Whether nothing in the segment before `mark` is of interest.
    fn follows(self, mark: &Mark) -> bool {
        match self {
            Target::Index(index) => mark.place.index <= index,
            Target::Offset(offset) => mark.place.offset <= offset,
            Target::Time(timestamp) => mark.max_timestamp < timestamp,
        }
    }
}

impl State {
    /// The segment that holds an index or an offset.
    pub(super) fn number_of(&self, target: Target) -> usize {
        self.sealed.partition_point(|sealed| target.follows(&sealed.end))
    }

    /// The first segment from number `first` on that has something for `target`.
    fn next_for(&self, first: usize, target: Target) -> Option<usize> {
        let end = |number| self.sealed.get(number).map_or(&self.active.index.end, |sealed| &sealed.end);
        let first = if matches!(target, Target::Time(_)) { first } else { first.max(self.number_of(target)) };
        (first..=self.sealed.len()).find(|&number| !target.follows(end(number)))
    }
}

/// The part of a segment from the mark before a target to the end.
pub struct Span {
    file: Arc<disk::File>,
    id: SegmentId,
    from: Mark,
    end: Mark,
}

impl Span {
    pub fn scanner(&self) -> Scanner<'_> {
        Scanner::new(&self.file, self.id, self.from, Limit::at(self.end))
    }
}

/// One kind of read, as it meets the log's entries in order. Each step says whether to go on.
pub trait Reader {
    fn entry(&mut self, entry: &Entry) -> Result<bool, LogError>;
    fn gap(&mut self, damage: Damage) -> Result<bool, LogError>;
}

impl Log {
    /// The entries that the log holds among `indexes`, up to `max_bytes`, but always the first. That may be a void
    /// which begins before them.
    ///
    /// Damage ends the result early, or is the error if it comes first.
    pub fn entries(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<Entry>, LogError> {
        let indexes = indexes.start.max(self.first_index())..indexes.end.min(self.next_index());
        let target = Target::Index(indexes.start);
        let mut reader = ByIndex { indexes, found: Found::new(max_bytes) };
        if !reader.indexes.is_empty() && !self.shared.tail.read(target, &mut reader)? {
            tally::CACHE_MISSES.add(1);
            self.read_disk(target, &mut reader)?;
        }
        Ok(reader.found.items)
    }

    /// Whole batches, from the one that holds `from` to the last that starts before `until`, up to `max_bytes`, but
    /// always the first. Empty at the end of the log.
    ///
    /// Where compaction may have left no record from `from` on in the first, it goes on to one that has: some clients
    /// do not get past an answer without records.
    ///
    /// Damage ends the result early, or is the error if it comes first.
    pub fn read(&self, from: Offset, until: Offset, max_bytes: usize) -> Result<Vec<Batch>, LogError> {
        if let Some(batches) = self.read_cached(from, until, max_bytes) {
            return Ok(batches);
        }
        // Retention must not pass `from` between the check and the read.
        let _reading = self.shared.reading.read();
        let mut reader = ByOffset::new(self.clamp(from, until)?, max_bytes);
        tally::CACHE_MISSES.add(1);
        self.read_segments(Target::Offset(from), &mut reader)?;
        Ok(reader.found.items)
    }

    /// What [`Log::read`] would return, if the tail cache has it. Never waits for the disk.
    pub fn read_cached(&self, from: Offset, until: Offset, max_bytes: usize) -> Option<Vec<Batch>> {
        let mut reader = ByOffset::new(self.clamp(from, until).ok()?, max_bytes);
        let served = reader.offsets.is_empty() || self.shared.tail.read(Target::Offset(from), &mut reader).ok()?;
        served.then_some(reader.found.items)
    }

    /// The offset and the timestamp of the first record before `until` whose timestamp is at least `timestamp`.
    pub fn find_time(&self, timestamp: i64, until: Offset) -> Result<Option<(Offset, i64)>, LogError> {
        self.find_time_among(timestamp, Offset::ZERO..until)
    }

    /// The same, among `offsets`.
    pub fn find_time_among(&self, timestamp: i64, offsets: Range<Offset>) -> Result<Option<(Offset, i64)>, LogError> {
        let mut reader = ByTime { timestamp, from: offsets.start, until: offsets.end, found: None };
        self.read_disk(Target::Time(timestamp), &mut reader)?;
        Ok(reader.found)
    }

    fn clamp(&self, from: Offset, until: Offset) -> Result<Range<Offset>, LogError> {
        let state = self.shared.state.lock();
        let (start, next) = (state.start().offset, state.end().offset);
        if !(start..=next).contains(&from) {
            return Err(LogError::OffsetOutOfRange { offset: from, start, next });
        }
        Ok(from..until.min(next))
    }

    fn read_disk(&self, target: Target, reader: &mut impl Reader) -> Result<(), LogError> {
        let _reading = self.shared.reading.read();
        self.read_segments(target, reader)
    }

    /// The caller holds `reading`, which keeps the segments' numbers stable.
    fn read_segments(&self, target: Target, reader: &mut impl Reader) -> Result<(), LogError> {
        let next_for = |first| self.shared.state.lock().next_for(first, target);
        let mut first = 0;
        while let Some(number) = next_for(first) {
            let span = self.span(number, target)?;
            let mut scanner = span.scanner();
            while let Some(item) = scanner.next_item()? {
                let goes_on = match item {
                    Item::Entry(entry) => reader.entry(&entry)?,
                    Item::Gap(damage) => reader.gap(damage).inspect_err(|_| tally::DAMAGE_FOUND.add(1))?,
                };
                if !goes_on {
                    return Ok(());
                }
            }
            // A segment that grew and was sealed during the scan must not be left with its new entries unread.
            if self.shared.state.lock().sealed.get(number).is_none_or(|sealed| sealed.end != span.end) {
                break;
            }
            first = number + 1;
        }
        Ok(())
    }

    pub(super) fn span(&self, number: usize, target: Target) -> Result<Span, LogError> {
        let seek = |index: &Index| index.seek(|mark| target.follows(mark));
        let sealed = {
            let State { sealed, active, .. } = &*self.shared.state.lock();
            let Some(&sealed) = sealed.get(number) else {
                let (from, end) = (seek(&active.index), active.index.end);
                return Ok(Span { file: Arc::clone(&active.file), id: active.id, from, end });
            };
            sealed
        };
        let file = disk::File::open(&sealed.id.log_path(self.folder()))?;
        let from = seek(&self.index_of(number, &file)?);
        Ok(Span { file: Arc::new(file), id: sealed.id, from, end: sealed.end })
    }

    /// A copy of a segment's index. A sealed one's is read anew each time, which leaves caching it to the kernel.
    pub(super) fn index_of(&self, number: usize, file: &disk::File) -> Result<Index, LogError> {
        let sealed = {
            let state = self.shared.state.lock();
            let Some(&sealed) = state.sealed.get(number) else { return Ok(state.active.index.clone()) };
            sealed
        };
        let path = sealed.id.index_path(self.folder());
        if let Some(index) = Index::load(&path)? {
            return Ok(index);
        }
        let index = scan::rebuild_index(file, sealed.id, sealed.end)?;
        // Waiting for this lock would break the lock order. A later read can store the index just as well.
        if let Some(_upkeep) = self.shared.upkeep.try_lock()
            && let Err(error) = self.writing(|| index.store(&path))
        {
            tracing::warn!("cannot keep a rebuilt index: {error}");
        }
        Ok(index)
    }
}

/// A result that grows up to a size limit, which its first item may pass.
struct Found<T> {
    items: Vec<T>,
    room_bytes: usize,
    /// Until then, every item is taken.
    is_started: bool,
}

impl<T: Clone> Found<T> {
    fn new(max_bytes: usize) -> Self {
        Found { items: Vec::new(), room_bytes: max_bytes, is_started: false }
    }

    /// Returns whether there may be room for another.
    fn offer(&mut self, item: &T, bytes: usize, is_of_use: bool) -> bool {
        if bytes > self.room_bytes && self.is_started {
            return false;
        }
        self.items.push(item.clone());
        self.room_bytes = self.room_bytes.saturating_sub(bytes);
        self.is_started |= is_of_use;
        self.room_bytes > 0 || !self.is_started
    }

    /// What precedes damage is served, so that the next read starts at the damage and gets the error.
    fn stop_at(&self, damage: Damage) -> Result<bool, LogError> {
        if self.items.is_empty() { Err(damage.into()) } else { Ok(false) }
    }
}

struct ByIndex {
    indexes: Range<u64>,
    found: Found<Entry>,
}

impl Reader for ByIndex {
    fn entry(&mut self, entry: &Entry) -> Result<bool, LogError> {
        let has_room = entry.next_index() <= self.indexes.start || self.found.offer(entry, entry.size_bytes(), true);
        Ok(has_room && entry.next_index() < self.indexes.end)
    }

    fn gap(&mut self, damage: Damage) -> Result<bool, LogError> {
        if damage.indexes.end <= self.indexes.start { Ok(true) } else { self.found.stop_at(damage) }
    }
}

struct ByOffset {
    offsets: Range<Offset>,
    found: Found<Batch>,
}

impl ByOffset {
    fn new(offsets: Range<Offset>, max_bytes: usize) -> ByOffset {
        ByOffset { offsets, found: Found::new(max_bytes) }
    }
}

impl Reader for ByOffset {
    fn entry(&mut self, entry: &Entry) -> Result<bool, LogError> {
        let wanted = entry.batch.as_ref().filter(|batch| batch.next_offset() > self.offsets.start);
        let has_room = wanted.is_none_or(|batch| {
            let offsets_wanted = batch.next_offset() - self.offsets.start.max(batch.base_offset());
            self.found.offer(batch, batch.bytes().len(), offsets_wanted > batch.missing_records().into())
        });
        Ok(has_room && entry.next_offset() < self.offsets.end)
    }

    fn gap(&mut self, damage: Damage) -> Result<bool, LogError> {
        let is_harmless = damage.offsets.is_empty() || damage.offsets.end <= self.offsets.start;
        if is_harmless { Ok(true) } else { self.found.stop_at(damage) }
    }
}

struct ByTime {
    timestamp: i64,
    from: Offset,
    until: Offset,
    found: Option<(Offset, i64)>,
}

impl Reader for ByTime {
    fn entry(&mut self, entry: &Entry) -> Result<bool, LogError> {
        let may_hold = |batch: &&Batch| batch.max_timestamp() >= self.timestamp && batch.next_offset() > self.from;
        let Some(batch) = entry.batch.as_ref().filter(may_hold) else {
            return Ok(entry.next_offset() < self.until);
        };
        for record in batch.records() {
            let record = record.map_err(|cause| LogError::Batch { offset: entry.base_offset, cause })?;
            if record.timestamp >= self.timestamp && record.offset >= self.from {
                self.found = (record.offset < self.until).then_some((record.offset, record.timestamp));
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn gap(&mut self, damage: Damage) -> Result<bool, LogError> {
        let Range { start, end } = damage.offsets;
        if start.max(self.from) >= end.min(self.until) { Ok(true) } else { Err(damage.into()) }
    }
}
