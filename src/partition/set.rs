//! This node's open partitions, and the periodic work on them: retention, compaction, and watching the disk's space.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fatwood_storage::{DataFolder, LogOptions};
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::compaction::compact_forever;
use super::folders::Folders;
use super::keeper::{Keeper, Request};
use super::space::{Claim, Space, Usage};
use super::{Partition, PartitionsError};
use crate::cluster::catalog::{Catalog, PartitionId};
use crate::cluster::view::{Picture, Report, View};
use crate::cluster::{GroupError, Metadata, StartError, unblock};

const RETENTION_PERIOD: Duration = Duration::from_secs(5);
const MEASURE_PERIOD: Duration = Duration::from_secs(1);
/// How long a change waits for the other nodes. It stands either way.
const ENFORCE_PATIENCE: Duration = Duration::from_secs(10);
const REQUESTS_MAX: usize = 64;

pub(super) type Open = Arc<RwLock<HashMap<PartitionId, Partition>>>;

#[derive(Clone)]
pub struct Partitions {
    open: Open,
    keeper: mpsc::Sender<Request>,
    progress: watch::Receiver<()>,
    unopened: watch::Receiver<Vec<(PartitionId, Arc<StartError>)>>,
    space: Arc<Space>,
    metadata: Metadata,
    folder: PathBuf,
}

impl Partitions {
    /// Opens this node's replicas: at once if it leads the metadata, and otherwise when it has heard from the node that
    /// does. One that is damaged is logged and left out, so that the rest can serve.
    pub async fn open(data: &DataFolder, metadata: Metadata) -> Result<Partitions, PartitionsError> {
        Partitions::open_with(data, metadata, LogOptions::default()).await
    }

    pub(super) async fn open_with(
        data: &DataFolder,
        metadata: Metadata,
        options: LogOptions,
    ) -> Result<Partitions, PartitionsError> {
        let (root, cluster) = (data.path().to_owned(), metadata.cluster_id());
        let (folders, found) = unblock(move || Folders::open(&root, cluster)).await?;
        let (open, space) = (Open::default(), Arc::<Space>::default());
        measure(&folders, &space).await;
        let rationed = space.clone();
        metadata.groups().ration_space(move |bytes| rationed.take(Claim::Node, bytes));
        let keeper = Keeper::new(metadata.clone(), folders.clone(), found, options, space.clone(), open.clone());

        let (requests, inbox) = mpsc::channel(REQUESTS_MAX);
        let partitions = Partitions {
            open: open.clone(),
            keeper: requests,
            progress: keeper.progress.subscribe(),
            unopened: keeper.damaged.subscribe(),
            space: space.clone(),
            metadata,
            folder: std::path::absolute(data.path()).unwrap_or_else(|_| data.path().to_owned()),
        };
        let view = partitions.metadata.view().clone();
        tokio::spawn(async move {
            tokio::select! {
                () = keeper.run(inbox) => {}
                () = enforce_retention_forever(&open) => {}
                () = compact_forever(&open) => {}
                () = measure_forever(&folders, &space, &view) => {}
            }
        });
        if partitions.metadata.leads() {
            drop(partitions.reconcile().await);
        }
        Ok(partitions)
    }

    /// This node's replica, whether it leads or not. `None` if it has none, or that cannot be read at the moment.
    pub fn get(&self, id: PartitionId) -> Option<Partition> {
        self.open.read().get(&id).filter(|partition| !partition.is_closed()).cloned()
    }

    /// The replicas that lead at the moment.
    pub fn led(&self) -> Vec<Partition> {
        self.open.read().values().filter(|partition| partition.serving().is_some()).cloned().collect()
    }

    /// The replicas that are too damaged to open, or in which a read has met damage, each with the cause.
    pub fn damaged(&self) -> Vec<(PartitionId, String)> {
        let mut damaged = Vec::from_iter(self.unopened.borrow().iter().map(|(id, cause)| (*id, cause.to_string())));
        damaged.extend(self.open.read().iter().filter_map(|(&id, open)| Some((id, open.damage()?.to_string()))));
        damaged
    }

    /// The data folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Of the data folder's file system, measured every second.
    pub fn disk(&self) -> Usage {
        self.space.usage()
    }

    /// Returns once the current catalog is in force on this node: new replicas are open, deleted ones are closed and
    /// removed, and settings apply. That happens without this call too, only not at a known time.
    pub async fn reconcile(&self) -> Result<(), PartitionsError> {
        let outcome = self.ask(Request::Reconcile).await.unwrap_or(Err(PartitionsError::ShuttingDown));
        self.metadata.review().await;
        outcome
    }

    /// Reconciles, and then gives the other nodes a while to do so, and the partitions made since `before` to elect.
    pub async fn enforce(&self, before: &Catalog) -> Result<(), PartitionsError> {
        let catalog = self.metadata.catalog();
        self.reconcile().await?;
        let new = Vec::from_iter(catalog.placements().filter(|(_, placement)| placement.born > before.version));
        let in_force = |picture: &Picture| {
            let in_step = |report: &Report| report.partitions == 0 || report.partitions >= catalog.version;
            let is_led = |id| picture.leader(id).is_some() || self.metadata.catalog().placement(id).is_none();
            (picture.all_heard().all(|(_, report)| in_step(report)) && new.iter().all(|&(id, _)| is_led(id)))
                .then_some(())
        };
        drop(timeout(ENFORCE_PATIENCE, self.metadata.view().wait_for(in_force)).await);
        Ok(())
    }

    /// Returns once the keeper has got further, however much it still has to do, or has ended.
    pub async fn pulse(&self) {
        let mut progress = self.progress.clone();
        progress.mark_unchanged();
        drop(self.keeper.try_send(Request::Wake));
        drop(progress.changed().await);
    }

    /// Checkpoints and closes every partition.
    pub async fn shutdown(&self) {
        self.ask(Request::Shutdown).await;
    }

    async fn ask<T>(&self, request: fn(oneshot::Sender<T>) -> Request) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.keeper.send(request(reply)).await.ok()?;
        answer.await.ok()
    }
}

async fn enforce_retention_forever(open: &Open) {
    loop {
        sleep(RETENTION_PERIOD).await;
        let partitions = Vec::from_iter(open.read().values().cloned());
        for partition in partitions {
            if let Err(GroupError::Log(error)) = partition.enforce_retention().await {
                tracing::warn!(partition = %partition.id(), %error, "cannot delete old segments");
            }
        }
    }
}

async fn measure_forever(folders: &Folders, space: &Space, view: &View) {
    loop {
        sleep(MEASURE_PERIOD).await;
        measure(folders, space).await;
        view.report(|report| report.disk_full = space.is_full());
    }
}

/// A disk that cannot be measured sets no limit.
async fn measure(folders: &Folders, space: &Space) {
    let root = folders.root().to_owned();
    space.update(unblock(move || Usage::measure(&root)).await.unwrap_or_default());
}
