//! Removes whole segments from the start of the log, by age and by size.

use std::time::Duration;

use super::Log;
use super::index::Mark;
use super::segment::{Place, Sealed, SegmentId};
use crate::{LogError, Offset, disk, tally};

/// A segment goes when either limit says so. The default keeps everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// Records are kept for at least this long.
    pub age: Option<Duration>,
    /// At least this much is kept.
    pub bytes: Option<u64>,
}

/// What must stay, whatever the retention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keep {
    pub from_index: u64,
    pub from_offset: Offset,
}

impl Keep {
    pub(super) fn releases_all_before(self, place: Place) -> bool {
        place.index <= self.from_index && place.offset <= self.from_offset
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Removed {
    pub segments: usize,
    pub bytes: u64,
}

struct Policy {
    /// Timestamps below this have expired.
    cutoff_ms: Option<i64>,
    bytes: Option<u64>,
    keep: Keep,
}

pub(super) fn cutoff_ms(now_ms: i64, age: Duration) -> i64 {
    now_ms.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX))
}

impl Log {
    /// Removes the oldest segments for as long as `retention` has given them up and `keep` allows it.
    ///
    /// The active segment is sealed once its first records have expired or it is over the size limit by itself, so a
    /// slow log is trimmed too.
    pub fn enforce(&self, retention: Retention, keep: Keep, now_ms: i64) -> Result<Removed, LogError> {
        let policy =
            Policy { cutoff_ms: retention.age.map(|age| cutoff_ms(now_ms, age)), bytes: retention.bytes, keep };
        let mut removed = Removed::default();
        self.writing(|| {
            // Removing comes first, because sealing needs space that a full disk does not have.
            self.remove_oldest(&policy, &mut removed)?;
            if self.active_is_due(&policy)? && self.roll_if_room()? {
                self.remove_oldest(&policy, &mut removed)?;
            }
            Ok(removed)
        })
    }

    /// Whether the active segment has held records for `age`. Old timestamps do not age one that was just made.
    pub fn active_is_older_than(&self, age: Duration, now_ms: i64) -> bool {
        let active = &self.shared.state.lock().active;
        active.index.first_records().is_some_and(|first| {
            let written_ms = if first.max_timestamp > now_ms { 0 } else { first.max_timestamp };
            written_ms.max(active.created_ms) < cutoff_ms(now_ms, age)
        })
    }

    /// Seals the active segment, unless it is empty or the disk is full.
    pub fn seal(&self) -> Result<(), LogError> {
        self.writing(|| self.roll_if_room().map(drop))
    }

    fn roll_if_room(&self) -> Result<bool, LogError> {
        let _appending = self.shared.appending.lock();
        disk::had_room(self.roll())
    }

    fn remove_oldest(&self, policy: &Policy, removed: &mut Removed) -> Result<(), LogError> {
        let mut size_bytes = self.size_bytes();
        loop {
            let _rewriting = self.shared.rewriting.lock();
            // Taken anew for each segment, so that an append that must start a new one waits only briefly.
            let _upkeep = self.shared.upkeep.lock();
            let Some(oldest) = self.shared.state.lock().sealed.front().copied() else { return Ok(()) };
            size_bytes = size_bytes.saturating_sub(oldest.end.position);
            let is_surplus = policy.bytes.is_some_and(|bytes| size_bytes >= bytes);
            if !policy.keep.releases_all_before(oldest.end.place)
                || !(is_surplus || self.has_expired(oldest.id, oldest.end, policy)?)
            {
                return Ok(());
            }
            self.remove(oldest)?;
            tally::SEGMENTS_DELETED.add(1);
            removed.segments += 1;
            removed.bytes += oldest.end.position;
        }
    }

    /// Readers are held up only while the list changes, not while the files go.
    fn remove(&self, oldest: Sealed) -> Result<(), LogError> {
        let reading = self.shared.reading.write();
        self.shared.state.lock().sealed.pop_front();
        drop(reading);
        oldest.id.remove(self.folder()).inspect_err(|_| {
            // Removing later segments around this one would look like damage after a restart.
            let _reading = self.shared.reading.write();
            self.shared.state.lock().sealed.push_front(oldest);
        })
    }

    fn active_is_due(&self, policy: &Policy) -> Result<bool, LogError> {
        let _upkeep = self.shared.upkeep.lock();
        let (id, first, end) = {
            let active = &self.shared.state.lock().active;
            (active.id, active.index.first_records(), active.index.end)
        };
        // Sealing what must stay anyway would only make many small segments.
        let may_go = |mark: Mark| mark.place != id.start && policy.keep.releases_all_before(mark.place);
        if policy.bytes.is_some_and(|bytes| end.position > bytes) && may_go(first.unwrap_or(end)) {
            return Ok(true);
        }
        first.filter(|&first| may_go(first)).map_or(Ok(false), |first| self.has_expired(id, first, policy))
    }

    fn has_expired(&self, id: SegmentId, mark: Mark, policy: &Policy) -> Result<bool, LogError> {
        policy.cutoff_ms.map_or(Ok(false), |cutoff_ms| self.precedes(id, mark, cutoff_ms))
    }

    /// Whether all records before `mark` are older than the cutoff. The time of the file's last write stands in for a
    /// timestamp that is missing or in the future, which could otherwise hold the log forever.
    pub(super) fn precedes(&self, id: SegmentId, mark: Mark, cutoff_ms: i64) -> Result<bool, LogError> {
        let has_no_records = mark.place.offset == id.start.offset;
        Ok(has_no_records
            || (0..cutoff_ms).contains(&mark.max_timestamp)
            || disk::modified_ms(&id.log_path(self.folder()))? < cutoff_ms)
    }
}
