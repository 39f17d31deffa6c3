//! A stopped replica's folder, read without changing it. Everything here blocks.

use std::ops::ControlFlow;
use std::path::Path;

use fatwood_storage::{Entry, LogError, Place, Slot, StoppedLog};
use openraft::{EntryPayload, LogIdOptionExt};

use super::{DecodeError, StartError, StateMachine, format};

pub struct StoppedReplica {
    pub log: StoppedLog,
    /// Where the entries that its checkpoint covers end, if it has a sound one.
    pub checkpoint: Option<Place>,
    pub has_voted: bool,
    /// The slots that cannot be read.
    pub spoilt: Vec<(Slot, StartError)>,
}

impl StoppedReplica {
    pub fn open(folder: &Path) -> Result<StoppedReplica, LogError> {
        let (log, mut spoilt) = (StoppedLog::open(folder)?, Vec::new());
        let checkpoint = read(folder, Slot::Checkpoint, format::decode_checkpoint, &mut spoilt)
            .map(|it| Place { index: it.meta.last_log_id.next_index(), offset: it.snapshot.next_offset });
        let has_voted = read(folder, Slot::Vote, format::decode_vote, &mut spoilt).is_some();
        read(folder, Slot::Floor, format::decode_floor, &mut spoilt);
        read(folder, Slot::Compaction, |_| Ok(()), &mut spoilt);
        Ok(StoppedReplica { log, checkpoint, has_voted, spoilt })
    }

    /// Gives `machine` the checkpoint and the entries after it, committed or not, as far as they can be read.
    pub fn replay(&self, machine: &mut dyn StateMachine) -> Result<(), StartError> {
        if let Some(saved) = read(self.log.folder(), Slot::Checkpoint, format::decode_checkpoint, &mut Vec::new()) {
            machine.restore(&saved.snapshot.state)?;
        }
        let mut outcome = Ok(());
        self.log.replay(self.checkpoint.unwrap_or_default().index, |entry| {
            outcome = apply(entry, machine);
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(outcome?)
    }
}

fn apply(entry: Entry, machine: &mut dyn StateMachine) -> Result<(), DecodeError> {
    match format::decode_entry(entry)?.payload {
        EntryPayload::Normal(proposal) => machine.apply(&proposal),
        _ => Ok(()),
    }
}

fn read<T>(
    folder: &Path,
    slot: Slot,
    decode: fn(&[u8]) -> Result<T, DecodeError>,
    spoilt: &mut Vec<(Slot, StartError)>,
) -> Option<T> {
    let read = || -> Result<_, StartError> { Ok(slot.load(folder)?.as_deref().map(decode).transpose()?) };
    read().map_err(|error| spoilt.push((slot, error))).ok()?
}
