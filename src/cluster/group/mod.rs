//! A Raft group: a replicated log, and a state machine that applies it. openraft's types stay inside this module.
//!
//! The metadata and every partition each run one. Commands are opaque bytes and the state machine is a trait object,
//! so openraft is compiled once for both. A group has no timers: the steward tells it when to stand for election.

mod applier;
mod checkpoint;
mod compaction;
mod copy;
mod disk;
mod election;
mod error;
mod excerpt;
mod format;
mod holds;
mod log_store;
mod network;
mod office;
mod proposal;
mod refill;
mod registry;
mod seize;
mod standing;
mod stopped;
#[cfg(test)]
mod tests;
mod throttle;
mod types;
mod wire;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use fatwood_storage::{Keep, Log, LogError, Offset, Retention};
use openraft::async_runtime::WatchReceiver;
use openraft::{LogIdOptionExt, Raft, RaftMetrics};
use parking_lot::Mutex;
use tokio::sync::watch;

use self::applier::Applier;
pub use self::applier::StateMachine;
use self::checkpoint::Backlog;
pub use self::disk::unblock;
pub use self::error::{GroupError, StartError};
pub use self::excerpt::{Baseline, Excerpt, ExcerptError, Point};
pub use self::format::DecodeError;
pub use self::holds::Hold;
use self::log_store::LogStore;
use self::office::Office;
pub use self::proposal::{Commit, Proposal};
pub use self::refill::prepare_refill;
pub use self::registry::{Groups, Opening, Tally};
pub use self::seize::Remains;
pub(super) use self::standing::{Members, Role, Standing};
pub use self::stopped::StoppedReplica;
use self::types::{Ballot, LogId, Types};
use super::{GroupId, NodeId, Term, now_ms};

#[derive(Clone)]
pub struct Group {
    id: GroupId,
    raft: Raft<Types, Applier>,
    store: LogStore,
    backlog: Backlog,
    floor: Option<LogId>,
    /// Members that have lost entries which they acknowledged.
    reverted: Arc<Mutex<BTreeSet<NodeId>>>,
    office: watch::Sender<Office>,
    pledge: Arc<Mutex<Option<election::Pledge>>>,
    copies: Arc<copy::Copies>,
    /// Held through a round of retention.
    retaining: Arc<tokio::sync::Mutex<()>>,
    groups: Groups,
}

impl Group {
    pub fn id(&self) -> GroupId {
        self.id
    }

    pub fn node(&self) -> NodeId {
        *self.raft.node_id()
    }

    /// The newest that this replica has heard of.
    pub fn term(&self) -> Term {
        Term(self.raft.server_metrics().borrow_watched().vote.leader_id.term)
    }

    pub async fn stopped(&self) {
        let mut server = self.raft.server_metrics();
        while server.changed().await.is_ok() {}
    }

    /// Puts a proposal after all that were made before, provided that this node still leads in `term`.
    pub async fn propose(&self, term: Term, proposal: Proposal) -> Commit {
        let (committer, commit) = Commit::pair();
        // A group that has stopped drops the committer, and the commit then says so.
        drop(self.raft.write(proposal).with_leader(term.0).responder(committer).await);
        commit
    }

    /// The log, for what it can answer from memory. Anything that may touch the disk goes through [`Group::read`].
    pub fn log(&self) -> &Log {
        self.store.disk().log()
    }

    /// Runs `read` on a thread that may block.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Log) -> Result<T, LogError> + Send + 'static,
    ) -> Result<T, GroupError> {
        self.store.disk().run(read).await
    }

    /// Deletes the segments that `retention` no longer keeps, but never one that Raft, a copy or a backup may need,
    /// or that holds an offset from `keep_from` on.
    pub async fn retain(&self, retention: Retention, keep_from: Option<Offset>) -> Result<(), GroupError> {
        let _retaining = self.retaining.lock().await;
        let held = self.groups.0.leases.first_held(self.id, Instant::now());
        let from_index = self.store.purged().next_index().min(self.copies.lowest_cursor()).min(held);
        let keep = Keep { from_index, from_offset: keep_from.unwrap_or(Offset(i64::MAX)) };
        self.store.disk().run(move |log| log.enforce(retention, keep, now_ms()).map(drop)).await
    }

    /// What stopped the group, if it was not asked to stop.
    pub fn failure(&self) -> Option<String> {
        match &self.raft.metrics().borrow_watched().running_state {
            Ok(()) | Err(openraft::errors::Fatal::Stopped) => None,
            Err(fatal) => Some(fatal.to_string()),
        }
    }

    /// Takes a last checkpoint, so that the next start replays nothing, and stops.
    pub async fn shutdown(&self) {
        // Without it, the next start only takes longer.
        drop(self.checkpoint().await);
        self.stop().await;
    }

    /// Once this returns, the group never touches its folder again.
    pub async fn stop(&self) {
        self.groups.forget(self.id);
        drop(self.raft.shutdown().await);
        self.store.disk().close().await;
        self.office.send_modify(Office::close);
    }

    async fn wait_for<T>(&self, reached: impl Fn(&RaftMetrics<Types>) -> Option<T>) -> Result<T, GroupError> {
        let mut metrics = self.raft.metrics();
        loop {
            let found = reached(&metrics.borrow_watched());
            if let Some(found) = found {
                return Ok(found);
            }
            metrics.changed().await.map_err(|_| GroupError::Stopped)?;
        }
    }
}
