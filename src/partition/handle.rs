//! The handle through which everything else reads and writes one partition.

use std::sync::Arc;

use fatwood_storage::batch::Batch;
use fatwood_storage::{Log, Offset};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::{Mutex, watch};

use super::policy::Policy;
use super::replica::Replica;
use super::sequencer::Room;
use super::space::{Claim, Space};
use super::state::State;
use super::writer::Writer;
use super::{
    Epoch, Incarnation, OffsetSet, Origin, PartitionError, Progress, RunnerState, Settled, Source, Ticket, Traffic,
};
use crate::cluster::catalog::{PartitionId, PipelineId};
use crate::cluster::{Group, GroupError, Groups, Opening, StartError, Term, now_ms};
use crate::manifest::Start;

/// This node's replica of a partition. Reads see only what is committed, though a follower may not have all of it yet.
/// Writes are answered only once committed, and fail with [`PartitionError::NotLeader`] unless this replica serves.
///
/// A partition closes when its topic is deleted, it moves away, its disk fails or the node shuts down. Its handles then fail with
/// [`PartitionError::Closed`] for good; if it reopens, [`Partitions::get`](super::Partitions::get) has a new one.
#[derive(Clone)]
pub struct Partition(Arc<Shared>);

struct Shared {
    id: PartitionId,
    group: Group,
    writer: Writer,
    committed: Arc<RwLock<State>>,
    end: watch::Receiver<Offset>,
    policy: RwLock<Policy>,
    /// For a topic that sets none.
    segment_bytes: u64,
    space: Arc<Space>,
    traffic: Arc<Traffic>,
    /// Held by retention, and by a runner's start until it commits: the records that a new pipeline is about to
    /// claim must not be deleted in between.
    start_of_log: Arc<Mutex<()>>,
}

impl Partition {
    pub fn id(&self) -> PartitionId {
        self.0.id
    }

    /// The term in which this replica leads and takes writes, if it does.
    pub fn serving(&self) -> Option<Term> {
        self.0.group.serving()
    }

    /// Waits until this replica serves.
    pub async fn lead(&self) -> Result<Term, PartitionError> {
        Ok(self.0.group.lead().await?)
    }

    /// Waits until this replica no longer serves in `term`, and says why. It may come to serve in that term again.
    pub async fn deposed(&self, term: Term) -> PartitionError {
        self.0.group.deposed(term).await.into()
    }

    /// Asks a majority whether this replica still leads. If so, reads now see all that was committed before the call.
    pub async fn confirm(&self) -> Result<(), PartitionError> {
        Ok(self.0.group.confirm().await?)
    }

    /// The newest that this replica has heard of.
    pub fn term(&self) -> Term {
        self.0.group.term()
    }

    /// Its whole topic's, on this node.
    pub fn traffic(&self) -> &Traffic {
        &self.0.traffic
    }

    pub fn size_bytes(&self) -> u64 {
        self.0.group.log().size_bytes()
    }

    /// Where retention or a deletion has left the start, whichever is later.
    pub fn start_offset(&self) -> Offset {
        let deleted_below = self.0.committed.read().start;
        self.0.group.log().start_offset().max(deleted_below)
    }

    /// The offset after the last committed record.
    pub fn end_offset(&self) -> Offset {
        *self.0.end.borrow()
    }

    /// Reports moves of the end from now on, and closes when the partition does.
    pub fn watch_end(&self) -> watch::Receiver<Offset> {
        let mut end = self.0.end.clone();
        end.mark_unchanged();
        end
    }

    /// Returns once the batch has its place in the order. The ticket gives its base offset once it is committed.
    pub async fn append(&self, batch: Batch) -> Ticket {
        let room = self.room_for(&batch);
        self.0.writer.submit(batch.bytes().len(), move |sequencer| sequencer.append(batch, room, now_ms())).await
    }

