//! Removes the records that a later one with the same key supersedes, from sealed segments.
//!
//! A round first *surveys* the part that no round has seen, for the newest offset of each key. Then it *rewrites* the
//! segments up to there, oldest first. It goes in short steps, and can be given up after any of them.

mod draft;
mod keys;
mod plan;

use std::time::{Duration, Instant};

use self::draft::Draft;
use self::keys::Keys;
pub use self::plan::CompactionRules;
use super::segment::Sealed;
use crate::batch::{Batch, Record};
use crate::{Entry, Keep, Log, LogError, Offset, tally};

const STEP_BYTES: usize = 1 << 20;
/// A step's batches may decompress to far more than their size.
const STEP_TIME: Duration = Duration::from_millis(200);
/// One step removes all that a new segment replaces.
const JOINED_SEGMENTS_MAX: usize = 128;

/// One round. A log has at most one at a time.
pub struct Compaction {
    log: Log,
    lineage: u64,
    joins_segments: bool,
    segments: Vec<Sealed>,
    /// The next entry to read.
    next: u64,
    sieve: Sieve,
    phase: Phase,
}

enum Phase {
    Survey,
    /// The draft is to replace the segments from number `first` on. `current` is the one being read.
    Rewrite {
        first: usize,
        current: usize,
        draft: Option<Box<Draft>>,
    },
}

/// Decides which records stay.
struct Sieve {
    keys: Keys,
    /// `keys` has every record from the end of the clean part up to here.
    surveyed: Offset,
    expired_below: Offset,
    first_tombstone: Option<Offset>,
    is_aborted: Box<dyn Fn(&Batch) -> bool + Send>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Continue { written_bytes: usize },
    Done,
}

impl Log {
    /// `None` unless a round is due. It changes nothing that `keep` names, and removes nothing on its account.
    pub fn begin_compaction(
        &self,
        rules: &CompactionRules,
        keep: Keep,
        now_ms: i64,
    ) -> Result<Option<Compaction>, LogError> {
        let lineage = self.shared.rewriting.lock();
        let Some(segments) = self.writing(|| self.due_segments(rules, keep, now_ms))? else { return Ok(None) };
        let clean_below = self.clean_below();
        let first_dirty = segments.iter().find(|sealed| sealed.end.place.offset > clean_below);
        let sieve = Sieve {
            keys: Keys::new(rules.keys_max),
            surveyed: clean_below,
            expired_below: rules.tombstones_expired_below.min(clean_below),
            first_tombstone: None,
            is_aborted: Box::new(|_| false),
        };
        Ok(Some(Compaction {
            log: self.clone(),
            lineage: *lineage,
            joins_segments: rules.joins_segments,
            next: first_dirty.map_or(u64::MAX, |sealed| sealed.id.start.index),
            segments,
            sieve,
            phase: Phase::Survey,
        }))
    }
}

impl Compaction {
    /// Also removes the batches of aborted transactions, which supersede nothing. Call it before the first step.
    pub fn without(mut self, is_aborted: impl Fn(&Batch) -> bool + Send + 'static) -> Compaction {
        self.sieve.is_aborted = Box::new(is_aborted);
        self
    }

    /// After an error the round is over, and has left nothing behind.
    pub fn step(&mut self) -> Result<Step, LogError> {
        let log = self.log.clone();
        let lineage = log.shared.rewriting.lock();
        let step = match self.phase {
            _ if *lineage != self.lineage => Ok(Step::Done),
            Phase::Survey => self.survey(),
            Phase::Rewrite { .. } => self.rewrite(),
        };
        if !matches!(step, Ok(Step::Continue { .. })) {
            self.give_up();
        }
        step
    }

    /// Removes the segment that was being written. Those that were swapped in stay.
    pub fn give_up(&mut self) {
        if let Phase::Rewrite { draft, .. } = &mut self.phase
            && let Some(draft) = draft.take()
        {
            draft.discard();
        }
    }

    fn survey(&mut self) -> Result<Step, LogError> {
        let entries = self.log.entries(self.next..self.end_index(), STEP_BYTES)?;
        let mut has_ended = entries.is_empty();
        for entry in in_time(entries) {
            self.next = entry.next_index();
            if !self.sieve.survey(&entry)? {
                has_ended = true;
                break;
            }
        }
        if has_ended {
            self.segments.retain(|sealed| sealed.id.start.offset < self.sieve.surveyed);
            self.phase = Phase::Rewrite { first: 0, current: 0, draft: None };
        }
        Ok(Step::Continue { written_bytes: 0 })
    }

