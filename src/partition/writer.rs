//! The task that owns a partition's sequencer: it proposes what is sequenced, and answers requests in order.
//!
//! Callers only hand over a request and wait for its answer, so one that gives up half-way changes nothing.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use fatwood_storage::Offset;
use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::{FuturesOrdered, StreamExt};
use parking_lot::RwLock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::sleep;

use super::sequencer::Sequencer;
use super::state::State;
use super::{PartitionError, Traffic};
use crate::cluster::{Commit, Group, GroupError, Term};

/// The bytes of requests that one partition holds between taking and answering them.
const QUEUE_BYTES_MAX: usize = 16 << 20;
/// Every request counts as at least this much, which bounds their number too.
const REQUEST_BYTES_MIN: usize = 4 << 10;
/// How long what was proposed may take to commit once this node no longer serves. A handover commits all of it.
const GRACE: Duration = Duration::from_millis(500);

/// Gives the answer to a request that has taken its place in the order. Dropping it does not withdraw the request.
pub struct Ticket<T = Offset>(oneshot::Receiver<Result<T, PartitionError>>);

impl<T> Future for Ticket<T> {
    type Output = Result<T, PartitionError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|answer| answer.unwrap_or(Err(PartitionError::Closed)))
    }
}

/// Runs a request on the sequencer, if this node has one.
type Request = Box<dyn FnOnce(Option<&mut Sequencer>) -> Decision + Send>;
/// Sends the answer, or the error that has made it void.
type Reply = Box<dyn FnOnce(Result<(), PartitionError>) + Send>;

struct Decision {
    refused: bool,
    reply: Reply,
}

/// The way in to the task.
pub(super) struct Writer {
    /// Bounded by `budget`.
    requests: mpsc::UnboundedSender<(Request, OwnedSemaphorePermit)>,
    budget: Arc<Semaphore>,
}

impl Writer {
    /// The task runs until the group stops.
    pub fn spawn(group: Group, committed: Arc<RwLock<State>>, traffic: Arc<Traffic>) -> Self {
        let (requests, inbox) = mpsc::unbounded_channel();
        tokio::spawn(Task { group, committed, traffic, inbox }.run());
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
            let decision = sequencer.map_or(Err(PartitionError::NotLeader), decide);
            let refused = decision.is_err();
            Decision { refused, reply: Box::new(move |committed| drop(answer.send(committed.and(decision)))) }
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
    traffic: Arc<Traffic>,
    inbox: mpsc::UnboundedReceiver<(Request, OwnedSemaphorePermit)>,
}

impl Task {
    /// Every step breaks when the group has stopped, or no handle is left.
    async fn run(mut self) -> ControlFlow<()> {
        loop {
            let term = self.follow().await?;
            let mut waiting = Waiting::default();
            let error = self.serve(term, &mut waiting).await?;
            self.wind_down(term, waiting, error).await?;
        }
    }

    async fn follow(&mut self) -> ControlFlow<(), Term> {
        let mut lead = pin!(self.group.lead());
        loop {
            tokio::select! {
                biased;
                term = &mut lead => return term.map_or(ControlFlow::Break(()), ControlFlow::Continue),
                received = self.inbox.recv() => turn_away(received)?,
            }
        }
    }

    /// Serves with one sequencer, until this node is deposed or a proposal fails.
    async fn serve(&mut self, term: Term, waiting: &mut Waiting) -> ControlFlow<(), PartitionError> {
        let mut sequencer = Sequencer::new(self.committed.read().clone());
        let mut deposed = pin!(self.group.deposed(term));
        loop {
            tokio::select! {
                biased;
                Some(outcome) = waiting.answer_next() => if let Err(error) = outcome { return ControlFlow::Continue(error) },
                error = &mut deposed => return ControlFlow::Continue(error.into()),
                received = self.inbox.recv() => {
                    let Some((request, permit)) = received else { return ControlFlow::Break(()) };
                    let Decision { refused, reply } = request(Some(&mut sequencer));
                    let condition = match sequencer.poll_entry() {
                        Some(entry) => {
                            entry.records.iter().for_each(|(_, batch)| self.traffic.written.count(batch));
                            Condition::Commit(self.group.propose(term, entry.into()).await)
                        }
                        None if refused => Condition::confirm(self.group.clone(), term),
                        None => Condition::None,
                    };
                    waiting.conditions.push_back(condition);
                    waiting.replies.push_back((reply, permit));
                }
            }
        }
    }

    /// The next sequencer starts from the committed state, so every proposal of the last must have ended first, or its
    /// term. That may take until a majority is back, which callers are not kept waiting for.
    async fn wind_down(&mut self, term: Term, mut waiting: Waiting, error: PartitionError) -> ControlFlow<()> {
        let (mut grace, mut later_term) = (pin!(sleep(GRACE)), pin!(self.group.lead_after(term)));
        while !waiting.conditions.is_empty() {
            tokio::select! {
                biased;
                _ = waiting.answer_next() => {}
                () = &mut grace, if !waiting.replies.is_empty() => waiting.void(&error),
                _ = &mut later_term => break,
                received = self.inbox.recv() => turn_away(received)?,
            }
        }
        waiting.void(&error);
        ControlFlow::Continue(())
    }
}

fn turn_away(received: Option<(Request, OwnedSemaphorePermit)>) -> ControlFlow<()> {
    let Some((request, _)) = received else { return ControlFlow::Break(()) };
    (request(None).reply)(Ok(()));
    ControlFlow::Continue(())
}

/// What an answer waits for, besides the answers before it.
enum Condition {
    Commit(Commit),
    /// A refusal is definite, so it must not come from a leader that has been replaced without knowing it.
    Confirm(BoxFuture<'static, Result<(), GroupError>>),
    None,
}

impl Condition {
    fn confirm(group: Group, term: Term) -> Condition {
        let still = move |group: Group| if group.serving() == Some(term) { Ok(()) } else { Err(GroupError::NotLeader) };
        Condition::Confirm(async move { group.confirm().await.and_then(|()| still(group)) }.boxed())
    }
}

impl Future for Condition {
    type Output = Result<(), GroupError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut *self {
            Condition::Commit(commit) => commit.poll_unpin(context),
            Condition::Confirm(confirm) => confirm.poll_unpin(context),
            Condition::None => Poll::Ready(Ok(())),
        }
    }
}

#[derive(Default)]
struct Waiting {
    conditions: FuturesOrdered<Condition>,
    /// One for each condition, or none at all once they have been voided.
    replies: VecDeque<(Reply, OwnedSemaphorePermit)>,
}

impl Waiting {
    /// A failure voids every answer behind it, since each was decided as if it had not failed.
    async fn answer_next(&mut self) -> Option<Result<(), PartitionError>> {
        let outcome = self.conditions.next().await?.map_err(PartitionError::from);
        match &outcome {
            Ok(()) => self.replies.pop_front().into_iter().for_each(|(reply, _)| reply(Ok(()))),
            Err(error) => self.void(error),
        }
        Some(outcome)
    }

    fn void(&mut self, error: &PartitionError) {
        self.replies.drain(..).for_each(|(reply, _)| reply(Err(error.clone())));
    }
}