    /// For a batch that holds only if its writer has read all that comes before `offset`.
    pub async fn append_at(&self, offset: Offset, batch: Batch) -> Result<Offset, PartitionError> {
        let (bytes, room) = (batch.bytes().len(), self.room_for(&batch));
        self.0.writer.submit(bytes, move |sequencer| sequencer.append_at(offset, batch, room, now_ms())).await.await
    }

    /// For a runner's batch that settles nothing, and must not be written once that runner is fenced.
    pub async fn append_for(&self, runner: (Source, Epoch), batch: Batch) -> Result<Offset, PartitionError> {
        let (bytes, room) = (batch.bytes().len(), self.room(Claim::Node, &batch));
        self.0.writer.submit(bytes, move |sequencer| sequencer.append_for(runner, batch, room, now_ms())).await.await
    }

    /// Once this succeeds, every earlier write that failed is either readable or lost for good.
    pub async fn flush(&self) -> Result<(), PartitionError> {
        self.0.writer.decide(|_| Ok(())).await
    }

    /// Whole batches, from the one that holds `from`: as many as fit in `max_bytes`, but at least one. None at the end.
    /// In a compacted partition they span every offset, though they may hold few records or none.
    ///
    /// Markers are among them, and the batches of transactions that are open or aborted.
    pub async fn read(&self, from: Offset, max_bytes: usize) -> Result<Vec<Batch>, PartitionError> {
        self.read_before(from, Offset(i64::MAX), max_bytes).await
    }

    pub(super) async fn read_before(
        &self,
        from: Offset,
        until: Offset,
        max_bytes: usize,
    ) -> Result<Vec<Batch>, PartitionError> {
        let end = self.check_readable(from)?.min(until);
        if from >= end {
            return Ok(Vec::new());
        }
        if let Some(batches) = self.0.group.log().read_cached(from, end, max_bytes) {
            return Ok(batches);
        }
        let batches = self.0.group.read(move |log| log.read(from, end, max_bytes)).await;
        // Retention may have overtaken the read.
        self.check_readable(from)?;
        Ok(batches?)
    }

    /// The offset and timestamp of the first record at or after `timestamp`.
    pub async fn find_time(&self, timestamp: i64) -> Result<Option<(Offset, i64)>, PartitionError> {
        let held = self.start_offset()..self.end_offset();
        Ok(self.0.group.read(move |log| log.find_time_among(timestamp, held)).await?)
    }

    /// Starts a runner on this input, in a new epoch, and adds `sinks` to the pipeline's list. Only the pipeline's
    /// first start uses `start`.
    pub async fn start_runner(
        &self,
        pipeline: PipelineId,
        start: Start,
        sinks: Vec<PartitionId>,
    ) -> Result<RunnerState, PartitionError> {
        let held = self.0.start_of_log.clone().lock_owned().await;
        let from = (start == Start::Earliest).then(|| self.start_offset());
        // The lock rides in the answer, which outlives a caller that gives up.
        let started = self.0.writer.decide(move |sequencer| Ok((sequencer.start_runner(pipeline, from, sinks), held)));
        Ok(started.await?.0)
    }

    /// Moves the pipeline's watermark forward. `dropped` counts the drops between the last committed watermark and
    /// this one, and is ignored if the watermark does not move, so a retry counts nothing twice.
    pub async fn advance(
        &self,
        pipeline: PipelineId,
        epoch: Epoch,
        watermark: Offset,
        dropped: u64,
    ) -> Result<(), PartitionError> {
        self.0.writer.decide(move |sequencer| sequencer.advance(pipeline, epoch, watermark, dropped)).await
    }

    /// Takes fenced `sinks` off the pipeline's list, and keeps what they had `settled` here in their place.
    pub async fn retire_sinks(
        &self,
        pipeline: PipelineId,
        epoch: Epoch,
        sinks: Vec<PartitionId>,
        settled: OffsetSet,
    ) -> Result<(), PartitionError> {
        self.0.writer.decide(move |sequencer| sequencer.retire_sinks(pipeline, epoch, sinks, settled)).await
    }

