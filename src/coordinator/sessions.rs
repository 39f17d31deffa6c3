//! The shell around [`Membership`]: it supplies the time, and carries replies to the requests that wait for them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::membership::{Membership, Reply, Waiter};
use super::{Caller, GroupError, Identity, JoinRequest, JoinResponse, Outcomes, SyncRequest, SyncResponse};

/// A member has at most one request waiting, so the limits on members bound these.
type Waiters<T> = HashMap<Waiter, oneshot::Sender<Result<T, GroupError>>>;

struct State {
    membership: Membership,
    joins: Waiters<JoinResponse>,
    syncs: Waiters<SyncResponse>,
}

pub struct Sessions {
    /// `None` once stopped.
    state: Mutex<Option<State>>,
    deadline_moved_up: Notify,
}

impl Sessions {
    pub fn new() -> Sessions {
        let state = State { membership: Membership::new(rand::random()), joins: Waiters::new(), syncs: Waiters::new() };
        Sessions { state: Mutex::new(Some(state)), deadline_moved_up: Notify::new() }
    }

    pub async fn join(&self, request: JoinRequest) -> Result<JoinResponse, GroupError> {
        let (sender, reply) = oneshot::channel();
        self.step(move |state, now| {
            state.joins.insert(state.membership.handle_join(now, &request)?, sender);
            Ok(())
        })?;
        reply.await.map_err(|_| GroupError::stopping())?
    }

    pub async fn sync(&self, request: SyncRequest) -> Result<SyncResponse, GroupError> {
        let (sender, reply) = oneshot::channel();
        self.step(move |state, now| {
            state.syncs.insert(state.membership.handle_sync(now, &request)?, sender);
            Ok(())
        })?;
        reply.await.map_err(|_| GroupError::stopping())?
    }

    pub fn heartbeat(&self, caller: &Caller) -> Result<(), GroupError> {
        self.step(|state, now| state.membership.handle_heartbeat(now, caller))
    }

    pub fn leave(&self, group: &str, members: &[Identity]) -> Result<Outcomes, GroupError> {
        self.step(|state, now| state.membership.handle_leave(now, group, members))
    }

    pub fn check_commit(&self, caller: &Caller) -> Result<(), GroupError> {
        self.step(|state, now| state.membership.handle_commit(now, caller))
    }

    /// Fires timeouts until `stop`, and then turns away every request that still waits.
    pub async fn keep_time(self: Arc<Self>, stop: CancellationToken) {
        let fire = |state: &mut State, now| {
            state.membership.handle_timeout(now);
            Ok(state.membership.deadline())
        };
        while let Ok(deadline) = self.step(fire) {
            let due = async {
                match deadline {
                    Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = due => {}
                () = self.deadline_moved_up.notified() => {}
                () = stop.cancelled() => *self.state.lock() = None,
            }
        }
    }

    fn step<T>(&self, input: impl FnOnce(&mut State, Instant) -> Result<T, GroupError>) -> Result<T, GroupError> {
        let mut state = self.state.lock();
        let state = state.as_mut().ok_or_else(GroupError::stopping)?;
        let before = state.membership.deadline();
        let outcome = input(state, Instant::now());
        while let Some(reply) = state.membership.poll_reply() {
            match reply {
                Reply::Join(waiter, response) => deliver(&mut state.joins, waiter, response),
                Reply::Sync(waiter, response) => deliver(&mut state.syncs, waiter, response),
            }
        }
        if state.membership.deadline().is_some_and(|after| before.is_none_or(|before| after < before)) {
            self.deadline_moved_up.notify_one();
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
