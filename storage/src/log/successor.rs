//! Replaces a whole log with one that was built beside it, for a replica that retention or compaction has left behind.

use std::path::{Path, PathBuf};

use super::{Log, LogOptions, Slot, TailCache, recovery};
use crate::{LogError, disk};

pub(super) fn folder_beside(folder: &Path) -> PathBuf {
    folder.with_added_extension("incoming")
}

impl Log {
    /// An empty log beside this one, in place of any earlier successor. Opening this log again removes it.
    pub fn begin_successor(&self) -> Result<Log, LogError> {
        self.discard_successor()?;
        let options = LogOptions { segment_bytes: self.segment_bytes(), cache: TailCache::new(0) };
        Ok(Log::open(&folder_beside(self.folder()), options)?.0)
    }

    pub fn discard_successor(&self) -> Result<(), LogError> {
        disk::remove_folder(&folder_beside(self.folder()))
    }

    /// Takes the entries and the checkpoint of `successor` in place of its own, and keeps its other slots. A crash leaves
    /// all of the old log or all of the new.
    pub fn adopt(&self, successor: Log) -> Result<(), LogError> {
        successor.sync()?;
        let mut lineage = self.shared.rewriting.lock();
        *lineage += 1;
        let _appending = self.shared.appending.lock();
        let _upkeep = self.shared.upkeep.lock();
        let _syncing = self.shared.syncing.lock();
        let _reading = self.shared.reading.write();
        let _saving = self.shared.saving.lock();
        self.writing(|| {
            for slot in [Slot::Vote, Slot::Floor] {
                self.load(slot)?.map(|contents| successor.save(slot, &contents)).transpose()?;
            }
            self.shared.tail.clear();
            let swapped = disk::exchange(self.folder(), successor.folder());
            let (state, _) =
                swapped.and_then(|()| recovery::recover(self.folder())).inspect_err(|error| self.stop(error))?;
            *self.shared.state.lock() = state;
            Ok(())
        })
    }
}