    /// `None` for a record from before the log was first rewound.
    pub fn incarnation(&self, offset: Offset) -> Option<Incarnation> {
        self.0.committed.read().incarnation(offset)
    }

    pub fn progress(&self, pipeline: PipelineId) -> Option<Progress> {
        self.0.committed.read().inputs.progress(pipeline)
    }

    /// Shuts older runners of `source` out of this sink, and returns all that they have settled in it.
    pub async fn fence(&self, source: Source, epoch: Epoch) -> Result<Settled, PartitionError> {
        self.0.writer.decide(move |sequencer| sequencer.fence(source, epoch)).await
    }

    /// Writes a batch of outcomes together with their origin. A retry succeeds, and writes nothing.
    pub async fn settle(&self, origin: Origin, batch: Batch) -> Result<(), PartitionError> {
        let room = self.room(Claim::Node, &batch);
        self.0.writer.submit(batch.bytes().len(), move |sequencer| sequencer.settle(origin, batch, room)).await.await
    }

    /// The pipelines that have state here, as an input or as a sink.
    pub fn pipelines(&self) -> Vec<PipelineId> {
        Vec::from_iter(self.0.committed.read().pipelines())
    }

    /// Drops a deleted pipeline's state, and with it its hold on retention.
    pub async fn forget(&self, pipeline: PipelineId) -> Result<(), PartitionError> {
        self.0
            .writer
            .decide(move |sequencer| {
                sequencer.forget(pipeline);
                Ok(())
            })
            .await
    }

    /// Returns the end.
    fn check_readable(&self, offset: Offset) -> Result<Offset, PartitionError> {
        let (start, end) = (self.start_offset(), self.end_offset());
        if self.is_closed() {
            Err(PartitionError::Closed)
        } else if (start..=end).contains(&offset) {
            Ok(end)
        } else {
            Err(PartitionError::OffsetOutOfRange { offset, start, end })
        }
    }

    pub(super) fn room_for(&self, batch: &Batch) -> Room {
        self.room(self.policy().claim, batch)
    }

    fn room(&self, claim: Claim, batch: &Batch) -> Room {
        let batch_bytes_max = self.0.policy.read().batch_bytes_max;
        Room { batch_bytes_max, disk_full: !self.0.space.take(claim, batch.bytes().len()) }
    }
}

/// Opening and upkeep, for [`Partitions`](super::Partitions).
impl Partition {
    pub(super) async fn open(
        id: PartitionId,
        groups: &Groups,
        opening: Opening,
        policy: Policy,
        space: Arc<Space>,
    ) -> Result<Partition, StartError> {
        let committed = Arc::new(RwLock::new(State::default()));
        let (publisher, end) = watch::channel(Offset::ZERO);
        let replica = Replica { committed: committed.clone(), end: publisher };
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
            policy,
            segment_bytes,
            space,
            traffic,
            start_of_log,
        })))
    }

    pub(super) fn group(&self) -> &Group {
        &self.0.group
    }

    pub(super) fn state(&self) -> RwLockReadGuard<'_, State> {
        self.0.committed.read()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.0.end.has_changed().is_err() || self.0.writer.is_closed() || self.0.group.log().is_stopped()
    }

    pub(super) fn writer(&self) -> &Writer {
        &self.0.writer
    }

    pub(super) fn policy(&self) -> Policy {
        *self.0.policy.read()
    }

    pub(super) fn set_policy(&self, policy: Policy) {
        *self.0.policy.write() = policy;
        self.0.group.log().set_segment_bytes(policy.segment_bytes.unwrap_or(self.0.segment_bytes));
    }

    /// Deletes what the topic no longer keeps, up to the slowest pipeline's watermark.
    pub(super) async fn enforce_retention(&self) -> Result<(), GroupError> {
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
