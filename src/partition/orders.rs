//! What a node asks of a partition's leader, in a form that can travel to another node.
//!
//! Any order may be carried out twice, and a copy that was given up may arrive after later orders. None does harm
//! then: at worst it fences a runner, which starts again.

use std::ops::Range;

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, Verdict};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Epoch, OffsetSet, OrderError, Origin, Partition, Progress, RunnerState, Settled, Source, TransactionId};
use crate::cluster::catalog::{PartitionId, PipelineId};
use crate::manifest::Start;

pub trait Order: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;
    type Answer: Serialize + DeserializeOwned + Send + Sync + 'static;

    fn carry_out(self, partition: &Partition) -> impl Future<Output = Result<Self::Answer, OrderError>> + Send;

    /// See [`Call::payload`](crate::cluster::peers::Call::payload).
    fn payload(&mut self) -> Option<&mut Bytes> {
        None
    }
}

/// Fixes where a pipeline starts in its input, unless that is fixed already. From then on it holds back retention.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClaimInput {
    pub pipeline: PipelineId,
    pub start: Start,
}

impl Order for ClaimInput {
    const NAME: &'static str = "order.claim_input";
    type Answer = ();

    async fn carry_out(self, input: &Partition) -> Result<(), OrderError> {
        if input.progress(self.pipeline).is_none() {
            input.start_runner(self.pipeline, self.start, Vec::new()).await?;
        }
        Ok(())
    }
}

/// See [`Partition::start_runner`].
#[derive(Clone, Serialize, Deserialize)]
pub struct StartRunner {
    pub pipeline: PipelineId,
    pub start: Start,
    pub sinks: Vec<PartitionId>,
}

impl Order for StartRunner {
    const NAME: &'static str = "order.start_runner";
    type Answer = RunnerState;

    async fn carry_out(self, input: &Partition) -> Result<RunnerState, OrderError> {
        Ok(input.start_runner(self.pipeline, self.start, self.sinks).await?)
    }
}

/// See [`Partition::advance`].
#[derive(Clone, Serialize, Deserialize)]
pub struct AdvanceWatermark {
    pub pipeline: PipelineId,
    pub epoch: Epoch,
    pub watermark: Offset,
    pub dropped: u64,
}

impl Order for AdvanceWatermark {
    const NAME: &'static str = "order.advance";
    type Answer = ();

    async fn carry_out(self, input: &Partition) -> Result<(), OrderError> {
        Ok(input.advance(self.pipeline, self.epoch, self.watermark, self.dropped).await?)
    }
}

/// See [`Partition::retire_sinks`].
#[derive(Clone, Serialize, Deserialize)]
pub struct RetireSinks {
    pub pipeline: PipelineId,
    pub epoch: Epoch,
    pub sinks: Vec<PartitionId>,
    pub settled: OffsetSet,
}

impl Order for RetireSinks {
    const NAME: &'static str = "order.retire_sinks";
    type Answer = ();

    async fn carry_out(self, input: &Partition) -> Result<(), OrderError> {
        Ok(input.retire_sinks(self.pipeline, self.epoch, self.sinks, self.settled).await?)
    }
}

/// See [`Partition::fence`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Fence {
    pub source: Source,
    pub epoch: Epoch,
}

impl Order for Fence {
    const NAME: &'static str = "order.fence";
    type Answer = Settled;

    async fn carry_out(self, sink: &Partition) -> Result<Settled, OrderError> {
        Ok(sink.fence(self.source, self.epoch).await?)
    }
}

/// See [`Partition::settle`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Settle {
    origin: Origin,
    #[serde(skip)]
    batch: Bytes,
}

impl Settle {
    pub fn new(origin: Origin, batch: &Batch) -> Settle {
        Settle { origin, batch: batch.bytes().clone() }
    }
}

impl Order for Settle {
    const NAME: &'static str = "order.settle";
    type Answer = ();

    async fn carry_out(self, sink: &Partition) -> Result<(), OrderError> {
        Ok(sink.settle(self.origin, unpack(self.batch)?).await?)
    }

