//! A stopped node's partitions, for recovery: what is left of each, and making it the only replica. Blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fatwood_storage::batch::Batch;
use fatwood_storage::{LogError, Offset};
use uuid::Uuid;

use super::folders::Folders;
use super::replica::Replica;
use super::sequencer::Sequenced;
use super::state::{Command, Incarnation, Plan, Remnant};
use super::{PartitionsError, Source};
use crate::cluster::catalog::{Catalog, PartitionId, PipelineId, Topic};
use crate::cluster::{NodeId, Proposal, Remains, StartError, Term, now_ms};
use crate::manifest::Start;

const READ_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SalvageError {
    #[error(transparent)]
    Folders(#[from] PartitionsError),
    #[error("cannot recover the partition in {}: {reason}", folder.display())]
    Partition { folder: PathBuf, reason: StartError },
}

/// What this node has of one partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holding {
    Copy { end: Offset, last_timestamp: Option<i64> },
    Nothing,
    Damaged,
}

pub struct Salvage {
    /// Of every partition in the catalog.
    pub holdings: BTreeMap<PartitionId, Holding>,
    /// Partitions that are newer than this node's catalog.
    pub unknown: BTreeSet<PartitionId>,
    /// The newest that any of them has seen.
    pub term: Term,
    plan: Plan,
    folders: Folders,
}

impl Salvage {
    /// Opens one log at a time, however many there are.
    pub fn survey(data: &Path, cluster: Uuid, catalog: &Catalog) -> Result<Salvage, SalvageError> {
        let (folders, found) = Folders::open(data, cluster)?;
        let (mut unknown, mut term) = (found.partitions, Term(0));
        let (mut holdings, mut remnants) = (BTreeMap::new(), BTreeMap::new());
        for id in catalog.topics.values().flat_map(Topic::partitions) {
            let folder = folders.path(id);
            let (holding, remnant) = match unknown.remove(&id).then(|| examine(&folder)) {
                None => (Holding::Nothing, Remnant::default()),
                Some(Ok((holding, remnant, seen))) => {
                    term = term.max(seen);
                    (holding, remnant)
                }
                Some(Err(reason)) if reason.is_damage() => (Holding::Damaged, Remnant::default()),
                Some(Err(reason)) => return Err(SalvageError::Partition { folder, reason }),
            };
            holdings.insert(id, holding);
            remnants.insert(id, remnant);
        }
        unknown.retain(|id| !catalog.has_deleted(id.topic));
        let read = catalog.pipelines.values().flat_map(|pipeline| catalog.read_by(pipeline));
        let starts = BTreeMap::from_iter(read.map(|(input, pipeline, start)| (Source { pipeline, input }, start)));
        let reads_all = |source| starts.get(&source) == Some(&Start::Earliest);
        let plan = Plan::new(&remnants, Incarnation(rand::random()), reads_all);
        Ok(Salvage { holdings, unknown, term, plan, folders })
    }

    /// The offset that the partition's next record will get.
    pub fn end(&self, id: PartitionId) -> Offset {
        match self.holdings.get(&id) {
            Some(&Holding::Copy { end, .. }) => end,
            _ => Offset::ZERO,
        }
    }

    /// At most how many records the pipeline will answer again.
    pub fn repeats(&self, pipeline: PipelineId) -> u64 {
        self.plan.repeats.get(&pipeline).copied().unwrap_or(0)
    }

    /// Visits every batch of a partition that can still be read.
    pub fn scan(&self, id: PartitionId, mut visit: impl FnMut(&Batch)) -> Result<(), SalvageError> {
        let end = self.end(id);
        if end == Offset::ZERO {
            return Ok(());
        }
        with_log(self.folders.path(id), |remains| {
            let mut next = remains.log().start_offset();
            while next < end {
                next = match remains.log().read(next, end, READ_BYTES) {
                    Ok(batches) => batches.iter().inspect(|batch| visit(batch)).fold(end, |_, last| last.next_offset()),
                    Err(LogError::Damaged(damage)) if damage.offsets.end > next => damage.offsets.end,
                    Err(error) => return Err(error.into()),
                };
            }
            Ok(())
        })
    }

    /// Makes `node` the only voter of every partition, and appends the `additions` to theirs.
    pub fn seize(
        &self,
        node: NodeId,
        term: Term,
        mut additions: BTreeMap<PartitionId, Vec<Batch>>,
    ) -> Result<(), SalvageError> {
        let damaged = self.holdings.iter().filter(|(_, holding)| **holding == Holding::Damaged).map(|(id, _)| id);
        // An unknown one would wake with its old members, if its topic were to grow again.
        for &id in damaged.chain(&self.unknown) {
            let failed = |reason| PartitionsError::Folder { folder: self.folders.path(id), reason };
            self.folders.set_aside(id).map_err(failed)?;
        }
        for (&id, rewind) in &self.plan.rewinds {
            let batches = additions.remove(&id).unwrap_or_default();
            let entries = closing_entries(vec![Command::Rewound(rewind.clone())], self.end(id), batches);
            with_log(self.folders.path(id), |remains| remains.seize(node, term, entries))?;
        }
        Ok(())
    }

    /// The mark on disk may be of a version that only the lost majority reached, and which is now given again.
    pub fn note_founded(&self, version: u64) -> Result<(), SalvageError> {
        Ok(self.folders.note_founded(version).map_err(PartitionsError::from)?)
    }
}

pub(super) fn with_log(
    folder: PathBuf,
    work: impl FnOnce(Remains) -> Result<(), StartError>,
) -> Result<(), SalvageError> {
    Remains::open(&folder).and_then(work).map_err(|reason| SalvageError::Partition { folder, reason })
}

/// The `commands` and then the `batches`, for a log that ends at `end`.
pub(super) fn closing_entries(commands: Vec<Command>, mut end: Offset, batches: Vec<Batch>) -> Vec<Proposal> {
    let mut entries = Vec::from_iter(commands.into_iter().map(|command| Sequenced { command, records: None }));
    for batch in batches {
        let base_offset = end;
        end = end + i64::from(batch.record_count());
        entries
            .push(Sequenced { command: Command::Produced { time_ms: now_ms() }, records: Some((base_offset, batch)) });
    }
    entries.into_iter().map(Proposal::from).collect()
}

fn examine(folder: &Path) -> Result<(Holding, Remnant, Term), StartError> {
    let mut replica = Replica::default();
    let remains = Remains::open(folder)?;
    let term = remains.replay(&mut replica)?;
    let (log, state) = (remains.log(), std::mem::take(&mut *replica.committed.write()));
    let last = log.read(Offset(state.end.0 - 1), state.end, 0).ok().and_then(|mut batches| batches.pop());
    let last_timestamp = last.map(|batch| batch.max_timestamp()).filter(|&timestamp| timestamp >= 0);
    let is_unfilled = log.next_index() == 0;
    let holding = if is_unfilled { Holding::Nothing } else { Holding::Copy { end: state.end, last_timestamp } };
    Ok((holding, Remnant { start: log.start_offset().max(state.start), state }, term))
}
