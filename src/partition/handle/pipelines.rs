//! A partition as a pipeline's input, and as its sink.

use fatwood_storage::Offset;
use fatwood_storage::batch::Batch;
use tokio::sync::watch;

use super::Partition;
use crate::cluster::catalog::{PartitionId, PipelineId};
use crate::manifest::Start;
use crate::partition::space::Claim;
use crate::partition::{Epoch, Incarnation, OffsetSet, Origin, PartitionError, Progress, RunnerState, Settled, Source};

impl Partition {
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

    /// On the leader, reports when a watermark may have moved. It closes when the partition does.
    pub fn watch_progress(&self) -> watch::Receiver<()> {
        self.0.progress.clone()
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
}
