//! The shell around [`Membership`]: it supplies the time, and carries replies to the requests that wait for them.
//!
//! Each tenure has a membership of its own, so nothing that an earlier coordinator gave out counts in a later one.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout_at;
use tokio_util::sync::CancellationToken;

use super::membership::{Membership, Reply, Waiter};
use super::office::Office;
use super::{
    Caller, GroupError, Identity, JoinRequest, JoinResponse, ListedGroup, Outcomes, SyncRequest, SyncResponse,
};
use crate::cluster::Term;
use crate::partition::Tenure;

/// A member has at most one request waiting, so the limits on members bound these.
type Waiters<T> = HashMap<Waiter, oneshot::Sender<Result<T, GroupError>>>;

struct State {
    tenure: Tenure,
    membership: Membership,
    joins: Waiters<JoinResponse>,
    syncs: Waiters<SyncResponse>,
}

pub struct Sessions {
    office: Office,
    stop: CancellationToken,
    /// Made by the first request of a tenure. Dropping it turns away every request that still waits.
    state: Mutex<Option<State>>,
    /// The state is new, or its deadline has moved up.
    changed: Notify,
}

impl Sessions {
    pub fn new(office: Office, stop: CancellationToken) -> Sessions {
        Sessions { office, stop, state: Mutex::new(None), changed: Notify::new() }
    }

    pub async fn join(&self, request: JoinRequest) -> Result<JoinResponse, GroupError> {
        let (sender, reply) = oneshot::channel();
        self.step(move |state, now| {
            state.joins.insert(state.membership.handle_join(now, &request)?, sender);
            Ok(())
        })?;
        reply.await.map_err(|_| self.absence())?
    }

    pub async fn sync(&self, request: SyncRequest) -> Result<SyncResponse, GroupError> {
        let (sender, reply) = oneshot::channel();
        self.step(move |state, now| {
            state.syncs.insert(state.membership.handle_sync(now, &request)?, sender);
            Ok(())
        })?;
        reply.await.map_err(|_| self.absence())?
    }

    pub fn heartbeat(&self, caller: &Caller) -> Result<(), GroupError> {
        self.step(|state, now| state.membership.handle_heartbeat(now, caller))
    }

    pub fn leave(&self, group: &str, members: &[Identity]) -> Result<Outcomes, GroupError> {
        self.step(|state, now| state.membership.handle_leave(now, group, members))
    }

    /// Gives the term in which the caller may commit.
    pub fn check_commit(&self, caller: &Caller) -> Result<Term, GroupError> {
        self.step(|state, now| state.membership.handle_commit(now, caller).map(|()| state.tenure.term))
    }

    /// The groups that have members, without their offsets.
    pub fn list(&self) -> Result<BTreeMap<String, ListedGroup>, GroupError> {
        self.step(|state, _| Ok(state.membership.list()))
    }

    /// Fires timeouts, and drops the members when their tenure ends, until the node stops.
    pub async fn keep_time(self: Arc<Self>) {
        let fire = |state: &mut State, now| {
            state.membership.handle_timeout(now);
            Ok((state.tenure.clone(), state.membership.deadline()))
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
        let state = match &mut *state {
            Some(state) => state,
            None if self.stop.is_cancelled() => return Err(GroupError::stopping()),
            vacant => {
                let (tenure, membership) = (self.office.tenure()?, Membership::new(rand::random()));
                self.changed.notify_one();
                vacant.insert(State { tenure, membership, joins: Waiters::new(), syncs: Waiters::new() })
            }
        };
        let before = state.membership.deadline();
        let outcome = input(state, Instant::now());
        while let Some(reply) = state.membership.poll_reply() {
            match reply {
                Reply::Join(waiter, response) => deliver(&mut state.joins, waiter, response),
                Reply::Sync(waiter, response) => deliver(&mut state.syncs, waiter, response),
            }
        }
        if state.membership.deadline().is_some_and(|after| before.is_none_or(|before| after < before)) {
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
