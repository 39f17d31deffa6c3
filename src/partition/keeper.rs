//! The task that keeps this node's partitions in step with the catalog. It alone opens, closes and removes them, so a
//! folder never has two owners.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fatwood_storage::LogOptions;
use futures::stream::{self, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::folders::Folders;
use super::handle::Policy;
use super::set::Open;
use super::space::Space;
use super::{Partition, PartitionsError};
use crate::cluster::catalog::PartitionId;
use crate::cluster::{Metadata, StartError, unblock};

/// Opening is mostly waiting for syncs, so many go at once. But each may replay a checkpoint's worth of log.
const CONCURRENCY: usize = 32;
/// How soon a stopped partition is noticed, and the first wait after a failure to open it.
const CHECK_PERIOD: Duration = Duration::from_secs(1);
const RETRY_DELAY_MAX: Duration = Duration::from_secs(60);

pub(super) enum Request {
    Reconcile(oneshot::Sender<Result<(), PartitionsError>>),
    Shutdown(oneshot::Sender<()>),
}

pub(super) struct Keeper {
    metadata: Metadata,
    folders: Folders,
    options: LogOptions,
    space: Arc<Space>,
    open: Open,
    /// The partitions that were found at the start or have served since.
    established: BTreeSet<PartitionId>,
    /// Those that failed to open, the last time that was tried.
    down: BTreeMap<PartitionId, Failure>,
}

struct Failure {
    reason: Arc<StartError>,
    delay: Duration,
    retry_at: Instant,
}

impl Keeper {
    pub fn new(
        metadata: Metadata,
        folders: Folders,
        found: BTreeSet<PartitionId>,
        options: LogOptions,
        space: Arc<Space>,
        open: Open,
    ) -> Keeper {
        Keeper { metadata, folders, options, space, open, established: found, down: BTreeMap::new() }
    }

    /// Runs until it is told to shut down, or no one is left who could tell it.
    pub async fn run(mut self, mut inbox: mpsc::Receiver<Request>) {
        let mut catalog = self.metadata.watch();
        loop {
            tokio::select! {
                request = inbox.recv() => match request {
                    Some(Request::Reconcile(reply)) => {
                        self.reconcile().await;
                        drop(reply.send(self.check_created()));
                    }
                    Some(Request::Shutdown(reply)) => {
                        self.shutdown().await;
                        return reply.send(()).unwrap_or_default();
                    }
                    None => return self.shutdown().await,
                },
                Ok(()) = catalog.changed() => self.reconcile().await,
                () = sleep(CHECK_PERIOD) => self.reconcile().await,
            }
        }
    }

    pub async fn reconcile(&mut self) {
        let catalog = self.metadata.catalog();
        let wanted: BTreeMap<PartitionId, Policy> = catalog
            .topics
            .values()
            .flat_map(|topic| topic.partitions().map(move |id| (id, Policy::from(topic))))
            .collect();
        self.close_stopped_and_deleted(&wanted).await;
        self.remove_deleted(&wanted).await;
        self.open_missing(&wanted).await;
        for (id, partition) in self.open.read().iter() {
            partition.set_policy(wanted[id]);
        }
    }

    /// A damaged partition is not the fault of whoever changed the catalog, but one that cannot be created is theirs
    /// to hear of.
    fn check_created(&self) -> Result<(), PartitionsError> {
        match self.down.iter().find(|(id, _)| !self.established.contains(id)) {
            Some((&id, failure)) => {
                Err(PartitionsError::Create { folder: self.folders.path(id), reason: failure.reason.clone() })
            }
            None => Ok(()),
        }
    }

    async fn close_stopped_and_deleted(&mut self, wanted: &BTreeMap<PartitionId, Policy>) {
        let ended = |id: &PartitionId, partition: &mut Partition| partition.is_closed() || !wanted.contains_key(id);
        let closing = Vec::from_iter(self.open.write().extract_if(ended));
        let close = |(id, partition): (PartitionId, Partition)| async move {
            partition.group().stop().await;
            if let Some(reason) = partition.group().failure() {
                tracing::error!(partition = %id, reason, "a partition has stopped, and will reopen through recovery");
            }
        };
        stream::iter(closing).for_each_concurrent(CONCURRENCY, close).await;
    }

    async fn remove_deleted(&mut self, wanted: &BTreeMap<PartitionId, Policy>) {
        let mut deleted = BTreeSet::from_iter(self.established.extract_if(.., |id| !wanted.contains_key(id)));
        deleted.extend(self.down.extract_if(.., |id, _| !wanted.contains_key(id)).map(|(id, _)| id));
        let catalog = self.metadata.catalog();
        for id in deleted.extract_if(.., |id| !catalog.has_deleted(id.topic)) {
            let folder = self.folders.path(id);
            tracing::error!(folder = %folder.display(), "keeping a partition that the metadata does not know; is it older?");
        }
        let remove = |id| {
            let folders = self.folders.clone();
            async move {
                if let Err(error) = unblock(move || folders.remove(id)).await {
                    tracing::warn!(partition = %id, %error, "cannot remove a deleted partition until the next start");
                }
            }
        };
        stream::iter(deleted).for_each_concurrent(CONCURRENCY, remove).await;
    }

    async fn open_missing(&mut self, wanted: &BTreeMap<PartitionId, Policy>) {
        let (node, now) = (self.metadata.node(), Instant::now());
        let mut opening = Vec::new();
        for (&id, &policy) in wanted {
            if !self.open.read().contains_key(&id) && self.down.get(&id).is_none_or(|down| down.retry_at <= now) {
                let (folder, options, space) = (self.folders.path(id), self.options.clone(), self.space.clone());
                opening.push(
                    async move { (id, Box::pin(Partition::open(id, node, folder, options, policy, space)).await) },
                );
            }
        }
        let mut opened = stream::iter(opening).buffer_unordered(CONCURRENCY);
        while let Some((id, outcome)) = opened.next().await {
            match outcome {
                Ok(partition) => {
                    self.open.write().insert(id, partition);
                    self.established.insert(id);
                    self.down.remove(&id);
                }
                Err(reason) => self.note_failure(id, reason),
            }
        }
    }

    fn note_failure(&mut self, id: PartitionId, reason: StartError) {
        let delay = self.down.get(&id).map_or(CHECK_PERIOD, |before| RETRY_DELAY_MAX.min(2 * before.delay));
        let folder = self.folders.path(id);
        tracing::error!(folder = %folder.display(), %reason, retry_in = ?delay, "cannot open a partition");
        self.down.insert(id, Failure { reason: Arc::new(reason), delay, retry_at: Instant::now() + delay });
    }

    async fn shutdown(&mut self) {
        let open = std::mem::take(&mut *self.open.write());
        let close = |partition: Partition| async move { partition.group().shutdown().await };
        stream::iter(open.into_values()).for_each_concurrent(CONCURRENCY, close).await;
    }
}
