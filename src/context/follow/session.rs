//! A follower's task. It keeps one store open and fed, and after a fault begins another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, Semaphore, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::Fold;
use super::clerk::{Clerk, Job};
use super::desk::Desk;
use super::follower::{Hindered, Progress, Shared};
use super::ledger::Place;
use super::reader::Reader;
use crate::cluster::catalog::PartitionId;
use crate::context::store::Fault;
use crate::telemetry::Health;

/// One is read while another is applied.
const STRETCHES_MAX: usize = 2;
/// Retention moves a partition's start without a word, so the leaders are asked even if no one reads.
const SURVEY_PERIOD: Duration = Duration::from_secs(5);
const CLOSE_PATIENCE: Duration = Duration::from_secs(10);
/// A new store that fails sooner than this is followed by a rest, which doubles up to as much.
const REST_MAX: Duration = Duration::from_secs(60);
const REST_MIN: Duration = Duration::from_millis(500);

pub async fn follow<F: Fold>(shared: &Arc<Shared<F>>) {
    if shared.stop.run_until_cancelled(shared.ground.synced()).await.is_none() {
        return;
    }
    let (mut cause, mut rest) = (None, REST_MIN);
    loop {
        let began = Instant::now();
        let Some(fault) = session(shared, cause).await else { return };
        if cause.replace(fault).is_some() && began.elapsed() < REST_MAX {
            tracing::warn!(retry_in = ?rest, "cannot keep the {} {}: {fault}", F::KIND, shared.assignment.name);
            shared.hinder(Hindered::Store, Some(Health::Failed { error: fault.to_string() }));
            if shared.stop.run_until_cancelled(sleep(rest)).await.is_none() {
                return;
            }
            shared.hinder(Hindered::Store, None);
            rest = REST_MAX.min(rest * 2);
        } else {
            rest = REST_MIN;
        }
    }
}

/// `None` once the follower is stopped.
async fn session<F: Fold>(shared: &Arc<Shared<F>>, cause: Option<Fault>) -> Option<Fault> {
    let desk = Arc::new(Desk::new());
    let ((jobs, queue), (opened, places), (alive, closed)) =
        (mpsc::channel(), oneshot::channel(), oneshot::channel::<()>());
    let (clerk, runtime) = (Clerk::new(shared.clone(), desk.clone()), Handle::current());
    let spawned = thread::Builder::new().name(format!("fatwood-{}", F::KIND)).spawn(move || {
        let _entered = runtime.enter();
        clerk.work(cause, opened, queue);
        drop(alive);
    });
    if let Err(error) = spawned {
        return Some(error.into());
    }
    let feed = async {
        // Without them the clerk has failed, and is about to say why.
        let Ok(places) = places.await else { return std::future::pending().await };
        tokio::select! {
            fault = read(shared, &places, &jobs) => fault,
            fault = relay_floors(shared, &jobs) => fault,
        }
    };
    tokio::select! {
        () = shared.stop.cancelled() => desk.over.cancel(),
        () = desk.over.cancelled() => {}
        () = desk.pulse.stopped() => desk.fail(Fault::Hung),
        fault = feed => desk.fail(fault),
        () = survey(shared) => {}
    }
    drop(jobs);
    shared.progress.send_replace(Progress::default());
    shared.forget_hindrances();
    drop(timeout(CLOSE_PATIENCE, closed).await);
    desk.fault().filter(|_| !shared.stop.is_cancelled())
}

/// Keeps a reader for each partition, as the topics grow.
async fn read<F: Fold>(shared: &Shared<F>, places: &BTreeMap<PartitionId, Place>, jobs: &Sender<Job>) -> Fault {
    let (room, mut catalog) = (Arc::new(Semaphore::new(STRETCHES_MAX)), shared.ground.metadata.watch());
    let beginning = OnceCell::new();
    let (mut known, mut readers) = (BTreeSet::new(), FuturesUnordered::new());
    loop {
        for id in shared.ground.partitions_of(&shared.assignment.topics) {
            if known.insert(id) {
                readers.push(
                    Reader { shared, id, jobs, room: &room, beginning: &beginning }.run(places.get(&id).copied()),
                );
            }
        }
        tokio::select! {
            Some(Err(fault)) = readers.next() => return fault,
            Ok(()) = catalog.changed() => {}
            else => return std::future::pending().await,
        }
    }
}

async fn relay_floors<F: Fold>(shared: &Shared<F>, jobs: &Sender<Job>) -> Fault {
    let (mut goal, mut told) = (shared.goal.subscribe(), Vec::new());
    loop {
        let floors = Vec::from_iter(goal.borrow_and_update().0.values().map(|reach| reach.floor));
        if floors != told {
            drop(jobs.send(Job::RaiseFloors));
            told = floors;
        }
        goal.changed().await.expect("the sender is a field of shared");
    }
}

async fn survey<F: Fold>(shared: &Shared<F>) {
    let catch_up = async {
        shared.update_goal().await;
        shared.reach_goal().await;
        shared.progress.send_modify(|progress| progress.has_caught_up = true);
    };
    let keep_asking = async {
        loop {
            sleep(SURVEY_PERIOD).await;
            shared.update_goal().await;
        }
    };
    tokio::join!(catch_up, keep_asking);
}
