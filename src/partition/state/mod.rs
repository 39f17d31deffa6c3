//! What a partition knows besides its records, and the commands in its log that change it.
//!
//! Every replica applies the same commands to reach the same [`State`], and applying never refuses one: the
//! sequencer has checked it already.
//!
//! Commands and checkpoints are stored with postcard, which writes positions and no names. So a type in this folder
//! never changes once released: a new shape is a new variant at the end of [`Command`] or [`Checkpoint`].

mod inputs;
mod producers;
mod sinks;

use std::borrow::Cow;
use std::collections::BTreeSet;

use fatwood_storage::Offset;
use fatwood_storage::batch::Batch;
use serde::{Deserialize, Serialize};

pub use self::inputs::{Epoch, Progress, RunnerState};
pub(super) use self::producers::Novelty;
pub(super) use self::sinks::Overlap;
pub use self::sinks::{Origin, Settled, Source};
use self::{inputs::Inputs, producers::Producers, sinks::Sinks};
use super::OffsetSet;
use crate::cluster::catalog::{PartitionId, PipelineId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Command {
    /// A producer's batch. The time is the leader's, so that every replica expires the same producers.
    Produced {
        time_ms: i64,
    },
    /// A batch of a pipeline's outcomes: the result and the progress in one write.
    Settled(Origin),
    Fenced {
        source: Source,
        epoch: Epoch,
    },
    RunnerStarted {
        pipeline: PipelineId,
        epoch: Epoch,
        watermark: Offset,
        sinks: Vec<PartitionId>,
    },
    Advanced {
        pipeline: PipelineId,
        watermark: Offset,
        dropped: u64,
    },
    SinksRetired {
        pipeline: PipelineId,
        sinks: Vec<PartitionId>,
        settled: OffsetSet,
    },
    Forgotten {
        pipeline: PipelineId,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Checkpoint<'a> {
    V1(Cow<'a, State>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    /// The offset that the next record gets.
    pub end: Offset,
    pub producers: Producers,
    pub inputs: Inputs,
    pub sinks: Sinks,
}

impl State {
    /// Applies one entry. Its batch, if it has one, takes the offsets from `end` on.
    pub fn apply(&mut self, command: &Command, batch: Option<&Batch>) {
        match command {
            Command::Produced { time_ms } => {
                if let Some(batch) = batch {
                    self.producers.record(batch, self.end, *time_ms);
                }
            }
            Command::Settled(origin) => self.sinks.settle(origin),
            Command::Fenced { source, epoch } => self.sinks.fence(*source, *epoch),
            Command::RunnerStarted { pipeline, epoch, watermark, sinks } => {
                self.inputs.start(*pipeline, *epoch, *watermark, sinks);
            }
            Command::Advanced { pipeline, watermark, dropped } => self.inputs.advance(*pipeline, *watermark, *dropped),
            Command::SinksRetired { pipeline, sinks, settled } => self.inputs.retire(*pipeline, sinks, settled),
            Command::Forgotten { pipeline } => {
                self.inputs.forget(*pipeline);
                self.sinks.forget(*pipeline);
            }
        }
        if let Some(batch) = batch {
            self.end = self.end + i64::from(batch.record_count());
        }
    }

    /// The pipelines that read from this partition or write to it.
    pub fn pipelines(&self) -> BTreeSet<PipelineId> {
        self.inputs.pipelines().chain(self.sinks.pipelines()).collect()
    }
}
