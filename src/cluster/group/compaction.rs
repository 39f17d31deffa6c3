//! Compacts this replica's log below Raft's purge pointer, and asks how far the other replicas have come.

use std::time::{Duration, Instant};

use fatwood_storage::batch::Batch;
use fatwood_storage::{Compaction, CompactionRules, Keep, Log, LogError, Offset, Step};
use futures::future::join_all;
use openraft::LogIdOptionExt;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Group, GroupError, Groups};
use crate::cluster::peers::Call;
use crate::cluster::{GroupId, now_ms};

const ANSWER_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct CleanBelow(GroupId);

impl Call for CleanBelow {
    const NAME: &'static str = "raft.clean_below";
    /// `None` from a node that has no replica.
    type Answer = Option<Offset>;
}

impl Group {
    /// Runs a round on the records before `limit`, if one is due. None begins while the log is being copied, since it
    /// could remove a record on account of one that the copy will not have.
    pub async fn compact(
        &self,
        rules: CompactionRules,
        limit: Offset,
        is_aborted: impl Fn(&Batch) -> bool + Send + 'static,
    ) -> Result<(), GroupError> {
        // Read first, so that a copy which begins after the check has a checkpoint at or past it.
        let keep = Keep { from_index: self.store.purged().next_index(), from_offset: limit };
        let held = self.groups.0.leases.first_held(self.id, Instant::now());
        if held.min(self.copies.lowest_cursor()) < u64::MAX {
            return Ok(());
        }
        let round = self.read(move |log| log.begin_compaction(&rules, keep, now_ms())).await?;
        let mut round = round.map(|round| round.without(is_aborted));
        // A step at a time, so that a group which is stopping waits for one at most.
        while let Some(unfinished) = round {
            let groups = self.groups.clone();
            round = self.read(move |log| groups.step(log, unfinished)).await?;
        }
        Ok(())
    }

    /// The offset below which every member's replica is compacted. `None` unless all of them answer.
    pub async fn clean_everywhere_below(&self) -> Option<Offset> {
        let (members, picture) = (self.standing()?.members, self.groups.0.view.picture());
        let others = Vec::from_iter(members.voters.into_iter().chain(members.learners).filter(|&it| it != self.node()));
        if others.iter().any(|&node| picture.heard(node).is_none()) {
            return None;
        }
        let ask = |node| timeout(ANSWER_PATIENCE, self.groups.0.peers.call(node, CleanBelow(self.id)));
        let answers = join_all(others.into_iter().map(ask)).await;
        answers.into_iter().try_fold(self.log().clean_below(), |lowest, answer| Some(lowest.min(answer.ok()?.ok()??)))
    }
}

impl Groups {
    /// Gives the round back unless it has ended. Blocks.
    fn step(&self, log: &Log, mut round: Compaction) -> Result<Option<Compaction>, LogError> {
        match round.step()? {
            Step::Done => Ok(None),
            Step::Continue { written_bytes } if self.take_room(written_bytes) => Ok(Some(round)),
            Step::Continue { .. } => {
                round.give_up();
                Err(LogError::DiskFull { path: log.folder().into() })
            }
        }
    }

    pub(super) fn serve_clean_points(&self) {
        let groups = self.clone();
        self.0
            .peers
            .answer(move |_, CleanBelow(id)| std::future::ready(groups.get(id).map(|group| group.log().clean_below())));
    }
}
