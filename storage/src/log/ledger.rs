//! What a log remembers of its compaction, in a slot.

use std::path::Path;

use bytes::{Buf, BufMut};

use super::segment::{Place, SegmentId};
use super::{Log, Slot};
use crate::{LogError, Offset, disk, tally};

const LEDGER_BYTES: usize = 7 * 8;
const NO_TOMBSTONE: i64 = -1;

#[derive(Clone, Copy, Default)]
pub(super) struct Ledger {
    /// See [`Log::rewritten_below`].
    pub rewritten_below: u64,
    /// Below this, no key has two records.
    pub clean_below: Offset,
    /// No tombstone in the clean part comes before this.
    pub first_tombstone: Option<Offset>,
    /// A compacted segment, and the index at which it ends. Once it has its name, it replaces all others in that range.
    pub swap: Option<(SegmentId, u64)>,
}

impl Ledger {
    /// `None` if it is damaged.
    pub fn load(folder: &Path) -> Result<Option<Ledger>, LogError> {
        match Slot::Compaction.load(folder) {
            Ok(None) => Ok(Some(Ledger::default())),
            Ok(Some(bytes)) => Ok((bytes.len() >= LEDGER_BYTES).then(|| Ledger::decode(&bytes))),
            Err(LogError::DamagedFile { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Stands in for a damaged one, of a log that reaches `end`. It costs a round of compaction, and no records.
    pub fn in_doubt(folder: &Path, end: Place) -> Result<Ledger, LogError> {
        tally::DAMAGE_FOUND.add(1);
        tracing::warn!(file = %Slot::Compaction.path(folder).display(), "a damaged file makes compaction start over");
        let ledger = Ledger { rewritten_below: end.index, ..Ledger::default() };
        disk::had_room(Slot::Compaction.store(folder, &ledger.encode())).map(|_| ledger)
    }

    /// Takes out of `ids` those that a crash has left beside the segment that replaces them.
    pub fn take_replaced(&self, ids: &mut Vec<SegmentId>) -> Vec<SegmentId> {
        let Some((new, end)) = self.swap.filter(|(new, _)| ids.contains(new)) else { return Vec::new() };
        ids.extract_if(.., |id| *id != new && (new.start.index..end).contains(&id.start.index)).collect()
    }

    fn encode(&self) -> Vec<u8> {
        let (new, end) = self.swap.unwrap_or((SegmentId { start: Place::default(), salt: 0 }, 0));
        let mut out = Vec::with_capacity(LEDGER_BYTES);
        out.put_u64_le(self.rewritten_below);
        out.put_i64_le(self.clean_below.0);
        out.put_i64_le(self.first_tombstone.map_or(NO_TOMBSTONE, |offset| offset.0));
        out.put_u64_le(new.start.index);
        out.put_i64_le(new.start.offset.0);
        out.put_u64_le(new.salt.into());
        out.put_u64_le(end);
        out
    }

    fn decode(mut bytes: &[u8]) -> Ledger {
        let (rewritten_below, clean_below) = (bytes.get_u64_le(), Offset(bytes.get_i64_le()));
        let first_tombstone = Some(bytes.get_i64_le()).filter(|&offset| offset != NO_TOMBSTONE).map(Offset);
        let start = Place { index: bytes.get_u64_le(), offset: Offset(bytes.get_i64_le()) };
        let (new, end) = (SegmentId { start, salt: bytes.get_u64_le() as u32 }, bytes.get_u64_le());
        Ledger { rewritten_below, clean_below, first_tombstone, swap: (end > 0).then_some((new, end)) }
    }
}

impl Log {
    /// Entries from this index on are as they were appended, and no record has been removed on account of theirs. It
    /// rises before any read can see the change.
    pub fn rewritten_below(&self) -> u64 {
        self.shared.state.lock().ledger.rewritten_below
    }

    /// Below this offset, no key has two records.
    pub fn clean_below(&self) -> Offset {
        let state = self.shared.state.lock();
        state.ledger.clean_below.max(state.start().offset)
    }

    /// Whether any may lie below [`Log::clean_below`].
    pub fn has_clean_tombstones(&self) -> bool {
        self.shared.state.lock().ledger.first_tombstone.is_some()
    }

    pub(super) fn amend_ledger(&self, amend: impl FnOnce(&mut Ledger)) -> Result<(), LogError> {
        let _saving = self.shared.saving.lock();
        let mut ledger = self.shared.state.lock().ledger;
        amend(&mut ledger);
        self.writing(|| Slot::Compaction.store(self.folder(), &ledger.encode()))?;
        self.shared.state.lock().ledger = ledger;
        Ok(())
    }
}