    fn rewrite(&mut self) -> Result<Step, LogError> {
        let (first_index, end_index) = (self.log.first_index(), self.end_index());
        let Phase::Rewrite { first, current, draft: slot } = &mut self.phase else { unreachable!("in that phase") };
        // Retention goes on between steps.
        while self.segments.get(*first).is_some_and(|sealed| sealed.id.start.index < first_index) {
            slot.take().into_iter().for_each(|draft| draft.discard());
            *first += 1;
        }
        let draft = match (&mut *slot, self.segments.get(*first)) {
            (Some(draft), _) => draft,
            (None, None) => return self.finish(),
            (empty, Some(source)) => {
                (*current, self.next) = (*first, source.id.start.index);
                empty.insert(Box::new(Draft::begin(&self.log, source.id)?))
            }
        };

        let source_end = self.segments[*current].end.place.index;
        for entry in in_time(self.log.entries(self.next..source_end, STEP_BYTES)?) {
            self.next = entry.next_index();
            let kept = self.sieve.sift(&entry)?;
            let count = |batch: &Option<Batch>| batch.as_ref().map_or(0, |batch| u64::from(batch.record_count()));
            draft.removed_records += count(&entry.batch) - count(&kept);
            match kept {
                Some(batch) => draft.keep(Entry { batch: Some(batch), ..entry }),
                None => draft.leave_out(&entry),
            }
        }
        let written_bytes = draft.write()?;
        if self.next == source_end {
            *current += 1;
            let is_full = draft.size_bytes() >= self.log.segment_bytes() || *current - *first == JOINED_SEGMENTS_MAX;
            if source_end == end_index || !self.joins_segments || is_full {
                draft.swap(&self.log, &self.segments[*first..*current], end_index)?;
                (*first, *slot) = (*current, None);
            }
        }
        Ok(Step::Continue { written_bytes })
    }

    fn finish(&self) -> Result<Step, LogError> {
        let Sieve { surveyed, first_tombstone, .. } = self.sieve;
        // A round that was kept from the end of the clean part does not know what lies there.
        let unseen = self.segments.last().map(|last| last.end.place.offset).filter(|&end| end < surveyed);
        self.log.amend_ledger(|ledger| {
            (ledger.clean_below, ledger.first_tombstone, ledger.swap) = (surveyed, first_tombstone.or(unseen), None);
        })?;
        tally::COMPACTIONS.add(1);
        Ok(Step::Done)
    }

    fn end_index(&self) -> u64 {
        self.segments.last().map_or(0, |last| last.end.place.index)
    }
}

impl Sieve {
    /// False once there is no room for more keys.
    fn survey(&mut self, entry: &Entry) -> Result<bool, LogError> {
        let Some(batch) = entry.batch.as_ref().filter(|_| entry.next_offset() > self.surveyed) else { return Ok(true) };
        let counts = !batch.is_control() && !(self.is_aborted)(batch);
        for record in counts.then(|| batch.records()).into_iter().flatten() {
            let record = record.map_err(|cause| LogError::Batch { offset: entry.base_offset, cause })?;
            if record.offset >= self.surveyed && record.key.is_some_and(|key| !self.keys.note(&key, record.offset)) {
                self.surveyed = record.offset;
                return Ok(false);
            }
        }
        self.surveyed = entry.next_offset();
        Ok(true)
    }

    /// What stays of the entry's batch.
    fn sift(&mut self, entry: &Entry) -> Result<Option<Batch>, LogError> {
        let offset = entry.base_offset;
        match &entry.batch {
            // A consumer that has read an aborted batch needs its marker, as one that has read a key needs its tombstone.
            Some(marker) if marker.is_control() => Ok(self.keeps_tombstone(offset).then(|| marker.clone())),
            Some(batch) if !(self.is_aborted)(batch) => {
                batch.thinned(|record| self.keeps(record)).map_err(|cause| LogError::Batch { offset, cause })
            }
            _ => Ok(None),
        }
    }

    /// A record without a key is from before its topic was compacted, and nothing supersedes it.
    fn keeps(&mut self, record: &Record) -> bool {
        let Some(key) = &record.key else { return true };
        !self.keys.supersedes(key, record.offset) && (record.value.is_some() || self.keeps_tombstone(record.offset))
    }

    fn keeps_tombstone(&mut self, offset: Offset) -> bool {
        if (self.expired_below..self.surveyed).contains(&offset) {
            self.first_tombstone.get_or_insert(offset);
        }
        offset >= self.expired_below
    }
}

/// The first entry, and as many more as a step has time for.
fn in_time(entries: Vec<Entry>) -> impl Iterator<Item = Entry> {
    let began = Instant::now();
    (0..).zip(entries).take_while(move |&(nth, _)| nth == 0 || began.elapsed() < STEP_TIME).map(|(_, entry)| entry)
}
