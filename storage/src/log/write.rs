//! Changes to the end of the log: appending, syncing, starting a segment, and cutting back.

use std::sync::Arc;

use super::frame::{self, MAX_ENTRY_BYTES, Site};
use super::index::Mark;
use super::read::Target;
use super::scan::Item;
use super::segment::{Active, Place, Sealed};
use super::{Entry, Log};
use crate::{LogError, Offset, disk};

impl Log {
    /// Adds all of `entries` in one write, or none. They are readable on return, and durable after [`Log::sync`].
    ///
    /// Indexes and offsets must continue the log's; a new log starts wherever its first entry says. Each stored batch
    /// gets its entry's base offset, and the term as its leader epoch.
    pub fn append(&self, entries: &[Entry]) -> Result<(), LogError> {
        let Some(first) = entries.first() else { return Ok(()) };
        let _appending = self.shared.appending.lock();
        self.writing(|| {
            let end = self.shared.state.lock().active.index.end;
            let is_new = end.place == Place::default();
            let start = if is_new { Place { index: first.index, offset: first.base_offset } } else { end.place };
            check_sequence(entries, start)?;
            if start != end.place {
                self.restart_at(start)?;
            } else if end.position >= self.segment_bytes() {
                self.roll()?;
            }
            // A copy of a compacted log is one too.
            if let Some(last) = entries.iter().rfind(|entry| entry.is_compacted()) {
                self.amend_ledger(|ledger| ledger.rewritten_below = last.next_index())?;
            }
            self.write_frames(entries)
        })
    }

    fn write_frames(&self, entries: &[Entry]) -> Result<(), LogError> {
        let (file, site, synced) = {
            let active = &self.shared.state.lock().active;
            let site = Site { salt: active.id.salt, position: active.index.end.position };
            (Arc::clone(&active.file), site, active.synced)
        };
        let frames = frame::encode(entries, site, synced.place.index);
        if let Err(error) = file.write_at(site.position, &frames) {
            // Whole frames of the refused write must not come back after a crash.
            let _syncing = self.shared.syncing.lock();
            if let Err(failure) = file.resize(site.position).and_then(|()| file.sync()) {
                self.stop(&failure);
            }
            return Err(error);
        }

        self.shared.tail.push(frame::stored(entries, frames));
        let index = &mut self.shared.state.lock().active.index;
        for entry in entries {
            index.extend_to(index.end.after(entry));
        }
        Ok(())
    }

    /// Makes durable all that was appended before the call. Appends go on meanwhile, and share the next sync.
    ///
    /// After a failure the log refuses all writes until it is reopened.
    pub fn sync(&self) -> Result<(), LogError> {
        let _syncing = self.shared.syncing.lock();
        self.sync_active()
    }

    /// The caller holds `syncing`.
    fn sync_active(&self) -> Result<(), LogError> {
        self.writing(|| {
            let (file, synced, end) = {
                let active = &self.shared.state.lock().active;
                (Arc::clone(&active.file), active.synced, active.index.end)
            };
            if synced != end {
                file.sync()?;
                self.shared.state.lock().active.synced = end;
            }
            Ok(())
        })
    }

    /// Syncs, and writes the active segment's index so that a restart need not read what it covers. The caller holds
    /// `upkeep`.
    pub(super) fn record_durable_point(&self) -> Result<(), LogError> {
        self.sync()?;
        let (id, index) = {
            let active = &self.shared.state.lock().active;
            if active.recorded == active.synced {
                return Ok(());
            }
            let mut index = active.index.clone();
            index.cut_to(active.synced);
            (active.id, index)
        };
        index.store(&id.index_path(self.folder()))?;
        self.shared.state.lock().active.recorded = index.end;
        Ok(())
    }

    /// Seals the active segment, unless it is empty. The caller holds `appending`.
    pub(super) fn roll(&self) -> Result<(), LogError> {
        let _upkeep = self.shared.upkeep.lock();
        let sealed = match &self.shared.state.lock().active {
            active if active.is_empty() => return Ok(()),
            active => Sealed { id: active.id, end: active.index.end },
        };
        self.record_durable_point()?;
        // A concurrent sync now finds nothing to do, so it cannot mistake one segment for the other.
        let next = Active::create(self.folder(), sealed.end.place)?;
        let mut state = self.shared.state.lock();
        state.sealed.push_back(sealed);
        state.active = next;
        Ok(())
    }

