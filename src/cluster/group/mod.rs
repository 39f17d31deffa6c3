//! A Raft group: a replicated log, and a state machine that applies it. openraft's types stay inside this module.
//!
//! The metadata and every partition each run one. Commands are opaque bytes and the state machine is a trait object,
//! so openraft is compiled once for both.

mod applier;
mod checkpoint;
mod disk;
mod format;
mod log_store;
mod network;
mod proposal;
#[cfg(test)]
mod tests;
mod types;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fatwood_storage::{Damage, Keep, Log, LogError, LogOptions, Offset, Retention, Slot};
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, LogIdOptionExt, Raft, RaftMetrics, SnapshotPolicy};

use self::applier::Applier;
pub use self::applier::StateMachine;
use self::checkpoint::Backlog;
use self::disk::Disk;
pub use self::disk::unblock;
pub use self::format::DecodeError;
use self::log_store::LogStore;
use self::network::NoPeers;
pub use self::proposal::{Commit, Proposal};
use self::types::{LogId, Types};
use super::{NodeId, Term, now_ms};

#[derive(Debug, thiserror::Error)]
pub enum GroupError {
    #[error("this node does not lead the Raft group")]
    NotLeader,
    #[error("the Raft group has stopped")]
    Stopped,
    #[error(transparent)]
    Log(#[from] LogError),
}

/// Why a group's folder could not be brought into service.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("entry {index} is missing from the log, and with it acknowledged writes; restore the folder from a backup")]
    MissingEntry { index: u64 },
    #[error(
        "{} is damaged in entries {:?}, which say what has been written and answered since the last checkpoint; \
         restore the file from a backup, or delete the topic",
        .0.file.display(), .0.indexes
    )]
    CannotReplay(Damage),
    #[error("node {0} is not the only voter of this Raft group, and it has no peers; was the folder moved here?")]
    NotTheVoter(NodeId),
    #[error("the Raft group stopped while starting: {0}")]
    Raft(String),
}

#[derive(Clone)]
pub struct Group {
    raft: Raft<Types, Applier>,
    store: LogStore,
    backlog: Backlog,
}

impl Group {
    /// Opens the group in `folder`, or founds it there with `node` as its one voter. Returns once that node leads and
    /// `machine` has been brought up to the end of the log.
    pub async fn open(
        node: NodeId,
        folder: PathBuf,
        options: LogOptions,
        machine: Box<dyn StateMachine>,
    ) -> Result<Group, StartError> {
        let (store, applier) = unblock(move || recover(&folder, options, machine)).await?;
        let backlog = applier.backlog();
        let raft = Raft::new(node, config(), NoPeers, store.clone(), applier).await.map_err(StartError::raft)?;
        let group = Group { raft, store, backlog };
        if let Err(error) = group.campaign().await {
            group.stop().await;
            return Err(error);
        }
        tokio::spawn(group.clone().checkpoint_when_due());
        Ok(group)
    }

    /// A lone voter has no one to wait for, so it stands for election at once.
    async fn campaign(&self) -> Result<(), StartError> {
        let alone = BTreeSet::from([self.node()]);
        if !self.raft.is_initialized().await.map_err(StartError::raft)? {
            self.raft.initialize(alone).await.map_err(StartError::raft)?;
        } else if self.raft.voter_ids().eq(alone) {
            self.raft.trigger().elect(false).await.map_err(StartError::raft)?;
        } else {
            return Err(StartError::NotTheVoter(self.node()));
        }
        match self.lead().await {
            Ok(_) => Ok(()),
            Err(error) => Err(StartError::Raft(self.failure().unwrap_or_else(|| error.to_string()))),
        }
    }

    pub fn node(&self) -> NodeId {
        *self.raft.node_id()
    }

    pub fn term(&self) -> Term {
        Term(self.raft.server_metrics().borrow_watched().vote.leader_id.term)
    }

    /// Waits until this node leads and has applied an entry of its own term, and so everything committed before it.
    pub async fn lead(&self) -> Result<Term, GroupError> {
        self.wait_for(|metrics| {
            let applied_term = metrics.last_applied?.leader_id.term;
            (metrics.state.is_leader() && applied_term == metrics.current_term).then_some(Term(applied_term))
        })
        .await
    }

    /// Waits until this node no longer leads in `term`, and says why.
    pub async fn deposed(&self, term: Term) -> GroupError {
        let mut server = self.raft.server_metrics();
        loop {
            let leads = {
                let server = server.borrow_watched();
                server.state.is_leader() && server.vote.leader_id.term == term.0
            };
            if !leads {
                return GroupError::NotLeader;
            }
            if server.changed().await.is_err() {
                return GroupError::Stopped;
            }
        }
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

    /// Deletes the segments that `retention` no longer keeps, but never one that Raft may need or that holds an offset
    /// from `keep_from` on.
    pub async fn retain(&self, retention: Retention, keep_from: Option<Offset>) -> Result<(), GroupError> {
        let from_offset = keep_from.unwrap_or(Offset(i64::MAX));
        let keep = Keep { from_index: self.store.purged().next_index(), from_offset };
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
        drop(self.raft.shutdown().await);
        self.store.disk().close().await;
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

impl StartError {
    fn raft(error: impl std::error::Error) -> StartError {
        StartError::Raft(error.to_string())
    }
}

/// Opens the log, and restores `machine` from the checkpoint. Blocks.
fn recover(
    folder: &Path,
    options: LogOptions,
    machine: Box<dyn StateMachine>,
) -> Result<(LogStore, Applier), StartError> {
    let (log, recovery) = Log::open(folder, options)?;
    let checkpoint = checkpoint::recover(&log)?;
    let purged = checkpoint.as_ref().and_then(|checkpoint| checkpoint.meta.last_log_id);
    if let Some(damage) = recovery.damage.into_iter().find(|damage| damage.indexes.end > purged.next_index()) {
        return Err(StartError::CannotReplay(damage));
    }
    let vote = log.load(Slot::Vote)?.as_deref().map(format::decode_vote).transpose()?;
    let store = LogStore::new(Disk::new(log), vote, purged);
    let applier = Applier::new(store.clone(), machine, checkpoint)?;
    Ok((store, applier))
}

fn config() -> Arc<Config> {
    Arc::new(Config {
        // Ticks drive elections and heartbeats. A lone voter needs neither, and so costs nothing while idle.
        enable_tick: false,
        // Every start is a new term, whose first entry commits all that the log holds.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    })
}
