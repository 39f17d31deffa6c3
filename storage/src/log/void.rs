//! A *void* is one entry that stands for a run of entries of which compaction has kept nothing.
//!
//! It spans their indexes, and with an empty batch their offsets. So both still run on without a gap, and a log takes
//! room for what it keeps, not for what it once held. A run is within one term, so leader epochs stay exact.

use super::{Entry, Place};
use crate::batch::Batch;

/// Begins a void's note. How many entries it stands for follows.
const TAG: &[u8; 8] = b"\xffFATVOID";

#[derive(Clone, Copy)]
pub(super) struct Void {
    start: Place,
    end: Place,
    term: u64,
    /// Of the records that it replaces, so that retention sees the same age.
    max_timestamp: i64,
}

impl Void {
    pub fn of(entry: &Entry) -> Void {
        let max_timestamp = entry.batch.as_ref().map_or(-1, Batch::max_timestamp);
        Void { start: entry.start(), end: entry.end(), term: entry.term, max_timestamp }
    }

    /// One for both, if there can be.
    pub fn followed_by(self, next: Void) -> Option<Void> {
        let fits = self.term == next.term && next.end.offset - self.start.offset <= Batch::OFFSETS_MAX;
        fits.then_some(Void { end: next.end, max_timestamp: self.max_timestamp.max(next.max_timestamp), ..self })
    }
}

impl From<Void> for Entry {
    fn from(Void { start, end, term, max_timestamp }: Void) -> Entry {
        let (offsets, epoch) = (end.offset - start.offset, term.try_into().unwrap_or(i32::MAX));
        let batch = (offsets > 0).then(|| Batch::empty(start.offset, offsets, epoch, max_timestamp));
        let note = [*TAG, (end.index - start.index).to_le_bytes()].concat().into();
        Entry { index: start.index, term, base_offset: start.offset, note, batch }
    }
}

impl Entry {
    pub fn next_index(&self) -> u64 {
        self.index.saturating_add(self.voided().unwrap_or(1))
    }

    pub fn start(&self) -> Place {
        Place { index: self.index, offset: self.base_offset }
    }

    pub fn end(&self) -> Place {
        Place { index: self.next_index(), offset: self.next_offset() }
    }

    /// Whether it is no longer as it was appended.
    pub fn is_compacted(&self) -> bool {
        self.voided().is_some() || self.batch.as_ref().is_some_and(|batch| batch.missing_records() > 0)
    }

    /// This entry if it starts at `place`, or the rest of a void that spans it. A copy that is made in several reads
    /// needs this: between them, the place that it has reached may have become part of a void.
    pub fn onward_from(&self, place: Place) -> Option<Entry> {
        if self.start() == place {
            return Some(self.clone());
        }
        let spans = (self.index + 1..self.next_index()).contains(&place.index)
            && (self.base_offset..=self.next_offset()).contains(&place.offset);
        spans.then(|| Void { start: place, ..Void::of(self) }.into())
    }

    fn voided(&self) -> Option<u64> {
        Some(u64::from_le_bytes(self.note.strip_prefix(TAG)?.try_into().ok()?).max(1))
    }
}