    /// Durably removes the entries from `index` on. A crash on the way may leave some of the first of them.
    pub fn truncate_from(&self, index: u64) -> Result<(), LogError> {
        let _appending = self.shared.appending.lock();
        let _upkeep = self.shared.upkeep.lock();
        let _syncing = self.shared.syncing.lock();
        let _reading = self.shared.reading.write();
        self.sync_active()?;
        let index = index.max(self.first_index());
        if index >= self.next_index() {
            return Ok(());
        }
        let number = self.shared.state.lock().number_of(Target::Index(index));
        let end = self.mark_before(number, index)?;
        self.cut(number, end).inspect_err(|error| self.stop(error))
    }

    fn mark_before(&self, number: usize, index: u64) -> Result<Mark, LogError> {
        let span = self.span(number, Target::Index(index))?;
        let mut scanner = span.scanner();
        while scanner.mark.place.index < index {
            match scanner.next_item()? {
                // The term and the offset at a point inside damage are unknown.
                Some(Item::Gap(damage)) if damage.indexes.end >= index => return Err(damage.into()),
                Some(_) => {}
                None => break,
            }
        }
        Ok(scanner.mark)
    }

    /// Makes segment `number` the active one, ending at `end`. The caller holds every lock.
    fn cut(&self, number: usize, end: Mark) -> Result<(), LogError> {
        let (id, later) = {
            let state = self.shared.state.lock();
            (state.id(number), (number + 1..=state.sealed.len()).map(|later| state.id(later)).collect::<Vec<_>>())
        };
        let file = disk::File::open_writable(&id.log_path(self.folder()))?;
        let mut index = self.index_of(number, &file)?;
        index.cut_to(end);

        self.shared.tail.clear();
        later.into_iter().rev().try_for_each(|later| later.remove(self.folder()))?;
        // The index shrinks first: it must never vouch for frames that are gone.
        index.store(&id.index_path(self.folder()))?;
        file.resize(end.position)?;
        file.sync()?;

        let mut state = self.shared.state.lock();
        state.sealed.truncate(number);
        state.active = Active::durable(id, file, index);
        Ok(())
    }

    /// Durably removes every entry, and continues from the given index and offset.
    ///
    /// A crash on the way leaves the last of the old entries, or a new log, so the caller must be able to ask again.
    pub fn reset(&self, next_index: u64, next_offset: Offset) -> Result<(), LogError> {
        let mut lineage = self.shared.rewriting.lock();
        *lineage += 1;
        let _appending = self.shared.appending.lock();
        self.writing(|| self.restart_at(Place { index: next_index, offset: next_offset }))
    }

    /// The caller holds `appending`.
    fn restart_at(&self, start: Place) -> Result<(), LogError> {
        assert!(start.offset >= Offset::ZERO, "a log cannot start at offset {}", start.offset);
        let _upkeep = self.shared.upkeep.lock();
        let _syncing = self.shared.syncing.lock();
        let _reading = self.shared.reading.write();
        let ids: Vec<_> = {
            let state = self.shared.state.lock();
            (0..=state.sealed.len()).map(|number| state.id(number)).collect()
        };
        self.shared.tail.clear();
        let removed = ids.into_iter().try_for_each(|id| id.remove(self.folder()));
        let active =
            removed.and_then(|()| Active::create(self.folder(), start)).inspect_err(|error| self.stop(error))?;
        let mut state = self.shared.state.lock();
        state.sealed.clear();
        state.active = active;
        Ok(())
    }
}

fn check_sequence(entries: &[Entry], mut next: Place) -> Result<(), LogError> {
    for entry in entries {
        let (index, offset) = (entry.index, entry.base_offset);
        if (Place { index, offset }) != next {
            return Err(LogError::OutOfOrder { index, offset, next_index: next.index, next_offset: next.offset });
        }
        if entry.size_bytes() > MAX_ENTRY_BYTES {
            return Err(LogError::EntryTooLarge { index, bytes: entry.size_bytes() });
        }
        next = entry.end();
    }
    Ok(())
}
