//! The task that owns a partition's sequencer: it proposes what is sequenced, and answers requests in order.
//!
//! Callers only hand over a request and wait for its answer, so one that gives up half-way changes nothing.

use std::ops::ControlFlow;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use fatwood_storage::Offset;
use futures::stream::{FuturesOrdered, StreamExt};
use parking_lot::RwLock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::PartitionError;
use super::sequencer::Sequencer;
use super::state::State;
use crate::cluster::{Commit, Group, Term};

/// The bytes of requests that one partition holds between taking and answering them.
const QUEUE_BYTES_MAX: usize = 16 << 20;
/// Every request counts as at least this much, which bounds their number too.
const REQUEST_BYTES_MIN: usize = 4 << 10;

/// Gives the answer to a request that has taken its place in the order. Dropping it does not withdraw the request.
pub struct Ticket<T = Offset>(oneshot::Receiver<Result<T, PartitionError>>);

impl<T> Future for Ticket<T> {
    type Output = Result<T, PartitionError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|answer| answer.unwrap_or(Err(PartitionError::Closed)))
    }
}

/// Runs a request on the sequencer, and returns the means to send its answer.
type Request = Box<dyn FnOnce(&mut Sequencer) -> Reply + Send>;
/// Sends the answer, or the error that has made it void.
type Reply = Box<dyn FnOnce(Result<(), PartitionError>) + Send>;

/// The way in to the task.
pub(super) struct Writer {
    /// Bounded by `budget`.
    requests: mpsc::UnboundedSender<(Request, OwnedSemaphorePermit)>,
    budget: Arc<Semaphore>,
}

impl Writer {
    /// The task runs until the group stops.
    pub fn spawn(group: Group, committed: Arc<RwLock<State>>) -> Self {
        let (requests, inbox) = mpsc::unbounded_channel();
        tokio::spawn(Task { group, committed, inbox }.run());
        Self { requests, budget: Arc::new(Semaphore::new(QUEUE_BYTES_MAX)) }
    }

    /// Waits for room in the queue, first come first served, and puts `decide` at its end.
    pub async fn submit<T: Send + 'static>(
        &self,
        bytes: usize,
        decide: impl FnOnce(&mut Sequencer) -> Result<T, PartitionError> + Send + 'static,
    ) -> Ticket<T> {
        let (answer, ticket) = oneshot::channel();
        let request: Request = Box::new(move |sequencer| {
            let decision = decide(sequencer);
            Box::new(move |committed| drop(answer.send(committed.and(decision))))
        });
        let cost = bytes.clamp(REQUEST_BYTES_MIN, QUEUE_BYTES_MAX) as u32;
        if let Ok(permit) = self.budget.clone().acquire_many_owned(cost).await {
            // If the task has ended, the request is dropped and its ticket says `Closed`.
            drop(self.requests.send((request, permit)));
        }
        Ticket(ticket)
    }

    /// Submits a small request and waits for its answer.
    pub async fn decide<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Sequencer) -> Result<T, PartitionError> + Send + 'static,
    ) -> Result<T, PartitionError> {
        self.submit(REQUEST_BYTES_MIN, decide).await.await
    }

    pub fn is_closed(&self) -> bool {
        self.requests.is_closed()
    }
}

struct Task {
    group: Group,
    committed: Arc<RwLock<State>>,
    inbox: mpsc::UnboundedReceiver<(Request, OwnedSemaphorePermit)>,
}

impl Task {
    async fn run(mut self) {
        while let Ok(term) = self.group.lead().await {
            if self.serve(term).await.is_break() {
                return;
            }
        }
    }

    /// Serves with one sequencer, until the term ends or a proposal fails. Breaks when no handle is left.
    async fn serve(&mut self, term: Term) -> ControlFlow<()> {
        let mut sequencer = Sequencer::new(self.committed.read().clone());
        let mut waiting = FuturesOrdered::new();
        let mut deposed = pin!(self.group.deposed(term));
        let error = loop {
            tokio::select! {
                biased;
                Some(Ended { outcome, reply, .. }) = waiting.next() => {
                    reply(outcome.clone());
                    if let Err(error) = outcome {
                        break error;
                    }
                }
                error = &mut deposed => break error.into(),
                received = self.inbox.recv() => {
                    let Some((request, permit)) = received else { return ControlFlow::Break(()) };
                    let reply = request(&mut sequencer);
                    let commit = match sequencer.poll_entry() {
                        Some(entry) => Some(self.group.propose(term, entry.into()).await),
                        None => None,
                    };
                    waiting.push_back(ended(commit, reply, permit));
                }
            }
        };
        // The next sequencer starts from the committed state, so every proposal of this one must have ended first.
        while let Some(Ended { reply, .. }) = waiting.next().await {
            reply(Err(error.clone()));
        }
        ControlFlow::Continue(())
    }
}

struct Ended {
    outcome: Result<(), PartitionError>,
    reply: Reply,
    _permit: OwnedSemaphorePermit,
}

/// A request that wrote nothing has no commit to wait for, but it is still answered after those before it.
async fn ended(commit: Option<Commit>, reply: Reply, _permit: OwnedSemaphorePermit) -> Ended {
    let outcome = match commit {
        Some(commit) => commit.await.map_err(PartitionError::from),
        None => Ok(()),
    };
    Ended { outcome, reply, _permit }
}
