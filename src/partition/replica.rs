//! Joins a partition's state to its Raft group: entries are encoded on the way in, and applied on the way out.

use std::sync::Arc;

use fatwood_storage::Offset;
use parking_lot::RwLock;
use tokio::sync::watch;

use super::sequencer::Sequenced;
use super::state::{Checkpoint, Command, State};
use crate::cluster::{DecodeError, Proposal, StateMachine};

#[derive(Default)]
pub(super) struct Replica {
    pub committed: Arc<RwLock<State>>,
    /// The only sender, so watchers see the channel close when the group stops.
    pub end: watch::Sender<Offset>,
    /// Told when a watermark may have moved.
    pub progress: watch::Sender<()>,
}

impl Replica {
    fn publish_end(&self) {
        let end = self.committed.read().end;
        self.end.send_if_modified(|published| std::mem::replace(published, end) != end);
    }
}

impl StateMachine for Replica {
    fn apply(&mut self, proposal: &Proposal) -> Result<(), DecodeError> {
        let command = decode_command(proposal)?;
        self.committed.write().apply(&command, proposal.batch());
        if matches!(command, Command::Advanced { .. } | Command::RunnerStarted { .. }) {
            self.progress.send_replace(());
        }
        self.publish_end();
        Ok(())
    }

    fn checkpoint(&self) -> Vec<u8> {
        postcard::to_stdvec(&Checkpoint::from(&*self.committed.read())).expect("a state always serialises")
    }

    fn restore(&mut self, checkpoint: &[u8]) -> Result<(), DecodeError> {
        *self.committed.write() = decode_state(checkpoint)?;
        self.publish_end();
        Ok(())
    }
}

pub(super) fn decode_command(proposal: &Proposal) -> Result<Command, DecodeError> {
    postcard::from_bytes(&proposal.command).map_err(|error| DecodeError::new("a partition's entry", error))
}

pub(super) fn decode_state(checkpoint: &[u8]) -> Result<State, DecodeError> {
    let decoded = postcard::from_bytes::<Checkpoint>(checkpoint);
    decoded.map(State::from).map_err(|error| DecodeError::new("a partition's checkpoint", error))
}

impl From<Sequenced> for Proposal {
    fn from(entry: Sequenced) -> Proposal {
        let command = postcard::to_stdvec(&entry.command).expect("a command always serialises");
        Proposal { command: command.into(), records: entry.records }
    }
}
