//! Checks all that a stopped node's folder holds, and changes nothing. Everything here blocks.
//!
//! The metadata comes first, since its catalog gives the partitions their names and says which should be here.

mod finding;
mod labels;
mod logs;
mod report;

use std::collections::BTreeSet;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

use fatwood_storage::{DataFolder, FolderError, LogError};

use self::finding::{Finding, Problem, Remedy};
use self::logs::Replica;
pub use self::report::Verification;
use super::Recovery;
use crate::cluster::catalog::{Catalog, PartitionId};
use crate::cluster::{Metadata, NodeId, Seat};
use crate::models;
use crate::partition::Stock;

/// Enough to keep a fast disk busy. Each holds one frame at a time.
const THREADS_MAX: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum VerifyError {
    #[error("{} is not a Fatwood data folder; name a stopped node's folder with --data", .0.display())]
    NoNode(PathBuf),
    #[error("the node in {} is running; stop it first", .0.display())]
    Running(PathBuf),
    #[error("{0}; run this as the node's user, or as root")]
    Forbidden(LogError),
    #[error(transparent)]
    Folder(FolderError),
}

/// What the folder says about its node, as far as it can be read.
#[derive(Default)]
struct Context {
    seat: Option<Seat>,
    catalog: Arc<Catalog>,
    /// Whether the catalog is the latest that the node had, so that what disagrees with it is wrong.
    is_current: bool,
}

impl Context {
    fn node(&self) -> Option<NodeId> {
        self.seat.as_ref().map(|seat| seat.node)
    }

    fn has_peers(&self) -> bool {
        self.catalog.nodes.len() > 1 || self.seat.as_ref().is_some_and(|seat| !seat.addresses.is_empty())
    }

    /// For damage to what says who the node is.
    fn node_remedy(&self) -> Remedy {
        if self.has_peers() { Remedy::Rejoin } else { Remedy::Restore }
    }

    fn partition(&self, id: PartitionId, folder: PathBuf) -> Replica {
        let remedy = match self.catalog.placement(id) {
            // A learner cannot fill a voter.
            Some(placement) if placement.voters.iter().any(|&voter| Some(voter) != self.node()) && self.has_peers() => {
                Remedy::Refill
            }
            None if !self.is_current => self.node_remedy(),
            _ => Remedy::Restore,
        };
        let topic = self.catalog.topic_by_id(id.topic).map(|topic| topic.name.clone());
        Replica { folder, topic, partition: Some(id.index), remedy }
    }
}

impl Verification {
    pub fn of(path: &Path) -> Result<Verification, VerifyError> {
        let data = DataFolder::open_read_only(path).map_err(|error| match error {
            FolderError::InUse(path) => VerifyError::Running(path),
            FolderError::File(error) if error.is_forbidden() => VerifyError::Forbidden(error),
            error => VerifyError::Folder(error),
        })?;
        let mut found = Verification::new(path);
        found.check_format(&data)?;
        let mut context = Context { seat: Seat::load(path).ok().flatten(), ..Context::default() };
        let stock = Stock::take(path);
        found.check_metadata(path, &mut context, &stock);
        found.check_seat(path, &context, &stock);
        let founded = found.check_stock(&context, &stock);
        found.check_partitions(&context, &stock, founded);
        found.check_models(path);
        if let Err(error) = Recovery::check_finished(&data) {
            found.add(Finding::new(Problem::Unfinished, path, Remedy::Recover).because(error));
        }
        found.node = context.node();
        Ok(found)
    }

    fn check_format(&mut self, data: &DataFolder) -> Result<(), VerifyError> {
        let (path, file) = (data.path(), data.format_file());
        match data.has_format() {
            Ok(true) => {}
            Ok(false) if Seat::path(path).exists() => self.add(Finding::new(Problem::Missing, &file, Remedy::Format)),
            Ok(false) => return Err(VerifyError::NoNode(path.to_owned())),
            Err(LogError::DamagedFile { .. }) => self.add(Finding::whole(Problem::Checksum, &file, Remedy::Format)),
            Err(error) if error.is_forbidden() => return Err(VerifyError::Forbidden(error)),
            Err(error) => return Err(VerifyError::Folder(error.into())),
        }
        Ok(())
    }

