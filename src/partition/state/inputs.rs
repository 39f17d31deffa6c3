//! The partition as a pipeline's input: which runner works it, and how far the pipeline has come.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use super::restore::Resume;
use crate::cluster::catalog::{PartitionId, PipelineId};
use crate::partition::{OffsetSet, PartitionError, Settled};

/// Numbers the starts of runners on one input partition. A later start has a greater epoch, and fences the earlier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Epoch(pub u64);

impl fmt::Display for Epoch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// What a runner learns from its input when it starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunnerState {
    pub epoch: Epoch,
    pub watermark: Offset,
    /// Every sink that may hold outcomes, those of earlier runners too. The runner must fence them all.
    pub sinks: Vec<PartitionId>,
    /// What sinks that have left the list had settled, from the watermark up.
    pub settled: OffsetSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Every offset below this is settled or needs no outcome.
    pub watermark: Offset,
    /// How many records below the watermark were dropped.
    pub dropped: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    /// Outlives a forgotten pipeline, so that no epoch is ever given twice.
    last_epoch: Epoch,
    readers: BTreeMap<PipelineId, Reader>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Reader {
    epoch: Epoch,
    watermark: Offset,
    dropped: u64,
    sinks: BTreeSet<PartitionId>,
    settled: OffsetSet,
}

impl Inputs {
    pub fn next_epoch(&self) -> Epoch {
        Epoch(self.last_epoch.0 + 1)
    }

    /// The pipeline's watermark, if `epoch` is that of its current runner.
    pub fn check(&self, pipeline: PipelineId, epoch: Epoch) -> Result<Offset, PartitionError> {
        let reader = self.readers.get(&pipeline).filter(|reader| reader.epoch == epoch);
        reader.map(|reader| reader.watermark).ok_or(PartitionError::Fenced { epoch })
    }

    pub fn runner(&self, pipeline: PipelineId) -> Option<RunnerState> {
        self.readers.get(&pipeline).map(|reader| RunnerState {
            epoch: reader.epoch,
            watermark: reader.watermark,
            sinks: reader.sinks.iter().copied().collect(),
            settled: reader.settled.clone(),
        })
    }

    pub fn progress(&self, pipeline: PipelineId) -> Option<Progress> {
        self.readers.get(&pipeline).map(|reader| Progress { watermark: reader.watermark, dropped: reader.dropped })
    }

    /// The first offset that some pipeline still needs.
    pub fn lowest_watermark(&self) -> Option<Offset> {
        self.readers.values().map(|reader| reader.watermark).min()
    }

    pub(super) fn pipelines(&self) -> impl Iterator<Item = PipelineId> {
        self.readers.keys().copied()
    }

    /// Only a pipeline's first start sets its watermark.
    pub(super) fn start(&mut self, pipeline: PipelineId, epoch: Epoch, watermark: Offset, sinks: &[PartitionId]) {
        let first = Reader { epoch, watermark, dropped: 0, sinks: BTreeSet::new(), settled: OffsetSet::default() };
        let reader = self.readers.entry(pipeline).or_insert(first);
        reader.epoch = epoch;
        reader.sinks.extend(sinks);
        self.last_epoch = epoch;
    }

    pub(super) fn advance(&mut self, pipeline: PipelineId, watermark: Offset, dropped: u64) {
        if let Some(reader) = self.readers.get_mut(&pipeline) {
            reader.watermark = watermark;
            reader.dropped = reader.dropped.saturating_add(dropped);
            reader.settled.remove_below(watermark);
        }
    }

    pub(super) fn retire(&mut self, pipeline: PipelineId, sinks: &[PartitionId], settled: &OffsetSet) {
        if let Some(reader) = self.readers.get_mut(&pipeline) {
            reader.sinks.retain(|sink| !sinks.contains(sink));
            reader.settled.union_with(settled);
            reader.settled.remove_below(reader.watermark);
        }
    }

    /// Like [`Inputs::restore`], with the count of drops as it is.
    pub(super) fn resume(&mut self, pipeline: PipelineId, Settled { floor, offsets }: &Settled) {
        let dropped = self.progress(pipeline).map_or(0, |progress| progress.dropped);
        self.restore(pipeline, Resume { watermark: *floor, dropped, settled: offsets.clone() });
    }

    /// Leaves the pipeline with no runner, and with all its sinks retired: some may not exist any more.
    pub(super) fn restore(&mut self, pipeline: PipelineId, Resume { watermark, dropped, settled }: Resume) {
        let (epoch, sinks) = Default::default();
        self.readers.insert(pipeline, Reader { epoch, watermark, dropped, sinks, settled });
    }

    /// How far each pipeline has come, with what its retired sinks hold.
    pub(super) fn resumes(&self) -> impl Iterator<Item = (PipelineId, Resume)> {
        self.readers.iter().map(|(&pipeline, Reader { watermark, dropped, settled, .. })| {
            (pipeline, Resume { watermark: *watermark, dropped: *dropped, settled: settled.clone() })
        })
    }

    pub(super) fn forget(&mut self, pipeline: PipelineId) {
        self.readers.remove(&pipeline);
    }
}
