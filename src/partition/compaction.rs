//! Each replica compacts its own log. They agree only on when a tombstone may go, through the leader's milestones.

use std::collections::HashMap;
use std::time::Duration;

use fatwood_storage::CompactionRules;
use fatwood_storage::batch::Batch;
use tokio::time::{Instant, sleep};

use super::Partition;
use super::set::Open;
use super::state::Milestone;
use crate::cluster::{GroupError, now_ms};

const PERIOD: Duration = Duration::from_secs(2);
/// A round that failed will most likely fail again, after reading as much.
const RETRY_DELAY: Duration = Duration::from_secs(60);

/// One partition at a time, which bounds the memory and leaves the other cores alone.
pub(super) async fn compact_forever(open: &Open) {
    let mut resting = HashMap::new();
    loop {
        sleep(PERIOD).await;
        resting.retain(|_, until| *until > Instant::now());
        let is_due = |it: &&Partition| it.policy().compaction.is_some() && !resting.contains_key(&it.id());
        let partitions = Vec::from_iter(open.read().values().filter(is_due).cloned());
        for partition in partitions {
            if let Err(GroupError::Log(error)) = partition.compact().await {
                tracing::warn!(partition = %partition.id(), %error, retry_in = ?RETRY_DELAY, "cannot compact a partition");
                resting.insert(partition.id(), Instant::now() + RETRY_DELAY);
            }
        }
    }
}

impl Partition {
    pub(super) async fn compact(&self) -> Result<(), GroupError> {
        let Some(rules) = self.policy().compaction else { return Ok(()) };
        let expired_ms = self.tombstones_expired_ms();
        let (limit, tombstones_expired_below) = {
            let state = self.state();
            (state.final_below(), state.milestones.reached_by(expired_ms))
        };
        let partition = self.clone();
        let is_aborted = move |batch: &Batch| partition.state().transactions.aborted(batch).is_some();
        self.group().compact(CompactionRules { tombstones_expired_below, ..rules }, limit, is_aborted).await?;
        self.set_milestone(expired_ms).await;
        Ok(())
    }

    /// Starts the retention of the tombstones that every replica has now compacted past.
    async fn set_milestone(&self, expired_ms: i64) {
        let (log, reach) = (self.group().log(), self.state().milestones.reach());
        if self.serving().is_some()
            && log.has_clean_tombstones()
            && log.clean_below() > reach
            && let Some(below) = self.group().clean_everywhere_below().await.filter(|&below| below > reach)
        {
            let milestone = Milestone { below, time_ms: now_ms() };
            let note = self.writer().submit(0, move |sequencer| {
                sequencer.note_compacted(milestone, expired_ms);
                Ok(())
            });
            // If it does not commit, it is tried again.
            drop(note.await);
        }
    }

    pub(super) fn tombstones_expired_ms(&self) -> i64 {
        let retention_ms = self.policy().tombstone_retention.and_then(|age| i64::try_from(age.as_millis()).ok());
        retention_ms.map_or(i64::MIN, |retention_ms| now_ms() - retention_ms)
    }
}
