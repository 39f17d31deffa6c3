//! The task that keeps this node's replicas in step with the catalog. It alone opens, closes and removes them, so a
//! folder never has two owners.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fatwood_storage::LogOptions;
use futures::FutureExt;
use futures::stream::{self, StreamExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use super::duty::{Duty, Holder};
use super::folders::{Folders, Found};
use super::policy::Policy;
use super::set::Open;
use super::space::Space;
use super::{Partition, PartitionsError};
use crate::cluster::catalog::{Catalog, PartitionId};
use crate::cluster::view::{Claim, Picture};
use crate::cluster::{GroupId, Metadata, NodeId, Opening, StartError, prepare_refill, unblock};
use crate::telemetry::Event;

/// Opening is mostly waiting for syncs, so many go at once. But each may replay a checkpoint's worth of log.
const CONCURRENCY: usize = 32;
/// How soon a stopped partition is noticed, and the first wait after a failure to open it.
const CHECK_PERIOD: Duration = Duration::from_secs(1);
/// While replicas are on the move.
const BUSY_PERIOD: Duration = Duration::from_millis(100);
const RETRY_DELAY_MAX: Duration = Duration::from_secs(60);

pub(super) enum Request {
    Reconcile(oneshot::Sender<Result<(), PartitionsError>>),
    Shutdown(oneshot::Sender<()>),
    /// Only cuts its sleep short.
    Wake,
}

pub(super) struct Keeper {
    metadata: Metadata,
    folders: Folders,
    options: LogOptions,
    space: Arc<Space>,
    open: Open,
    /// The partitions that were found at the start or have opened since.
    established: BTreeSet<PartitionId>,
    /// Those that failed to open, the last time that was tried.
    down: BTreeMap<PartitionId, Failure>,
    /// See [`Holder::founded`].
    founded: u64,
    moving: bool,
    /// Changes with each round, and within one with each partition that it is done with.
    pub progress: watch::Sender<()>,
    /// Those of `down` whose files are at fault.
    pub damaged: watch::Sender<Vec<(PartitionId, Arc<StartError>)>>,
}

struct Failure {
    reason: Arc<StartError>,
    delay: Duration,
    retry_at: Instant,
}

#[derive(Default)]
struct Plan {
    held: BTreeMap<PartitionId, (Policy, BTreeSet<NodeId>)>,
    /// Those of `held` that must be made first, with their leader.
    refilled: BTreeMap<PartitionId, (NodeId, Claim)>,
    lacking: BTreeSet<GroupId>,
}

impl Keeper {
    pub fn new(
        metadata: Metadata,
        folders: Folders,
        found: Found,
        options: LogOptions,
        space: Arc<Space>,
        open: Open,
    ) -> Keeper {
        let Found { partitions: established, founded } = found;
        let (down, progress, damaged) = Default::default();
        Keeper { metadata, folders, options, space, open, established, down, founded, moving: false, progress, damaged }
    }

    /// Runs until it is told to shut down, or no one is left who could tell it.
    pub async fn run(mut self, mut inbox: mpsc::Receiver<Request>) {
        let (mut catalog, metadata) = (self.metadata.watch(), self.metadata.clone());
        // The catalog on disk may be older than the folders, so none is touched until a leader has brought it up to date.
        let mut syncing = std::pin::pin!(async {
            while metadata.sync().await.is_err() {
                sleep(CHECK_PERIOD).await;
            }
        });
        let (mut is_current, mut waiting) = (false, Vec::new());
        loop {
            tokio::select! {
                request = inbox.recv() => match request {
                    Some(Request::Reconcile(reply)) => waiting.push(reply),
                    Some(Request::Shutdown(reply)) => {
                        self.shutdown().await;
                        return reply.send(()).unwrap_or_default();
                    }
                    Some(Request::Wake) => {}
                    None => return self.shutdown().await,
                },
                () = &mut syncing, if !is_current => is_current = true,
                Ok(()) = catalog.changed() => {}
                () = sleep(if self.moving { BUSY_PERIOD } else { CHECK_PERIOD }) => {}
            }
            self.progress.send_replace(());
            waiting.retain(|reply| !reply.is_closed());
            if is_current {
                self.reconcile().await;
                waiting.drain(..).for_each(|reply| drop(reply.send(self.check_created())));
            }
        }
    }

    async fn reconcile(&mut self) {
        let (catalog, picture) = (self.metadata.catalog(), self.metadata.view().picture());
        self.set_aside_damaged(&picture).await;
        let plan = self.plan(&catalog, &picture);
        self.close_stopped_and_unwanted(&plan).await;
        self.remove_unwanted(&plan, &catalog).await;
        self.open_missing(&plan).await;
        let damaged = self.down.iter().filter(|(_, down)| down.reason.is_damage());
        self.damaged.send_replace(damaged.map(|(&id, down)| (id, down.reason.clone())).collect());
        for (id, partition) in self.open.read().iter() {
            partition.set_policy(plan.held[id].0);
        }
        self.note_founded(&plan, &catalog).await;
        let is_placed = |id: &PartitionId| catalog.placement(*id).is_some_and(|place| place.includes(picture.node));
        self.moving = !plan.lacking.is_empty() || !plan.held.keys().all(is_placed);
        self.metadata
            .view()
            .report(|report| (report.partitions, report.lacking) = (catalog.version, plan.lacking.into()));
    }

    fn plan(&self, catalog: &Catalog, picture: &Picture) -> Plan {
        let holder = Holder { node: picture.node, is_alone: catalog.nodes.len() == 1, founded: self.founded };
        let mut plan = Plan::default();
        for (topic, id) in catalog.topics.values().flat_map(|topic| topic.partitions().map(move |id| (topic, id))) {
            let Some(placement) = catalog.placement(id) else { continue };
            let claim = picture.heard_claim(id).filter(|(_, claim)| claim.ready);
            match holder.duty(placement, claim.map(|(_, claim)| claim), self.established.contains(&id)) {
                Duty::None => {}
                Duty::Hold { founders } => drop(plan.held.insert(id, (Policy::from(topic), founders))),
                Duty::Refill => {
                    plan.held.insert(id, (Policy::from(topic), BTreeSet::new()));
                    plan.refilled.extend(claim.map(|(leader, claim)| (id, (leader, claim.clone()))));
                }
                Duty::Lack => drop(plan.lacking.insert(id.into())),
            }
        }
        plan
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

    /// A replica that cannot be opened makes way for a fresh copy, once the group is seen to do without it.
    async fn set_aside_damaged(&mut self, picture: &Picture) {
        let is_led =
            |id: PartitionId| picture.heard_claim(id).is_some_and(|(node, claim)| node != picture.node && claim.ready);
        let damaged = self.down.iter().filter(|&(&id, down)| down.reason.is_damage() && is_led(id)).map(|(&id, _)| id);
        for id in Vec::from_iter(damaged) {
            let folders = self.folders.clone();
            match unblock(move || folders.set_aside(id)).await {
                Ok(kept) => {
                    tracing::warn!(kept = %kept.display(), "copying a damaged partition anew; delete the old one at will");
                    self.down.remove(&id);
                    self.established.remove(&id);
                }
                Err(error) => tracing::debug!(partition = %id, %error, "cannot set a damaged partition aside"),
            }
        }
    }

    async fn close_stopped_and_unwanted(&mut self, plan: &Plan) {
        let ended = |id: &PartitionId, partition: &mut Partition| partition.is_closed() || !plan.held.contains_key(id);
        let closing = Vec::from_iter(self.open.write().extract_if(ended));
        let close = |(id, partition): (PartitionId, Partition)| async move {
            partition.group().stop().await;
            if let Some(reason) = partition.group().failure() {
                tracing::error!(partition = %id, reason, "a partition has stopped, and will reopen through recovery");
            }
        };
        self.for_each(closing, close).await;
    }

    async fn remove_unwanted(&mut self, plan: &Plan, catalog: &Catalog) {
        let mut unwanted = BTreeSet::from_iter(self.established.extract_if(.., |id| !plan.held.contains_key(id)));
        unwanted.extend(self.down.extract_if(.., |id, _| !plan.held.contains_key(id)).map(|(id, _)| id));
        let is_unknown = |id: &PartitionId| catalog.placement(*id).is_none() && !catalog.has_deleted(id.topic);
        for id in unwanted.extract_if(.., is_unknown) {
            let folder = self.folders.path(id);
            tracing::error!(folder = %folder.display(), "keeping a partition that the metadata does not know; is it older?");
        }
        let remove = |id| {
            let (folders, progress) = (self.folders.clone(), self.progress.clone());
            async move {
                if let Err(error) = unblock(move || folders.remove(id, || progress.send_replace(()))).await {
                    tracing::warn!(partition = %id, %error, "cannot remove a partition until the next start");
                }
            }
        };
        self.for_each(unwanted, remove).await;
    }

    async fn open_missing(&mut self, plan: &Plan) {
        let (now, mut opening) = (Instant::now(), Vec::new());
        for (&id, (policy, founders)) in &plan.held {
            if !self.open.read().contains_key(&id) && self.down.get(&id).is_none_or(|down| down.retry_at <= now) {
                let (folder, options) = (self.folders.path(id), self.options.clone());
                let group = Opening { id: id.into(), folder, options, founders: founders.clone() };
                let (groups, policy, space) = (self.metadata.groups().clone(), *policy, self.space.clone());
                let (folders, refill) = (self.folders.clone(), plan.refilled.get(&id).cloned());
                let open = async move {
                    if let Some((leader, claim)) = refill {
                        unblock(move || folders.create(id, |folder| prepare_refill(folder, leader, &claim))).await?;
                    }
                    Box::pin(Partition::open(id, &groups, group, policy, space)).await
                };
                opening.push(async move { (id, open.await) });
            }
        }
        let mut opened = stream::iter(opening).buffer_unordered(CONCURRENCY);
        while let Some((id, outcome)) = opened.next().await {
            self.progress.send_replace(());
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
        if let Some(topic) = self.metadata.catalog().topic_by_id(id.topic).filter(|_| !self.down.contains_key(&id)) {
            Event::ReplicaFailed { topic: topic.name.to_string(), partition: id.index }.announce(&reason);
        }
        self.down.insert(id, Failure { reason: Arc::new(reason), delay, retry_at: Instant::now() + delay });
    }

    /// From here on, a folder that is missing is one that was lost, and is not founded again.
    async fn note_founded(&mut self, plan: &Plan, catalog: &Catalog) {
        let is_new = |id: &PartitionId| catalog.placement(*id).is_some_and(|placement| placement.born > self.founded);
        if plan.held.keys().any(is_new) && self.check_created().is_ok() {
            let (folders, version) = (self.folders.clone(), catalog.version);
            match unblock(move || folders.note_founded(version)).await {
                Ok(()) => self.founded = version,
                Err(error) => tracing::warn!("{error}"),
            }
        }
    }

    async fn shutdown(&mut self) {
        let open = std::mem::take(&mut *self.open.write());
        let close = |partition: Partition| async move { partition.group().shutdown().await };
        self.for_each(open.into_values(), close).await;
    }

    async fn for_each<T, F: Future<Output = ()>>(&self, items: impl IntoIterator<Item = T>, work: impl Fn(T) -> F) {
        let counted = |item| work(item).map(|()| self.progress.send_replace(()));
        stream::iter(items).for_each_concurrent(CONCURRENCY, counted).await;
    }
}
