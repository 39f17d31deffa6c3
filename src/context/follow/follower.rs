//! What the users of a store hold: they wait until it is fresh, and read it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::desk::Desk;
use super::ledger::{Reach, Reaches};
use super::survey::TakeSurvey;
use super::{Assignment, Fold, Ground};
use crate::cluster::catalog::PartitionId;
use crate::context::store::{Fault, HANG, Store};
use crate::partition::{Mark, OrderError};
use crate::telemetry::Health;

pub const RETRY_DELAY: Duration = Duration::from_millis(250);

pub struct Follower<F: Fold>(pub(super) Arc<Shared<F>>);

pub(super) struct Shared<F: Fold> {
    pub assignment: Assignment<F::Terms>,
    pub ground: Ground,
    /// The furthest that the leaders have told of.
    pub goal: watch::Sender<Reaches>,
    pub progress: watch::Sender<Progress<F>>,
    pub stop: CancellationToken,
    /// Its last session has let go of its folder.
    pub done: CancellationToken,
    hindrances: Mutex<BTreeMap<Hindered, Health>>,
    rounds_begun: AtomicU64,
    /// The last round of questions that got its answers. Held during a round.
    round_answered: tokio::sync::Mutex<u64>,
}

/// Of the current session.
pub(super) struct Progress<F: Fold> {
    /// Once it is open.
    pub desk: Option<Arc<Desk<F>>>,
    /// Has a partition only once its leader has vouched for what the store holds of it.
    pub reached: Reaches,
    pub has_caught_up: bool,
    pub figures: F::Figures,
    pub bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hindered {
    Store,
    Disk,
    Leaders,
    Reader(PartitionId),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub health: Health,
    /// The offsets that are known to be committed, and are not applied yet.
    pub lag: u64,
    /// On disk.
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("it was changed or deleted meanwhile, or the node is stopping")]
pub struct Ended;

impl<F: Fold> Clone for Follower<F> {
    fn clone(&self) -> Self {
        Follower(self.0.clone())
    }
}

impl<F: Fold> Default for Progress<F> {
    fn default() -> Self {
        let (reached, figures) = Default::default();
        Progress { desk: None, reached, has_caught_up: false, figures, bytes: 0 }
    }
}

impl<F: Fold> Follower<F> {
    pub(super) fn new(assignment: Assignment<F::Terms>, ground: Ground) -> Follower<F> {
        Follower(Arc::new(Shared {
            assignment,
            ground,
            goal: watch::Sender::default(),
            progress: watch::Sender::default(),
            stop: CancellationToken::new(),
            done: CancellationToken::new(),
            hindrances: Mutex::default(),
            rounds_begun: AtomicU64::new(0),
            round_answered: tokio::sync::Mutex::new(0),
        }))
    }

    pub fn assignment(&self) -> &Assignment<F::Terms> {
        &self.0.assignment
    }

    /// Returns once the store has all that was committed before the call, however long that takes.
    pub async fn fresh(&self) -> Result<(), Ended> {
        self.unless_ended(self.0.update_goal()).await?;
        self.unless_ended(self.0.reach_goal()).await.map(drop)
    }

    /// What a brief `look` finds in a fresh store. It runs on this thread if it can, since waking another and being
    /// woken by it takes longer than reading an entry.
    pub async fn read<T: Send + 'static>(
        &self,
        look: impl Fn(&F, &Store) -> Result<T, Fault> + Send + Sync + 'static,
    ) -> Result<T, Ended> {
        self.unless_ended(self.0.update_goal()).await?;
        let desk = self.unless_ended(self.0.reach_goal()).await?;
        if let Some(found) = desk.glance(&look) {
            return Ok(found);
        }
        self.read_as_is(look).await
    }

