//! Checkpoints: when one is due, how it is saved, and whether the one on disk can be trusted at a start.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fatwood_storage::{Log, LogError, Offset, Slot};
use openraft::{LogIdOptionExt, RaftSnapshotBuilder};
use tokio::sync::{Mutex, watch};

use super::disk::Disk;
use super::format::{self, Checkpoint, Contents};
use super::{Group, GroupError, LogId, Point, StartError, Types};

// These three bound what a restart replays, and how long retention waits for Raft to let go of a segment.
const BACKLOG_BYTES_MAX: usize = 32 << 20;
const BACKLOG_ENTRIES_MAX: usize = 20_000;
const BACKLOG_AGE_MAX: Duration = Duration::from_secs(10);

/// What has been applied since the last checkpoint was begun.
#[derive(Clone, Default)]
pub(super) struct Backlog(watch::Sender<Counts>);

#[derive(Default)]
struct Counts {
    applied: Option<LogId>,
    next_offset: Offset,
    entries: usize,
    bytes: usize,
    /// Since the group was opened.
    bytes_ever: u64,
}

impl Counts {
    fn is_large(&self) -> bool {
        self.entries >= BACKLOG_ENTRIES_MAX || self.bytes >= BACKLOG_BYTES_MAX
    }
}

impl Backlog {
    pub fn add(&self, entry: LogId, next_offset: Offset, bytes: usize) {
        self.0.send_if_modified(|counts| {
            (counts.applied, counts.next_offset, counts.entries) = (Some(entry), next_offset, counts.entries + 1);
            (counts.bytes, counts.bytes_ever) = (counts.bytes + bytes, counts.bytes_ever + bytes as u64);
            counts.entries == 1 || counts.is_large()
        });
    }

    pub fn applied(&self) -> Point {
        let counts = self.0.borrow();
        Point { index: counts.applied.next_index(), offset: counts.next_offset }
    }

    pub fn bytes_ever(&self) -> u64 {
        self.0.borrow().bytes_ever
    }

    pub fn clear(&self) {
        self.0.send_modify(|counts| (counts.entries, counts.bytes) = (0, 0));
    }

    /// Sets no timer while the backlog is empty, so an idle group is never woken.
    async fn due(&self) {
        let mut counts = self.0.subscribe();
        drop(counts.wait_for(|counts| counts.entries > 0).await);
        drop(tokio::time::timeout(BACKLOG_AGE_MAX, counts.wait_for(Counts::is_large)).await);
    }
}

impl Group {
    /// Returns once the checkpoint on disk covers everything that had been applied before the call.
    pub async fn checkpoint(&self) -> Result<(), GroupError> {
        let applied = self.backlog.0.borrow().applied;
        loop {
            let saved = self.wait_for(|metrics| Some(metrics.snapshot)).await?;
            if saved >= applied {
                return Ok(());
            }
            // openraft ignores this while it is building one, which may be too old.
            self.raft.trigger().snapshot().await.map_err(|_| GroupError::Stopped)?;
            self.wait_for(|metrics| (metrics.snapshot > saved).then_some(())).await?;
        }
    }

    pub(super) async fn checkpoint_when_due(&self) {
        self.backlog.due().await;
        while self.checkpoint().await.is_ok() {
            self.backlog.due().await;
        }
    }
}

/// A checkpoint on its way to the disk, while the group goes on applying.
pub(super) struct Saver {
    pub checkpoint: Checkpoint,
    pub disk: Disk,
    pub saved: Arc<Mutex<Option<LogId>>>,
}

impl Saver {
    pub async fn save(&self) -> io::Result<()> {
        let last = self.checkpoint.meta.last_log_id;
        let mut saved = self.saved.lock().await;
        if last > *saved {
            let bytes = format::encode_checkpoint(&self.checkpoint);
            // Saving syncs the log first, so a checkpoint is never ahead of the durable entries.
            self.disk.run(move |log| log.save(Slot::Checkpoint, &bytes)).await?;
            *saved = last;
        }
        Ok(())
    }

    /// Saves a leader's checkpoint, and takes the log that came with it, unless this one reaches as far by now. Then
    /// it may go on with entries that were acknowledged.
    pub async fn install(&self) -> io::Result<()> {
        let Checkpoint { meta, snapshot } = &self.checkpoint;
        let (next_index, next_offset) = (meta.last_log_id.next_index(), snapshot.next_offset);
        let Some(successor) = snapshot.successor.clone().filter(|_| self.disk.log().next_index() < next_index) else {
            return self.save().await;
        };
        let (mut saved, bytes) = (self.saved.lock().await, format::encode_checkpoint(&self.checkpoint));
        let adopt = move |log: &Log| {
            if successor.last().is_none() {
                successor.reset(next_index, next_offset)?;
            }
            successor.save(Slot::Checkpoint, &bytes)?;
            log.adopt(successor)
        };
        self.disk.run(adopt).await?;
        *saved = meta.last_log_id;
        Ok(())
    }
}

impl RaftSnapshotBuilder<Types> for Saver {
    type SnapshotData = Contents;

    async fn build_snapshot(&mut self) -> io::Result<Checkpoint> {
        self.save().await?;
        Ok(self.checkpoint.clone())
    }
}

pub(super) async fn load(disk: &Disk) -> io::Result<Option<Checkpoint>> {
    let bytes = disk.run(|log| log.load(Slot::Checkpoint)).await?;
    Ok(bytes.as_deref().map(format::decode_checkpoint).transpose()?)
}

/// The checkpoint to start from. The log must go on from exactly there: faced with a gap, openraft would drop the log.
pub(super) fn recover(log: &Log) -> Result<Option<Checkpoint>, StartError> {
    let replayable_from = log.first_index().max(log.rewritten_below());
    let bytes = match log.load(Slot::Checkpoint) {
        Err(error @ LogError::DamagedFile { .. }) if replayable_from == 0 => {
            tracing::warn!(%error, "rebuilding a damaged checkpoint from the log");
            None
        }
        loaded => loaded?,
    };
    let checkpoint = bytes.as_deref().map(format::decode_checkpoint).transpose()?;
    let replay_from = checkpoint.as_ref().and_then(|checkpoint| checkpoint.meta.last_log_id).next_index();
    if replay_from < log.first_index() || checkpoint.is_none() && replayable_from > 0 {
        Err(StartError::MissingEntry { index: replay_from })
    } else if replay_from > log.next_index() {
        Err(StartError::MissingEntry { index: log.next_index() })
    } else {
        Ok(checkpoint)
    }
}
