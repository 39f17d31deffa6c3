//! Small files beside the segments, each replaced atomically.

use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::Log;
use crate::format::{self, Kind};
use crate::{LogError, disk, tally};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// Raft's vote.
    Vote,
    /// The state that the entries up to some index have built.
    Checkpoint,
    /// The entry that a replica which was filled anew must hold before it votes.
    Floor,
    /// How far compaction has come. The log writes this one itself.
    Compaction,
}

impl Slot {
    pub fn path(self, folder: &Path) -> PathBuf {
        folder.join(match self {
            Slot::Vote => "vote",
            Slot::Checkpoint => "checkpoint",
            Slot::Floor => "floor",
            Slot::Compaction => "compaction",
        })
    }

    pub(super) fn store(self, folder: &Path, bytes: &[u8]) -> Result<(), LogError> {
        let mut contents = Kind::Slot.preamble();
        format::put_block(&mut contents, bytes);
        disk::replace(&self.path(folder), &contents).map(drop)
    }

    /// The slot of the log in `folder`, which need not be open.
    pub fn load(self, folder: &Path) -> Result<Option<Bytes>, LogError> {
        let path = self.path(folder);
        let Some(contents) = disk::read(&path, usize::MAX)?.map(Bytes::from) else { return Ok(None) };
        let payload = format::open_block(Kind::Slot.strip_preamble(&path, &contents)?);
        payload.map(|payload| Some(contents.slice_ref(payload))).ok_or(LogError::DamagedFile { path })
    }
}

impl Log {
    /// Durably replaces a slot's contents.
    ///
    /// A checkpoint first syncs the log and records that it did. So it is never ahead of the durable entries, and a
    /// restart reads only the frames that follow it.
    pub fn save(&self, slot: Slot, bytes: &[u8]) -> Result<(), LogError> {
        self.writing(|| {
            if slot == Slot::Checkpoint {
                let _upkeep = self.shared.upkeep.lock();
                self.record_durable_point()?;
            }
            let _saving = self.shared.saving.lock();
            slot.store(self.folder(), bytes)
        })
    }

    /// `None` if the slot was never saved. A damaged one is an error: forgetting a vote could elect two leaders.
    pub fn load(&self, slot: Slot) -> Result<Option<Bytes>, LogError> {
        slot.load(self.folder()).inspect_err(|error| {
            if matches!(error, LogError::DamagedFile { .. }) {
                tally::DAMAGE_FOUND.add(1);
            }
        })
    }
}
