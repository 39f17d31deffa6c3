//! The handle through which everything else reads and writes one partition.

mod mirrors;
mod pipelines;
mod upkeep;

use std::sync::Arc;

use fatwood_storage::Offset;
use fatwood_storage::batch::Batch;
use parking_lot::RwLock;
use tokio::sync::{Mutex, watch};

use super::policy::Policy;
use super::sequencer::Room;
use super::space::{Claim, Space};
use super::state::State;
use super::writer::Writer;
use super::{Epoch, PartitionError, Source, Ticket, Traffic};
use crate::cluster::catalog::PartitionId;
use crate::cluster::{Group, Term, now_ms};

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
    progress: watch::Receiver<()>,
    policy: RwLock<Policy>,
    /// For a topic that sets none.
    segment_bytes: u64,
    space: Arc<Space>,
    traffic: Arc<Traffic>,
    /// Held by retention, and by a runner's start until it commits: the records that a new pipeline is about to
    /// claim must not be deleted in between.
    start_of_log: Arc<Mutex<()>>,
    /// The highest offset at which a read has met damage, and how it failed.
    damage: RwLock<Option<(Offset, PartitionError)>>,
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
        batches.map_err(PartitionError::from).inspect_err(|error| self.note_failed_read(from, error))
    }

    /// What a read has met since the replica opened, unless those offsets have been deleted since.
    pub(super) fn damage(&self) -> Option<PartitionError> {
        let (offset, error) = self.0.damage.read().clone()?;
        (offset >= self.start_offset()).then_some(error)
    }

    fn note_failed_read(&self, from: Offset, error: &PartitionError) {
        let mut damage = self.0.damage.write();
        if matches!(error, PartitionError::Damaged(_)) && damage.as_ref().is_none_or(|&(known, _)| known < from) {
            *damage = Some((from, error.clone()));
        }
    }

    /// The offset and timestamp of the first record at or after `timestamp`.
    pub async fn find_time(&self, timestamp: i64) -> Result<Option<(Offset, i64)>, PartitionError> {
        let held = self.start_offset()..self.end_offset();
        Ok(self.0.group.read(move |log| log.find_time_among(timestamp, held)).await?)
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