    fn payload(&mut self) -> Option<&mut Bytes> {
        Some(&mut self.batch)
    }
}

/// See [`Partition::append`]. Only a batch that names its producer is safe to send twice.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Append {
    /// See [`Partition::append_for`].
    #[serde(default)]
    runner: Option<(Source, Epoch)>,
    #[serde(skip)]
    batch: Bytes,
}

impl Append {
    pub fn new(batch: &Batch, runner: Option<(Source, Epoch)>) -> Append {
        Append { runner, batch: batch.bytes().clone() }
    }
}

impl Order for Append {
    const NAME: &'static str = "order.append";
    type Answer = Offset;

    async fn carry_out(self, partition: &Partition) -> Result<Offset, OrderError> {
        let batch = unpack(self.batch)?;
        Ok(match self.runner {
            Some(runner) => partition.append_for(runner, batch).await?,
            None => partition.append(batch).await.await?,
        })
    }

    fn payload(&mut self) -> Option<&mut Bytes> {
        Some(&mut self.batch)
    }
}

fn unpack(payload: Bytes) -> Result<Batch, OrderError> {
    let batch = Batch::split(payload).next().and_then(Result::ok);
    batch.ok_or_else(|| OrderError::Refused("the order carries no batch of records".to_owned()))
}

/// See [`Partition::end_transaction`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct EndTransaction {
    pub id: TransactionId,
    pub epoch: i16,
    pub verdict: Verdict,
}

impl Order for EndTransaction {
    const NAME: &'static str = "order.end_transaction";
    type Answer = bool;

    async fn carry_out(self, partition: &Partition) -> Result<bool, OrderError> {
        Ok(partition.end_transaction(self.id, self.epoch, self.verdict).await?)
    }
}

/// Asks for the offsets that the leader holds. They include all that were committed before the order was given.
#[derive(Clone, Serialize, Deserialize)]
pub struct FindHeld;

impl Order for FindHeld {
    const NAME: &'static str = "order.find_held";
    type Answer = Range<Offset>;

    async fn carry_out(self, partition: &Partition) -> Result<Range<Offset>, OrderError> {
        partition.confirm().await?;
        Ok(partition.start_offset()..partition.end_offset())
    }
}

/// The answer is committed, but may be old.
#[derive(Clone, Serialize, Deserialize)]
pub struct FindProgress {
    pub pipeline: PipelineId,
}

impl Order for FindProgress {
    const NAME: &'static str = "order.find_progress";
    type Answer = Option<Progress>;

    async fn carry_out(self, input: &Partition) -> Result<Option<Progress>, OrderError> {
        Ok(input.progress(self.pipeline))
    }
}

/// Asks a sink what it has of one source. The answer is committed, but may be old.
#[derive(Clone, Serialize, Deserialize)]
pub struct FindSettled(pub Source);

impl Order for FindSettled {
    const NAME: &'static str = "order.find_settled";
    type Answer = Settled;

    async fn carry_out(self, sink: &Partition) -> Result<Settled, OrderError> {
        Ok(sink.state().sinks.settled(self.0))
    }
}

/// Asks for records that a replica has let go before its leader did. Each replica applies retention by itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadExpired {
    pub from: Offset,
    pub max_bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub enum Expired {
    /// Whole batches up to the stable offset, as [`Partition::read_committed`] gives them.
    /// They travel as text, which is slow, but seldom needed.
    Kept(Vec<u8>),
    /// The leader has let them go too, up to here.
    GoneUntil(Offset),
}

impl Order for ReadExpired {
    const NAME: &'static str = "order.read_expired";
    type Answer = Expired;

    async fn carry_out(self, partition: &Partition) -> Result<Expired, OrderError> {
        partition.confirm().await?;
        if self.from < partition.start_offset() {
            return Ok(Expired::GoneUntil(partition.start_offset()));
        }
        let batches = partition.read_committed(self.from, self.max_bytes).await?;
        Ok(Expired::Kept(batches.iter().flat_map(|batch| batch.bytes().iter().copied()).collect()))
    }
}
