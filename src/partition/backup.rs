//! A partition's part in a backup: what its leader is asked while it is cut, and how its log is read and rebuilt.

use std::collections::BTreeMap;
use std::path::Path;

use fatwood_storage::Entry;
use fatwood_storage::batch::Batch;
use serde::{Deserialize, Serialize};

use super::folders::Folders;
use super::orders::Order;
use super::replica::{decode_command, decode_state};
use super::salvage::{closing_entries, with_log};
use super::state::{Cut, Incarnation, Standing, Trace};
use super::{OrderError, Partition, PartitionError, PartitionsError, SalvageError};
use crate::cluster::catalog::PartitionId;
use crate::cluster::{Baseline, DecodeError, Point, Proposal, Remains, Seat, Term};

/// Asks where the log starts, and for a checkpoint of all that was committed before the order was given.
#[derive(Clone, Serialize, Deserialize)]
pub struct TakeBaseline;

impl Order for TakeBaseline {
    const NAME: &'static str = "order.take_baseline";
    type Answer = (Point, Baseline);

    async fn carry_out(self, partition: &Partition) -> Result<Self::Answer, OrderError> {
        partition.confirm().await?;
        Ok(partition.group().baseline().await.map_err(PartitionError::from)?)
    }
}

/// Asks for a cut after all that was committed before the order was given, and for the leader's term.
#[derive(Clone, Serialize, Deserialize)]
pub struct MakeCut;

impl Order for MakeCut {
    const NAME: &'static str = "order.make_cut";
    type Answer = (Cut, Term);

    async fn carry_out(self, partition: &Partition) -> Result<Self::Answer, OrderError> {
        let readers = partition.state().readers();
        partition.confirm().await?;
        let end = partition.group().applied();
        let cut = Cut::new(readers, end, &partition.state());
        Ok((cut, partition.term()))
    }
}

/// Reads a copied log for what it says about pipelines.
pub struct Replay {
    /// The first entry that the checkpoint does not cover.
    from_index: u64,
    trace: Trace,
}

impl Replay {
    pub fn new(baseline: &Baseline, progress_index: u64) -> Result<Replay, DecodeError> {
        let (point, state) = baseline.decode()?;
        Ok(Replay { from_index: point.index, trace: Trace::new(decode_state(&state)?, progress_index) })
    }

    pub fn read(&mut self, entries: &[Entry]) -> Result<(), DecodeError> {
        for entry in entries.iter().filter(|entry| entry.index >= self.from_index) {
            if let Some(proposal) = Proposal::stored_in(entry.clone())? {
                self.trace.apply(entry.index, &decode_command(&proposal)?, proposal.batch());
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Standing {
        self.trace.finish()
    }
}

/// The partitions of a node that is being restored. One log is open at a time. Blocks.
pub struct Rebuild {
    folders: Folders,
    open: Option<(PartitionId, Remains)>,
}

impl Rebuild {
    pub fn begin(data: &Path, seat: &Seat) -> Result<Rebuild, SalvageError> {
        Ok(Rebuild { folders: Folders::open(data, seat.cluster)?.0, open: None })
    }

    pub fn append(&mut self, id: PartitionId, entries: &[Entry]) -> Result<(), SalvageError> {
        let folder = self.folders.path(id);
        let failed = |reason| SalvageError::Partition { folder: folder.clone(), reason };
        let remains = match self.open.take() {
            Some((open, remains)) if open == id => remains,
            _ => Remains::open(&folder).map_err(failed)?,
        };
        remains.log().append(entries).map_err(|error| failed(error.into()))?;
        self.open = Some((id, remains));
        Ok(())
    }

    /// Follows the partition's last entries.
    pub fn close(&mut self, id: PartitionId, baseline: &Baseline) -> Result<(), SalvageError> {
        let folder = self.folders.path(id);
        let remains = self.open.take().map_or_else(|| Remains::open(&folder), |(_, remains)| Ok(remains));
        remains
            .and_then(|remains| remains.rest_on(baseline))
            .map_err(|reason| SalvageError::Partition { folder, reason })
    }

    /// Makes the seat's node the only voter of every partition, tells each its standing, and appends the `additions`.
    pub fn finish(
        self,
        seat: &Seat,
        term: Term,
        catalog_version: u64,
        standings: BTreeMap<PartitionId, Standing>,
        mut additions: BTreeMap<PartitionId, Vec<Batch>>,
    ) -> Result<(), SalvageError> {
        let incarnation = Incarnation(rand::random());
        for (id, standing) in standings {
            let (commands, batches) = (standing.into_commands(incarnation), additions.remove(&id).unwrap_or_default());
            with_log(self.folders.path(id), |remains| {
                remains.seize(seat.node, term, closing_entries(commands, remains.log().next_offset(), batches))
            })?;
        }
        Ok(self.folders.note_founded(catalog_version).map_err(PartitionsError::from)?)
    }
}
