//! The partition as a pipeline's sink: which runner may write to it, and which inputs have their outcome here.

use std::collections::BTreeMap;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use super::Epoch;
use crate::cluster::catalog::{PartitionId, PipelineId};
use crate::partition::{OffsetSet, PartitionError};

/// One input partition of one pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Source {
    pub pipeline: PipelineId,
    pub input: PartitionId,
}

/// Where a batch of outcomes comes from. It is stored in the same entry as the batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub source: Source,
    pub epoch: Epoch,
    /// The input offsets that the batch settles.
    pub offsets: OffsetSet,
    /// The last watermark that the runner committed to its input.
    pub watermark: Offset,
}

/// The input offsets of one source that are done, as far as one sink knows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settled {
    /// Everything below this counts as settled.
    pub floor: Offset,
    /// From the floor up, the offsets whose outcomes are in this sink. The runner's span bounds their number.
    pub offsets: OffsetSet,
}

/// How many of an origin's offsets are settled already.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overlap {
    None,
    Partial,
    Complete,
}

impl Settled {
    pub fn contains(&self, offset: Offset) -> bool {
        offset < self.floor || self.offsets.contains(offset)
    }

    fn overlap(&self, offsets: &OffsetSet) -> Overlap {
        if !offsets.iter().any(|offset| self.contains(offset)) {
            Overlap::None
        } else if offsets.iter().all(|offset| self.contains(offset)) {
            Overlap::Complete
        } else {
            Overlap::Partial
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sinks(BTreeMap<Source, Writer>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Writer {
    epoch: Epoch,
    settled: Settled,
}

impl Sinks {
    /// Any runner can fence next.
    pub(super) fn unfenced(sources: &BTreeMap<Source, Settled>) -> Sinks {
        let writer = |settled: &Settled| Writer { epoch: Epoch::default(), settled: settled.clone() };
        Sinks(sources.iter().map(|(&source, settled)| (source, writer(settled))).collect())
    }

    /// The epoch of the source's last fence.
    pub fn epoch(&self, source: Source) -> Option<Epoch> {
        self.0.get(&source).map(|writer| writer.epoch)
    }

    pub fn settled(&self, source: Source) -> Settled {
        self.0.get(&source).map(|writer| writer.settled.clone()).unwrap_or_default()
    }

    /// Only the runner that fenced last may settle: any other does not know all that is done.
    pub fn check(&self, origin: &Origin) -> Result<Overlap, PartitionError> {
        match self.0.get(&origin.source) {
            Some(writer) if writer.epoch == origin.epoch => Ok(writer.settled.overlap(&origin.offsets)),
            _ => Err(PartitionError::Fenced { epoch: origin.epoch }),
        }
    }

    pub(super) fn pipelines(&self) -> impl Iterator<Item = PipelineId> {
        self.0.keys().map(|source| source.pipeline)
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = (Source, &Settled)> {
        self.0.iter().map(|(&source, writer)| (source, &writer.settled))
    }

    /// Forgets what lies past each input's end. The input may have lost its last epochs too, so any can fence next.
    pub(super) fn rewind(&mut self, ends: &BTreeMap<PartitionId, Offset>) {
        for (source, Writer { epoch, settled }) in &mut self.0 {
            let end = ends.get(&source.input).copied().unwrap_or_default();
            (*epoch, settled.floor) = (Epoch::default(), settled.floor.min(end));
            settled.offsets.remove_from(end);
        }
    }

    pub(super) fn fence(&mut self, source: Source, epoch: Epoch) {
        self.0.entry(source).or_default().epoch = epoch;
    }

    pub(super) fn settle(&mut self, origin: &Origin) {
        let settled = &mut self.0.entry(origin.source).or_default().settled;
        settled.floor = settled.floor.max(origin.watermark);
        settled.offsets.union_with(&origin.offsets);
        settled.offsets.remove_below(settled.floor);
    }

    pub(super) fn forget(&mut self, pipeline: PipelineId) {
        self.0.retain(|source, _| source.pipeline != pipeline);
    }
}
