//! The shell around the [`Roll`]: it supplies the time, and carries replies to the requests that wait for them.
//!
//! Each tenure has a roll of its own, which starts with the members that the log has.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout_at;
use tokio_util::sync::CancellationToken;

use super::consumers::Consumers;
use super::membership::{Membership, Reply, Waiter};
use super::roll::Roll;
use super::transactions::Pauses;
use super::{GroupError, JoinRequest, JoinResponse, SyncRequest, SyncResponse};
use crate::partition::Tenure;

/// A member has at most one request waiting, so the limits on members bound these.
type Waiters<T> = HashMap<Waiter, oneshot::Sender<Result<T, GroupError>>>;

/// Names one roll. What was checked against it holds for no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sitting(u64);

struct State {
    tenure: Tenure,
    sitting: Sitting,
    roll: Roll,
    pauses: Pauses,
    joins: Waiters<JoinResponse>,
    syncs: Waiters<SyncResponse>,
}

pub struct Sessions {
    stop: CancellationToken,
    /// Dropping it turns away every request that still waits.
    state: Mutex<Option<State>>,
    /// The state is new, or its deadline has moved up.
    changed: Notify,
}

impl Sessions {
    pub fn new(stop: CancellationToken) -> Sessions {
        Sessions { stop, state: Mutex::new(None), changed: Notify::new() }
    }

    /// Starts a roll for `tenure`, unless it has one. Until then every request is turned away.
    pub fn open(&self, tenure: &Tenure, restore: impl FnOnce(Instant) -> Consumers) {
        if self.step(|_, _| Ok(())).is_ok() {
            return;
        }
        let sitting = Sitting(rand::random());
        let roll = Roll::new(Membership::new(sitting.0), restore(Instant::now()));
        let (pauses, joins, syncs) = Default::default();
        *self.state.lock() = Some(State { tenure: tenure.clone(), sitting, roll, pauses, joins, syncs });
        self.changed.notify_one();
    }

    pub async fn join(&self, request: JoinRequest) -> Result<JoinResponse, GroupError> {
        let (sender, reply) = oneshot::channel();
        self.step(move |state, now| {
            state.joins.insert(state.roll.handle_join(now, &request)?, sender);
            Ok(())
        })?;
        reply.await.map_err(|_| self.absence())?
    }

    pub async fn sync(&self, request: SyncRequest) -> Result<SyncResponse, GroupError> {
        let (sender, reply) = oneshot::channel();
        self.step(move |state, now| {
            state.syncs.insert(state.roll.classic.handle_sync(now, &request)?, sender);
            Ok(())
        })?;
        reply.await.map_err(|_| self.absence())?
    }

    /// For whatever the roll answers at once.
    pub fn ask<T>(&self, input: impl FnOnce(&mut Roll, Instant) -> Result<T, GroupError>) -> Result<T, GroupError> {
        self.step(|state, now| input(&mut state.roll, now))
    }

    /// The same, for an answer that a write will rely on.
    pub fn ask_in_sitting<T>(
        &self,
        input: impl FnOnce(&mut Roll, Instant) -> Result<T, GroupError>,
    ) -> Result<(Sitting, T), GroupError> {
        self.step(|state, now| Ok((state.sitting, input(&mut state.roll, now)?)))
    }

    /// Like the roll, the pauses end with their tenure.
    pub fn with_pauses<T>(&self, input: impl FnOnce(&mut Pauses, Instant) -> T) -> Result<(Sitting, T), GroupError> {
        self.step(|state, now| Ok((state.sitting, input(&mut state.pauses, now))))
    }

    /// Fires timeouts, and drops the members when their tenure ends, until the node stops.
    pub async fn keep_time(self: Arc<Self>) {
        let fire = |state: &mut State, now| {
            state.roll.handle_timeout(now);
            Ok((state.tenure.clone(), state.roll.deadline()))
        };
        loop {
            let stepped = self.step(fire);
            let due = async {
                match stepped {
                    Ok((tenure, Some(deadline))) => drop(timeout_at(deadline.into(), tenure.ended()).await),
                    Ok((tenure, None)) => tenure.ended().await,
                    Err(_) => std::future::pending().await,
                }
            };
            tokio::select! {
                () = due => {}
                () = self.changed.notified() => {}
                () = self.stop.cancelled() => break,
            }
        }
        *self.state.lock() = None;
    }

    fn absence(&self) -> GroupError {
        if self.stop.is_cancelled() { GroupError::stopping() } else { GroupError::NotCoordinator }
    }

    fn step<T>(&self, input: impl FnOnce(&mut State, Instant) -> Result<T, GroupError>) -> Result<T, GroupError> {
        let mut state = self.state.lock();
        state.take_if(|state| self.stop.is_cancelled() || state.tenure.check().is_err());
        let state = state.as_mut().ok_or_else(|| self.absence())?;
        let before = state.roll.deadline();
        let outcome = input(state, Instant::now());
        while let Some(reply) = state.roll.classic.poll_reply() {
            match reply {
                Reply::Join(waiter, response) => deliver(&mut state.joins, waiter, response),
                Reply::Sync(waiter, response) => deliver(&mut state.syncs, waiter, response),
            }
        }
        if state.roll.deadline().is_some_and(|after| before.is_none_or(|before| after < before)) {
            self.changed.notify_one();
        }
        outcome
    }
}

fn deliver<T>(waiters: &mut Waiters<T>, waiter: Waiter, response: Result<T, GroupError>) {
    if let Some(sender) = waiters.remove(&waiter) {
        // A client that has hung up stays a member until its session ends, as in Kafka.
        let _ = sender.send(response);
    }
}
