//! How pipelines carry on exactly from logs that a backup cut while they were being written. It does no I/O.
//!
//! A backup makes three passes over the partitions, and each begins when the last has ended.
//!
//! 1. It takes a checkpoint of each. A sink's floor then is a watermark that its input has committed already.
//! 2. It notes a *progress point* in each log. Pipelines resume from their watermarks there, which are at or above
//!    those floors.
//! 3. It makes each log's [`Cut`], and cuts an input again while a sink holds outcomes that it does not cover.
//!
//! Every outcome below such a watermark was committed before the third pass, so the cuts hold it. Above it, a sink
//! holds exactly what its checkpoint lists and what the origins of its later entries name. The floors at the cuts are
//! of no use: they may have passed outcomes that another sink's cut lacks.
//!
//! An input's log forgets closings as its watermark passes them, so those from the progress point on are told again.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use fatwood_storage::Offset;
use fatwood_storage::batch::Batch;
use serde::{Deserialize, Serialize};

use super::{Closings, Command, Incarnation, Settled, Source, State};
use crate::cluster::Point;
use crate::cluster::catalog::{PartitionId, PipelineId};
use crate::partition::OffsetSet;

/// Where a backup ends one log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cut {
    pub end: Point,
    /// As an input: pipelines that have started before the end.
    readers: BTreeSet<PipelineId>,
    /// As a sink: the outcomes before the end answer nothing from this offset on.
    reaches: Vec<(Source, Offset)>,
}

impl Cut {
    /// `readers` are read before `end`, and the `later` state after it, so that both err towards cutting again.
    pub(in crate::partition) fn new(readers: BTreeSet<PipelineId>, end: Point, later: &State) -> Cut {
        let reach = |settled: &Settled| settled.offsets.end().unwrap_or(settled.floor);
        let reaches = later.sinks.sources().map(|(source, settled)| (source, reach(settled)));
        Cut { end, readers, reaches: reaches.filter(|&(_, reach)| reach > Offset::ZERO).collect() }
    }

    /// The inputs to cut again, now that the `fresh` cuts have been made. Each round moves one step upstream.
    ///
    /// A closing takes no offset, so nothing shows whether a cut has the one that an outcome follows from. The input of a
    /// pipeline that `has_windows` is therefore always cut after its sinks.
    pub fn overtaken(
        fresh: &BTreeSet<PartitionId>,
        cuts: &BTreeMap<PartitionId, Cut>,
        has_windows: impl Fn(PipelineId) -> bool,
    ) -> BTreeSet<PartitionId> {
        let falls_short = |(source, reach): &&(Source, Offset)| {
            let input = cuts.get(&source.input);
            let lacks = |input: &Cut| input.end.offset < *reach || !input.readers.contains(&source.pipeline);
            input.is_some_and(|input| lacks(input) || has_windows(source.pipeline))
        };
        fresh.iter().flat_map(|id| &cuts[id].reaches).filter(falls_short).map(|(source, _)| source.input).collect()
    }
}

/// Where one pipeline resumes in its input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resume {
    pub watermark: Offset,
    pub dropped: u64,
    /// What all its sinks hold from the watermark up.
    pub settled: OffsetSet,
}

/// What one partition's log says, and once it is [reconciled](Standing::reconcile), what it is told at a restore.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub(super) readers: BTreeMap<PipelineId, Resume>,
    pub(super) sinks: BTreeMap<Source, Settled>,
    /// Told in entries of their own.
    #[serde(skip)]
    closings: BTreeMap<PipelineId, Closings>,
}

impl Standing {
    /// Tells each input what its sinks hold, and each sink where its inputs resume.
    pub fn reconcile(all: &mut BTreeMap<PartitionId, Standing>) {
        for id in Vec::from_iter(all.keys().copied()) {
            let mut sinks = all.get_mut(&id).map(|standing| std::mem::take(&mut standing.sinks)).unwrap_or_default();
            for (source, held) in &mut sinks {
                if let Some(resume) =
                    all.get_mut(&source.input).and_then(|input| input.readers.get_mut(&source.pipeline))
                {
                    // A floor above the watermark shows that the input has lost records, which must stay known.
                    held.floor = held.floor.max(resume.watermark);
                    held.offsets.remove_below(held.floor);
                    resume.settled.union_with(&held.offsets);
                }
            }
            all.entry(id).or_default().sinks = sinks;
        }
    }

    pub(in crate::partition) fn into_commands(mut self, incarnation: Incarnation) -> Vec<Command> {
        let closings = std::mem::take(&mut self.closings).into_iter();
        let closed =
            closings.map(|(pipeline, closings)| Command::WindowsClosed { pipeline, closings: closings.to_vec() });
        [Command::Restored { incarnation, standing: self }].into_iter().chain(closed).collect()
    }
}

/// Follows one log from its checkpoint to its cut.
pub(in crate::partition) struct Trace {
    state: State,
    progress_index: u64,
    /// From the progress point on.
    readers: Option<BTreeMap<PipelineId, Resume>>,
    /// With the checkpoint's floors, which never rise here.
    sinks: BTreeMap<Source, Settled>,
    /// The checkpoint's, and all since.
    closings: BTreeMap<PipelineId, Closings>,
}

impl Trace {
    pub fn new(checkpoint: State, progress_index: u64) -> Trace {
        let sinks = checkpoint.sinks.sources().map(|(source, settled)| (source, settled.clone())).collect();
        Trace { closings: checkpoint.closings.clone(), state: checkpoint, progress_index, readers: None, sinks }
    }

    pub fn apply(&mut self, index: u64, command: &Command, batch: Option<&Batch>) {
        if index >= self.progress_index && self.readers.is_none() {
            self.readers = Some(self.state.inputs.resumes().collect());
        }
        self.state.apply(command, batch);
        match (command, &mut self.readers) {
            (Command::Settled(origin), _) => {
                self.sinks.entry(origin.source).or_default().offsets.union_with(&origin.offsets)
            }
            (Command::WindowsClosed { pipeline, closings }, _) => {
                self.closings.entry(*pipeline).or_default().extend(closings.iter().copied())
            }
            // One that is newer than the progress point resumes where it began.
            (Command::RunnerStarted { .. }, Some(readers)) => {
                self.state.inputs.resumes().for_each(|(pipeline, first)| _ = readers.entry(pipeline).or_insert(first));
            }
            _ => {}
        }
    }

    /// Leaves out the pipelines that the partition has forgotten.
    pub fn finish(self) -> Standing {
        let Trace { state, readers, mut sinks, mut closings, .. } = self;
        let mut readers = readers.unwrap_or_else(|| state.inputs.resumes().collect());
        readers.retain(|&pipeline, _| state.inputs.progress(pipeline).is_some());
        sinks.retain(|&source, _| state.sinks.epoch(source).is_some());
        closings
            .retain(|pipeline, closings| readers.get(pipeline).map(|it| closings.forget_below(it.watermark)).is_some());
        Standing { readers, sinks, closings }
    }
}
