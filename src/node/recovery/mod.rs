//! Restarts a cluster that has lost its majority, from one stopped node's folder. Everything here blocks.
//!
//! A mark keeps the folder from serving until the last step is done. Every step can be repeated, so a recovery that
//! was interrupted is simply run again.

mod report;
mod restore;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use fatwood_storage::{DataFolder, FolderError};

pub use self::restore::restore;
use crate::cluster::catalog::{PartitionId, Topic};
use crate::cluster::{IdentityError, MetadataError, NodeId, Seat, Survivor, Term, replace};
use crate::coordinator::{OFFSETS_TOPIC, Overshoots};
use crate::partition::{Holding, Salvage, SalvageError};

const MARK_FILE: &str = "recovering";
/// More elections than the lost majority is likely to have held. Kafka clients ignore a leader whose epoch is lower
/// than one they have seen, and find where the log was cut by asking where their last epoch ends.
const TERMS_SKIPPED: u64 = 1000;

#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error("{} holds no node; name a surviving node's folder with --data", .0.display())]
    NoNode(PathBuf),
    #[error("the node in {} is running; stop it first", .0.display())]
    Running(PathBuf),
    #[error(
        "node {0} is alone and has all its partitions, so there is nothing to recover; start it with `fatwood serve`"
    )]
    Whole(NodeId),
    #[error("node {0} had not finished joining its cluster, or was removed from it; recover from another node")]
    NoMember(NodeId),
    #[error("the recovery of {} was interrupted; run `fatwood cluster recover` on it again", .0.display())]
    Unfinished(PathBuf),
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    Identity(#[from] IdentityError),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error(transparent)]
    Partitions(#[from] SalvageError),
}

/// A recovery that has changed nothing yet. It displays as what would be kept and what may be lost.
pub struct Recovery {
    survivor: Survivor,
    salvage: Salvage,
    /// For each partition of the offsets topic.
    overshoots: BTreeMap<PartitionId, Overshoots>,
    data: DataFolder,
}

impl Recovery {
    pub fn plan(path: &Path) -> Result<Recovery, RecoveryError> {
        // Before the folder is opened, which would make one.
        let seat = Seat::load(path)?.ok_or_else(|| RecoveryError::NoNode(path.to_owned()))?;
        let data = DataFolder::open(path).map_err(|error| match error {
            FolderError::InUse(path) => RecoveryError::Running(path),
            error => error.into(),
        })?;
        let survivor = Survivor::read(path, seat)?;
        let (node, catalog) = (survivor.seat.node, &survivor.catalog);
        if !catalog.nodes.contains_key(&node) {
            return Err(RecoveryError::NoMember(node));
        }
        let salvage = Salvage::survey(path, survivor.seat.cluster, catalog)?;
        let has_all = salvage.holdings.values().all(|holding| matches!(holding, Holding::Copy { .. }));
        if catalog.nodes.len() == 1 && has_all && Recovery::check_finished(&data).is_ok() {
            return Err(RecoveryError::Whole(node));
        }
        let mut overshoots = BTreeMap::<_, Overshoots>::new();
        for id in catalog.topics.get(OFFSETS_TOPIC).into_iter().flat_map(Topic::partitions) {
            let found = overshoots.entry(id).or_default();
            salvage.scan(id, |batch| found.read(batch, |partition| salvage.end(partition)))?;
        }
        Ok(Recovery { survivor, salvage, overshoots, data })
    }

    pub fn node(&self) -> NodeId {
        self.survivor.seat.node
    }

    pub fn carry_out(self) -> Result<(), RecoveryError> {
        let (node, mark) = (self.node(), self.data.path().join(MARK_FILE));
        // One term for all, since a partition without a copy has none of its own to go by.
        let term = Term(self.survivor.term.max(self.salvage.term).0 + TERMS_SKIPPED);
        replace(&mark, "`fatwood cluster recover` has not finished.")?;
        let corrections = self.overshoots.iter().map(|(&id, overshoots)| (id, overshoots.corrections())).collect();
        let redrives = self.survivor.catalog.rewind_redrives(|partition| self.salvage.end(partition));
        self.salvage.seize(node, term, corrections)?;
        let version = self.survivor.seize(term, redrives)?;
        self.salvage.note_founded(version)?;
        let unmark = || -> io::Result<()> {
            fs::remove_file(&mark)?;
            File::open(self.data.path())?.sync_all()
        };
        Ok(unmark().map_err(|reason| IdentityError::Io { path: mark.clone(), reason })?)
    }

    /// Some groups of a half-recovered folder follow the old cluster, and some the new.
    pub(super) fn check_finished(data: &DataFolder) -> Result<(), RecoveryError> {
        if data.path().join(MARK_FILE).exists() {
            Err(RecoveryError::Unfinished(data.path().to_owned()))
        } else {
            Ok(())
        }
    }
}
