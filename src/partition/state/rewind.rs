//! How pipelines carry on after their logs have each been cut back to a different moment. It does no I/O.
//!
//! A sink may know of input that is gone, whose offsets new records will take. And an input's watermark may have
//! passed outcomes that its sinks no longer hold. It is safe to plan again after part of a plan was applied.

use std::collections::BTreeMap;
use std::fmt;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use super::{Settled, Source, State};
use crate::cluster::catalog::{PartitionId, PipelineId};
use crate::partition::OffsetSet;

/// Tells the records that were written after a rewind from those that had the same offsets before it. It is random,
/// because no count can be trusted to have survived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incarnation(pub u32);

impl fmt::Display for Incarnation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:08x}", self.0)
    }
}

/// What one partition is told. No runner from before may be alive, since their fences are lifted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rewind {
    pub incarnation: Incarnation,
    /// As an input: where each pipeline resumes, and what all its sinks hold from there on.
    pub readers: BTreeMap<PipelineId, Settled>,
    /// As a sink: where each input ends now.
    pub ends: BTreeMap<PartitionId, Offset>,
}

/// What is left of one partition.
#[derive(Default)]
pub struct Remnant {
    /// The first offset that its log holds.
    pub start: Offset,
    pub state: State,
}

pub struct Plan {
    pub rewinds: BTreeMap<PartitionId, Rewind>,
    /// How many records each pipeline had passed that have no outcome here, and so are read again. Drops are among them.
    pub repeats: BTreeMap<PipelineId, u64>,
}

/// What the sinks of one source hold between them.
#[derive(Default)]
struct Evidence {
    /// The highest floor. Below it, some sink has forgotten which outcomes it holds. `None` if no sink holds any.
    floor: Option<Offset>,
    offsets: OffsetSet,
}

impl Plan {
    /// `reads_all` says whether a source began at its input's first record.
    pub fn new(
        remnants: &BTreeMap<PartitionId, Remnant>,
        incarnation: Incarnation,
        reads_all: impl Fn(Source) -> bool,
    ) -> Plan {
        let end_of = |input| remnants.get(&input).map_or(Offset::ZERO, |remnant| remnant.state.end);
        let (mut rewinds, mut repeats) = (BTreeMap::new(), BTreeMap::new());
        for (&id, remnant) in remnants {
            let ends = remnant.state.sinks.sources().map(|(source, _)| (source.input, end_of(source.input))).collect();
            rewinds.insert(id, Rewind { incarnation, readers: BTreeMap::new(), ends });
        }
        for (source, Evidence { floor, mut offsets }) in gather(remnants) {
            let (Some(input), Some(rewind)) = (remnants.get(&source.input), rewinds.get_mut(&source.input)) else {
                continue;
            };
            let passed = input.state.inputs.progress(source.pipeline).map(|progress| progress.watermark);
            let from = floor.or(passed.filter(|_| !reads_all(source))).unwrap_or(input.start);
            let from = from.clamp(input.start, input.state.end);
            let passed = passed.unwrap_or(from).max(from);
            let missing = offsets.gaps(from..passed);
            *repeats.entry(source.pipeline).or_default() +=
                missing.iter().map(|gap| (gap.end - gap.start) as u64).sum::<u64>();
            let floor = missing.first().map_or(passed, |gap| gap.start);
            offsets.remove_below(floor);
            offsets.remove_from(input.state.end);
            rewind.readers.insert(source.pipeline, Settled { floor, offsets });
        }
        Plan { rewinds, repeats }
    }
}

/// Every sink counts, on the input's list or not: the list may be older than the sink, or newer.
fn gather(remnants: &BTreeMap<PartitionId, Remnant>) -> BTreeMap<Source, Evidence> {
    let mut all = BTreeMap::<Source, Evidence>::new();
    for (&input, Remnant { state, .. }) in remnants {
        for pipeline in state.inputs.pipelines() {
            let retired = state.inputs.runner(pipeline).map(|runner| runner.settled).unwrap_or_default();
            all.entry(Source { pipeline, input }).or_default().offsets.union_with(&retired);
        }
        for (source, settled) in state.sinks.sources().filter(|(_, settled)| **settled != Settled::default()) {
            let evidence = all.entry(source).or_default();
            evidence.floor = evidence.floor.max(Some(settled.floor));
            evidence.offsets.union_with(&settled.offsets);
        }
    }
    all
}
