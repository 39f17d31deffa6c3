//! Feeds committed entries to a group's state machine, and keeps track of how far it has come.

use std::io;
use std::sync::Arc;

use fatwood_storage::Offset;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{EntryOf, SnapshotMetaOf, StoredMembershipOf};
use openraft::{EntryPayload, LogIdOptionExt, StoredMembership};

use super::checkpoint::{self, Backlog, Saver};
use super::format::{Checkpoint, Contents};
use super::log_store::LogStore;
use super::{DecodeError, LogId, Proposal, Types};

/// What a group replicates. Its methods run on async threads, so they must be quick and do no I/O.
///
/// A command was checked before it was proposed, and is never refused. One that cannot even be decoded stops the
/// group, since to skip it would leave this replica unlike the others.
pub trait StateMachine: Send + Sync + 'static {
    fn apply(&mut self, proposal: &Proposal) -> Result<(), DecodeError>;

    /// The whole state, in a form that [`StateMachine::restore`] of this and every later release can read.
    fn checkpoint(&self) -> Vec<u8>;

    fn restore(&mut self, checkpoint: &[u8]) -> Result<(), DecodeError>;
}

pub(super) struct Applier {
    machine: Box<dyn StateMachine>,
    applied: SnapshotMetaOf<Types>,
    next_offset: Offset,
    store: LogStore,
    backlog: Backlog,
    /// The last entry that the checkpoint on disk covers.
    saved: Arc<tokio::sync::Mutex<Option<LogId>>>,
}

impl Applier {
    pub fn new(
        store: LogStore,
        machine: Box<dyn StateMachine>,
        checkpoint: Option<Checkpoint>,
    ) -> Result<Applier, DecodeError> {
        let saved = Arc::new(store.purged().into());
        let (applied, next_offset, backlog) = Default::default();
        let mut applier = Applier { machine, applied, next_offset, store, backlog, saved };
        if let Some(checkpoint) = &checkpoint {
            applier.restore(checkpoint)?;
        }
        Ok(applier)
    }

    pub fn backlog(&self) -> Backlog {
        self.backlog.clone()
    }

    fn restore(&mut self, checkpoint: &Checkpoint) -> Result<(), DecodeError> {
        self.machine.restore(&checkpoint.snapshot.state)?;
        self.applied = checkpoint.meta.clone();
        self.next_offset = checkpoint.snapshot.next_offset;
        Ok(())
    }

    fn apply_entry(&mut self, entry: EntryOf<Types>) -> Result<(), DecodeError> {
        let mut bytes = 0;
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(membership) => {
                self.applied.last_membership = StoredMembership::new(Some(entry.log_id), membership);
            }
            EntryPayload::Normal(proposal) => {
                self.machine.apply(&proposal)?;
                bytes = proposal.size_bytes();
                if let Some((base_offset, batch)) = proposal.records {
                    self.next_offset = base_offset + i64::from(batch.record_count());
                }
            }
        }
        self.applied.last_log_id = Some(entry.log_id);
        self.backlog.add(entry.log_id, self.next_offset, bytes);
        Ok(())
    }

    fn saver(&self, checkpoint: Checkpoint) -> Saver {
        Saver { checkpoint, disk: self.store.disk().clone(), saved: self.saved.clone() }
    }
}

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = Contents;
    type SnapshotBuilder = Saver;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.apply_entry(entry)?;
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        self.store.release_below(self.applied.last_log_id.next_index());
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Saver {
        self.backlog.clear();
        let (next_offset, state) = (self.next_offset, self.machine.checkpoint().into());
        let snapshot = Contents { next_offset, state, successor: None };
        self.saver(Checkpoint { meta: self.applied.clone(), snapshot })
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, snapshot: Contents) -> io::Result<()> {
        let checkpoint = Checkpoint { meta: meta.clone(), snapshot };
        let saver = self.saver(checkpoint);
        // The records first, so that no reader is told of an offset that the log does not hold yet.
        saver.install().await?;
        Ok(self.restore(&saver.checkpoint)?)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Checkpoint>> {
        if self.saved.lock().await.is_none() {
            return Ok(None);
        }
        checkpoint::load(self.store.disk()).await
    }
}
