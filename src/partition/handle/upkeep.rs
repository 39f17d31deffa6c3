//! Opening and upkeep, for [`Partitions`](crate::partition::Partitions).

use std::sync::Arc;

use fatwood_storage::{Log, Offset};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::watch;

use super::{Partition, Shared};
use crate::cluster::catalog::PartitionId;
use crate::cluster::{Group, GroupError, Groups, Opening, StartError, now_ms};
use crate::partition::Traffic;
use crate::partition::policy::Policy;
use crate::partition::replica::Replica;
use crate::partition::space::Space;
use crate::partition::state::State;
use crate::partition::writer::Writer;

impl Partition {
    pub(in crate::partition) async fn open(
        id: PartitionId,
        groups: &Groups,
        opening: Opening,
        policy: Policy,
        space: Arc<Space>,
    ) -> Result<Partition, StartError> {
        let committed = Arc::new(RwLock::new(State::default()));
        let (publisher, end) = watch::channel(Offset::ZERO);
        let replica = Replica { committed: committed.clone(), end: publisher, progress: watch::Sender::new(()) };
        let progress = replica.progress.subscribe();
        let segment_bytes = opening.options.segment_bytes;
        let group = groups.open(opening, Box::new(replica)).await?;
        let traffic = Traffic::join(id.topic);
        let writer = Writer::spawn(group.clone(), committed.clone(), traffic.clone());
        let (policy, start_of_log) = (RwLock::new(policy), Arc::default());
        Ok(Partition(Arc::new(Shared {
            id,
            group,
            writer,
            committed,
            end,
            progress,
            policy,
            segment_bytes,
            space,
            traffic,
            start_of_log,
            damage: RwLock::default(),
        })))
    }

    pub(in crate::partition) fn group(&self) -> &Group {
        &self.0.group
    }

    pub(in crate::partition) fn state(&self) -> RwLockReadGuard<'_, State> {
        self.0.committed.read()
    }

    pub(in crate::partition) fn is_closed(&self) -> bool {
        self.0.end.has_changed().is_err() || self.0.writer.is_closed() || self.0.group.log().is_stopped()
    }

    pub(in crate::partition) fn writer(&self) -> &Writer {
        &self.0.writer
    }

    pub(in crate::partition) fn policy(&self) -> Policy {
        *self.0.policy.read()
    }

    pub(in crate::partition) fn set_policy(&self, policy: Policy) {
        *self.0.policy.write() = policy;
        self.0.group.log().set_segment_bytes(policy.segment_bytes.unwrap_or(self.0.segment_bytes));
    }

    /// Deletes what the topic no longer keeps, up to the slowest pipeline's watermark.
    pub(in crate::partition) async fn enforce_retention(&self) -> Result<(), GroupError> {
        let _held = self.0.start_of_log.lock().await;
        let Policy { retention, segment_age, .. } = self.policy();
        if segment_age.is_some_and(|age| self.0.group.log().active_is_older_than(age, now_ms())) {
            self.0.group.read(Log::seal).await?;
        }
        self.forget_expired_aborts().await;
        self.free_deleted().await?;
        let watermark = self.0.committed.read().inputs.lowest_watermark();
        self.0.group.retain(retention, watermark).await
    }
}