    /// What `look` finds, on another thread, in a store that is only as fresh as the last call of [`Follower::fresh`]
    /// made it. After a fault it looks in the next store.
    pub async fn read_as_is<T: Send + 'static>(
        &self,
        look: impl Fn(&F, &Store) -> Result<T, Fault> + Send + Sync + 'static,
    ) -> Result<T, Ended> {
        let look = Arc::new(look);
        loop {
            let desk = self.unless_ended(self.0.reach_goal()).await?;
            let (held, look) = (desk.clone(), look.clone());
            let found = spawn_blocking(move || held.read(&*look));
            // A clerk's own hang is noticed sooner.
            match timeout(HANG * 2, found).await {
                Ok(Ok(Some(found))) => return Ok(found),
                Ok(Ok(None)) => {}
                // The runtime is shutting down.
                Ok(Err(_)) => return Err(Ended),
                Err(_) => desk.fail(Fault::Hung),
            }
        }
    }

    pub fn standing(&self) -> Standing {
        let hindrance = self.0.hindrances.lock().values().max().cloned();
        let (goal, progress) = (self.0.goal.borrow().clone(), self.0.progress.borrow());
        let health = hindrance.unwrap_or(if progress.has_caught_up { Health::Running } else { Health::Starting });
        Standing { health, lag: progress.reached.short_of(&goal), bytes: progress.bytes }
    }

    pub fn figures(&self) -> F::Figures {
        self.0.progress.borrow().figures.clone()
    }

    async fn unless_ended<T>(&self, work: impl Future<Output = T>) -> Result<T, Ended> {
        self.0.stop.run_until_cancelled(work).await.ok_or(Ended)
    }
}

impl<F: Fold> Shared<F> {
    pub fn hinder(&self, what: Hindered, health: Option<Health>) {
        match health {
            Some(health) => self.hindrances.lock().insert(what, health),
            None => self.hindrances.lock().remove(&what),
        };
    }

    pub fn forget_hindrances(&self) {
        self.hindrances.lock().clear();
    }

    /// A partition's error, as users see it.
    pub fn health_after(&self, id: PartitionId, error: &OrderError) -> Health {
        let text = format!("cannot read {}: {error}", self.ground.metadata.catalog().partition_name(id));
        match error {
            OrderError::Unknown(_) => Health::Waiting { reason: text },
            _ => Health::Failed { error: text },
        }
    }

    /// Raises the goal past all that was committed before the call. Those who wait together share one round.
    pub async fn update_goal(&self) {
        // A node that is alone has no one to ask, and no one can have taken its place.
        let metadata = &self.ground.metadata;
        if metadata.has_synced() && metadata.catalog().nodes.len() <= 1 {
            while !self.ask_leaders(false).await {}
            return;
        }
        let before = self.rounds_begun.load(Ordering::SeqCst);
        let mut answered = self.round_answered.lock().await;
        while *answered <= before {
            self.ground.synced().await;
            let round = self.rounds_begun.fetch_add(1, Ordering::SeqCst) + 1;
            let asked = self.ground.partitions_of(&self.assignment.topics);
            // The topics may have partitions that this node has yet to hear of.
            let (has_answers, _) = tokio::join!(self.ask_leaders(true), metadata.catch_up());
            if has_answers && asked == self.ground.partitions_of(&self.assignment.topics) {
                *answered = round;
            }
        }
    }

    /// Returns whether they all answered.
    async fn ask_leaders(&self, confirms: bool) -> bool {
        let ask = |id| async move {
            let order = TakeSurvey { at: Mark::START, confirms };
            let survey = self.ground.courier.send(id, order).await.map_err(|error| self.health_after(id, &error))?;
            let next = if F::AWAITS_TRANSACTIONS { survey.end } else { survey.stable };
            Ok::<_, Health>((id, Reach { next, floor: survey.floor }))
        };
        let answers = try_join_all(self.ground.partitions_of(&self.assignment.topics).into_iter().map(ask)).await;
        self.hinder(Hindered::Leaders, answers.as_ref().err().cloned());
        let Ok(answers) = answers else {
            sleep(RETRY_DELAY).await;
            return false;
        };
        self.goal.send_if_modified(|goal| goal.raise(&Reaches(answers.into_iter().collect())));
        true
    }

    /// Waits until a store has come as far as the goal is now.
    pub async fn reach_goal(&self) -> Arc<Desk<F>> {
        let (goal, mut changes) = (self.goal.borrow().clone(), self.progress.subscribe());
        loop {
            let ready = {
                let progress = changes.borrow_and_update();
                progress.desk.clone().filter(|desk| !desk.over.is_cancelled() && progress.reached.covers(&goal))
            };
            match ready {
                Some(desk) => return desk,
                None => changes.changed().await.expect("the sender is a field of self"),
            }
        }
    }
}