    /// Leaves the catalog in `context`.
    fn check_metadata(&mut self, data: &Path, context: &mut Context, stock: &Stock) {
        let (folder, remedy) = (Metadata::folder(data), context.node_remedy());
        if !folder.exists() {
            if Seat::path(data).exists() || !stock.folders.is_empty() {
                self.add(Finding::new(Problem::Missing, &folder, remedy));
            }
            return;
        }
        let faults_before = self.faults.len();
        let replica = Replica { folder: folder.clone(), topic: None, partition: None, remedy };
        let Some(stopped) = self.check_logs(&[replica]).pop() else { return };
        let (catalog, failure) = stopped.catalog();
        if let Some(error) = failure.filter(|_| self.faults.len() == faults_before) {
            self.add(Finding::new(Problem::Unreadable, &folder, remedy).because(error));
        }
        context.is_current = self.faults[faults_before..].iter().all(|fault| fault.remedy.is_trifling());
        context.catalog = catalog;
    }

    /// `founded` is the version of the catalog up to which the node has made its partitions.
    fn check_partitions(&mut self, context: &Context, stock: &Stock, founded: u64) {
        let replica = |(&id, folder): (&PartitionId, &PathBuf)| context.partition(id, folder.clone());
        let opened = self.check_logs(&Vec::from_iter(stock.folders.iter().map(replica)));
        self.partitions = stock.folders.len();
        let Some(node) = context.node().filter(|_| context.is_current && stock.failure.is_none()) else { return };

        let catalog = &context.catalog;
        let blank = BTreeSet::from_iter(opened.iter().filter(|it| logs::is_blank(it)).map(|it| it.log.folder()));
        for (id, placement) in catalog.placements().filter(|(_, placement)| placement.includes(node)) {
            let folder = stock.root.join(id.to_string());
            if !stock.folders.contains_key(&id) || blank.contains(folder.as_path()) {
                let mut replica = context.partition(id, folder.clone());
                let (problem, remedy) = match replica.remedy {
                    _ if placement.born > founded => (Problem::NotYetMade, Remedy::Start),
                    Remedy::Refill => (Problem::NoReplica, Remedy::AwaitCopy),
                    remedy => (Problem::NoReplica, remedy),
                };
                replica.remedy = remedy;
                self.add(replica.finding(problem, &folder));
            }
        }
        for (&id, folder) in &stock.folders {
            if catalog.placement(id).is_none() && !catalog.has_deleted(id.topic) {
                self.add(Finding::new(Problem::Unknown, folder, Remedy::None));
            }
        }
    }

    fn check_models(&mut self, data: &Path) {
        for (bytes, spoilt) in in_parallel(&models::copies_in(data), |copy| models::audit_copy(copy)) {
            self.bytes += bytes;
            for file in spoilt {
                let problem = if file.exists() { Problem::Checksum } else { Problem::Missing };
                self.add(Finding::whole(problem, &file, Remedy::FetchModel));
            }
        }
    }
}

/// The results are in the order of `items`.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    // Twice the cores, so that some compute while others wait for the disk.
    let threads = (2 * thread::available_parallelism().map_or(1, NonZero::get)).min(THREADS_MAX).min(items.len());
    let next = AtomicUsize::new(0);
    let take = || {
        let number = next.fetch_add(1, Ordering::Relaxed);
        items.get(number).map(|item| (number, work(item)))
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads).map(|_| scope.spawn(|| Vec::from_iter(std::iter::from_fn(take)))));
        workers.into_iter().flat_map(|it| it.join().unwrap_or_else(|cause| panic::resume_unwind(cause))).collect()
    });
    results.sort_by_key(|(number, _)| *number);
    results.into_iter().map(|(_, result)| result).collect()
}
