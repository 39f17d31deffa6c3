//! Committed offsets, and all else that the coordinator keeps. They are records in an internal topic, and one task, the
//! [`Writer`], writes and follows it.

mod agenda;
mod expiry;
mod overshoots;
mod pen;
mod reader;
mod record;
mod table;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use fatwood_storage::Offset;
use fatwood_storage::batch::BatchError;
use tokio::sync::{mpsc, oneshot};

pub use self::expiry::Erasure;
pub use self::overshoots::Overshoots;
pub use self::table::Table;
pub use self::writer::Writer;
use super::office::{OFFSETS_TOPIC, Office};
use super::sessions::{Sessions, Sitting};
use super::transactions::{Action, Desk, Receipt};
use super::{GroupError, Outcomes, Position};
use crate::cluster::Metadata;
use crate::cluster::catalog::PartitionId;
use crate::partition::PartitionError;

/// About how much is read, or put in one batch, at a time.
const CHUNK_BYTES: usize = 1 << 20;
/// Requests that may wait for the writer. It takes them all at once, so they share one sync.
const QUEUED_REQUESTS_MAX: usize = 1024;

/// By topic id, so that a topic that is deleted and made again starts clean.
pub type Positions = BTreeMap<PartitionId, Position>;

type Answer<T> = oneshot::Sender<Result<T, GroupError>>;
type Reading = Box<dyn FnOnce(Result<&Table, GroupError>) + Send>;

enum Request {
    Commit { sitting: Sitting, group: String, positions: Positions, answer: Answer<()> },
    Transact { sitting: Option<Sitting>, id: String, action: Action, answer: Answer<Receipt> },
    Erase { erasure: Erasure, answer: Answer<Outcomes> },
    Read(Reading),
    Glance(Reading),
}

impl Request {
    /// A caller that has gone needs no answer.
    fn refuse(self, error: GroupError) {
        match self {
            Request::Commit { answer, .. } => drop(answer.send(Err(error))),
            Request::Transact { answer, .. } => drop(answer.send(Err(error))),
            Request::Erase { answer, .. } => drop(answer.send(Err(error))),
            Request::Read(read) | Request::Glance(read) => read(Err(error)),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum TopicError {
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("its record {0} is not in a form that this release knows")]
    UnknownRecord(Offset),
}

impl From<TopicError> for GroupError {
    fn from(error: TopicError) -> GroupError {
        match error {
            TopicError::Partition(PartitionError::NotLeader | PartitionError::Closed | PartitionError::Overtaken) => {
                GroupError::NotCoordinator
            }
            _ => GroupError::Unavailable(format!("topic {OFFSETS_TOPIC}: {error}")),
        }
    }
}

impl From<PartitionError> for GroupError {
    fn from(error: PartitionError) -> GroupError {
        TopicError::from(error).into()
    }
}

#[derive(Clone)]
pub struct Offsets {
    queue: mpsc::Sender<Request>,
}

/// Room for one request in the writer's queue.
pub struct Place<'a>(mpsc::Permit<'a, Request>);

impl Offsets {
    /// Requests are answered once the writer is run.
    pub fn new(metadata: Metadata, office: Office, sessions: Arc<Sessions>, desk: Desk) -> (Offsets, Writer) {
        let (queue, requests) = mpsc::channel(QUEUED_REQUESTS_MAX);
        (Offsets { queue }, Writer::new(metadata, office, sessions, desk, requests))
    }

    pub async fn reserve(&self) -> Result<Place<'_>, GroupError> {
        self.queue.reserve().await.map(Place).map_err(|_| GroupError::stopping())
    }
}

impl Place<'_> {
    /// `sitting` is that in which the sender was found to be a member. Every change of members so far is stored too.
    pub async fn commit(self, sitting: Sitting, group: String, positions: Positions) -> Result<(), GroupError> {
        self.ask(|answer| Request::Commit { sitting, group, positions, answer }).await
    }

    /// `sitting` is that in which the sender was found to be a member, if that matters.
    pub async fn transact(self, sitting: Option<Sitting>, id: String, action: Action) -> Result<Receipt, GroupError> {
        self.ask(|answer| Request::Transact { sitting, id, action, answer }).await
    }

    pub async fn erase(self, erasure: Erasure) -> Result<Outcomes, GroupError> {
        self.ask(|answer| Request::Erase { erasure, answer }).await
    }

    /// Sees every commit that was accepted before, here or by any other coordinator.
    pub async fn read<T: Send + 'static>(
        self,
        read: impl FnOnce(&Table) -> T + Send + 'static,
    ) -> Result<T, GroupError> {
        self.ask(|answer| Request::Read(reading(read, answer))).await
    }

    /// Like [`Place::read`], but is answered ahead of its round's write, and asks no majority.
    pub async fn glance<T: Send + 'static>(
        self,
        read: impl FnOnce(&Table) -> T + Send + 'static,
    ) -> Result<T, GroupError> {
        self.ask(|answer| Request::Glance(reading(read, answer))).await
    }

    async fn ask<T>(self, request: impl FnOnce(Answer<T>) -> Request) -> Result<T, GroupError> {
        let (answer, answered) = oneshot::channel();
        self.0.send(request(answer));
        answered.await.map_err(|_| GroupError::stopping())?
    }
}

fn reading<T: Send + 'static>(read: impl FnOnce(&Table) -> T + Send + 'static, answer: Answer<T>) -> Reading {
    Box::new(move |table| drop(answer.send(table.map(read))))
}
