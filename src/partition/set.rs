//! This node's open partitions, and the periodic work on them: retention, and watching the disk's free space.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fatwood_storage::{DataFolder, LogOptions};
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::folders::Folders;
use super::keeper::{Keeper, Request};
use super::space::{Space, Usage};
use super::{Partition, PartitionsError};
use crate::cluster::catalog::PartitionId;
use crate::cluster::{GroupError, Metadata, unblock};

const RETENTION_PERIOD: Duration = Duration::from_secs(5);
const MEASURE_PERIOD: Duration = Duration::from_secs(1);
const REQUESTS_MAX: usize = 64;

pub(super) type Open = Arc<RwLock<HashMap<PartitionId, Partition>>>;

#[derive(Clone)]
pub struct Partitions {
    open: Open,
    keeper: mpsc::Sender<Request>,
}

impl Partitions {
    /// Opens every partition in the catalog. One that is damaged is logged and left out, so that the rest can serve.
    pub async fn open(data: &DataFolder, metadata: Metadata) -> Result<Partitions, PartitionsError> {
        Partitions::open_with(data, metadata, LogOptions::default()).await
    }

    pub(super) async fn open_with(
        data: &DataFolder,
        metadata: Metadata,
        options: LogOptions,
    ) -> Result<Partitions, PartitionsError> {
        let (root, cluster) = (data.path().to_owned(), metadata.catalog().cluster_id);
        let (folders, found) = unblock(move || Folders::open(&root, cluster)).await?;
        let (open, space) = (Open::default(), Arc::<Space>::default());
        measure(&folders, &space).await;
        let mut keeper = Keeper::new(metadata, folders.clone(), found, options, space.clone(), open.clone());
        keeper.reconcile().await;

        let (requests, inbox) = mpsc::channel(REQUESTS_MAX);
        let partitions = Partitions { open: open.clone(), keeper: requests };
        tokio::spawn(async move {
            tokio::select! {
                () = keeper.run(inbox) => {}
                () = enforce_retention_forever(&open) => {}
                () = measure_forever(&folders, &space) => {}
            }
        });
        Ok(partitions)
    }

    /// `None` if the partition is not in the catalog, or cannot serve at the moment.
    pub fn get(&self, id: PartitionId) -> Option<Partition> {
        self.open.read().get(&id).filter(|partition| !partition.is_closed()).cloned()
    }

    /// Returns once the current catalog is in force: new partitions serve, deleted ones are closed and removed, and
    /// settings apply. That happens without this call too, only not at a known time.
    pub async fn reconcile(&self) -> Result<(), PartitionsError> {
        self.ask(Request::Reconcile).await.unwrap_or(Err(PartitionsError::ShuttingDown))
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

async fn measure_forever(folders: &Folders, space: &Space) {
    loop {
        sleep(MEASURE_PERIOD).await;
        measure(folders, space).await;
    }
}

/// A disk that cannot be measured sets no limit.
async fn measure(folders: &Folders, space: &Space) {
    let root = folders.root().to_owned();
    space.update(unblock(move || Usage::measure(&root)).await.unwrap_or_default());
}
