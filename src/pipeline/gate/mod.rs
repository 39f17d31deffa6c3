//! Where a pipeline's records wait for their turn: by priority, then by their tenants' shares and limits.
//!
//! The `queue` decides, with a `lineup` of each `tenant` whose `allowance` is not spent. This file wakes those whose
//! turn it is, and `gates` keeps the nodes of a cluster told of each other's use.

mod allowance;
mod census;
mod gates;
mod lineup;
mod queue;
mod tenant;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

pub use self::census::{Census, Headcount, Hold, Rate, TenantCensus};
pub use self::gates::Gates;
use self::queue::{Grant, Queue};
use self::tenant::Ticket;
use super::site::Site;
use crate::cluster::catalog::Pipeline;
use crate::manifest::Limit;

/// What a request is taken to cost until the first has been answered.
const GUESS_TOKENS: u64 = 256;

/// What a record's turn depends on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub priority: i32,
    /// `None` for a record that names none.
    pub tenant: Option<Arc<str>>,
}

/// One for all of a pipeline's runners on a node.
pub struct Gate(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue<oneshot::Sender<Turn>>>,
    alarm_moved: Notify,
    closed: CancellationToken,
}

/// Lasts until its record has an outcome.
pub struct Turn {
    gate: Arc<Shared>,
    grant: Grant,
    tokens: AtomicU64,
}

/// While this lasts, a record waits for no limit. What it uses is a debt of its tenant's.
pub struct Waiver<'a>(&'a Shared);

/// Leaves the queue when it is dropped.
struct Place<'a>(&'a Arc<Shared>, Ticket);

impl Gate {
    /// `capacity` is how many turns keep the model busy.
    pub fn new(site: &Site, pipeline: &Pipeline, capacity: usize) -> Gate {
        let limits = &pipeline.spec.limits;
        let gate =
            Gate::with(limits.clone(), capacity, if pipeline.spec.first_model().is_some() { GUESS_TOKENS } else { 1 });
        if limits.values().any(|limit| limit.requests_per_minute.or(limit.tokens_per_minute).is_some()) {
            gate.spawn(gate.0.clone().keep_time());
            gate.spawn(gates::keep_reporting(gate.0.clone(), site.metadata.clone(), pipeline.id));
        }
        gate
    }

    fn with(limits: BTreeMap<String, Limit>, capacity: usize, guess: u64) -> Gate {
        let queue = Mutex::new(Queue::new(limits, capacity, guess));
        Gate(Arc::new(Shared { queue, alarm_moved: Notify::new(), closed: CancellationToken::new() }))
    }

    /// `None` once the gate is closed. Cancel-safe.
    pub async fn wait(&self, claim: &Claim) -> Option<Turn> {
        let (waiter, turn) = oneshot::channel();
        let is_open = || !self.0.closed.is_cancelled();
        let ticket = self.0.change(|queue, now| is_open().then(|| queue.join(claim.clone(), waiter, now)))?;
        let _place = Place(&self.0, ticket);
        turn.await.ok()
    }

    pub fn resize(&self, capacity: usize) {
        self.0.change(|queue, _| queue.capacity = capacity);
    }

    pub fn waive_limits(&self) -> Waiver<'_> {
        self.0.queue.lock().waives_limits = true;
        Waiver(&self.0)
    }

    pub fn close(&self) {
        self.0.closed.cancel();
        self.0.change(Queue::clear);
    }

    fn spawn(&self, work: impl Future<Output = Infallible> + Send + 'static) {
        tokio::spawn(self.0.closed.clone().run_until_cancelled_owned(work));
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    /// Changes the queue, and hands out the turns that follow from that.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut Queue<oneshot::Sender<Turn>>, Instant) -> T) -> T {
        let mut queue = self.queue.lock();
        let (now, alarm) = (Instant::now(), queue.alarm());
        let changed = change(&mut queue, now);
        let turns = Vec::from_iter(std::iter::from_fn(|| queue.poll_turn(now)));
        if queue.alarm().is_some_and(|new| alarm.is_none_or(|old| new < old)) {
            self.alarm_moved.notify_one();
        }
        // The turn of a waiter that has just left is dropped here, which takes the lock.
        drop(queue);
        for (waiter, grant) in turns {
            _ = waiter.send(Turn { gate: self.clone(), grant, tokens: AtomicU64::new(0) });
        }
        changed
    }

    async fn keep_time(self: Arc<Self>) -> Infallible {
        loop {
            let alarm = self.queue.lock().alarm();
            tokio::select! {
                () = self.alarm_moved.notified() => {}
                () = sleep_until(alarm.unwrap_or_else(Instant::now).into()), if alarm.is_some() => self.change(|_, _| ()),
            }
        }
    }
}

impl Turn {
    /// Counts tokens that the model has read or written against the record's tenant.
    pub fn charge(&self, tokens: usize) {
        self.tokens.fetch_add(tokens as u64, Ordering::Relaxed);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let tokens = *self.tokens.get_mut();
        self.gate.change(|queue, now| queue.finish(&self.grant, tokens, now));
    }
}

impl Drop for Waiver<'_> {
    fn drop(&mut self) {
        self.0.queue.lock().waives_limits = false;
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.change(|queue, now| queue.leave(self.1, now));
    }
}
