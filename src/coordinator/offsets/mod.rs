//! Committed offsets. They are records in an internal topic, and one task, the [`Writer`], writes and follows it.

mod overshoots;
mod reader;
mod record;
mod table;
mod writer;

use std::collections::BTreeMap;

use fatwood_storage::Offset;
use fatwood_storage::batch::BatchError;
use tokio::sync::{mpsc, oneshot};

pub use self::overshoots::Overshoots;
pub use self::writer::Writer;
use super::office::{OFFSETS_TOPIC, Office};
use super::{GroupError, ListedGroup, Listing, Position};
use crate::cluster::catalog::PartitionId;
use crate::cluster::{Metadata, Term};
use crate::partition::PartitionError;

/// About how much is read, or put in one batch, at a time.
const CHUNK_BYTES: usize = 1 << 20;
/// Requests that may wait for the writer. It takes them all at once, so they share one sync.
const QUEUED_REQUESTS_MAX: usize = 1024;

/// By topic id, so that a topic that is deleted and made again starts clean.
pub type Positions = BTreeMap<PartitionId, Position>;

type Answer<T> = oneshot::Sender<Result<T, GroupError>>;

enum Request {
    Commit { term: Term, group: String, positions: Positions, answer: Answer<()> },
    Read { group: String, answer: Answer<Positions> },
    List { active: BTreeMap<String, ListedGroup>, answer: Answer<Listing> },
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
            TopicError::Partition(PartitionError::NotLeader | PartitionError::Closed) => GroupError::NotCoordinator,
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
    pub fn new(metadata: Metadata, office: Office) -> (Offsets, Writer) {
        let (queue, requests) = mpsc::channel(QUEUED_REQUESTS_MAX);
        (Offsets { queue }, Writer::new(metadata, office, requests))
    }

    pub async fn reserve(&self) -> Result<Place<'_>, GroupError> {
        self.queue.reserve().await.map(Place).map_err(|_| GroupError::stopping())
    }
}

impl Place<'_> {
    /// `term` is that of the tenure in which the sender was found to be a member.
    pub async fn commit(self, term: Term, group: String, positions: Positions) -> Result<(), GroupError> {
        self.ask(|answer| Request::Commit { term, group, positions, answer }).await
    }

    pub async fn read(self, group: String) -> Result<Positions, GroupError> {
        self.ask(|answer| Request::Read { group, answer }).await
    }

    /// Adds their offsets to the `active` groups, and then the groups that have only offsets.
    pub async fn list(self, active: BTreeMap<String, ListedGroup>) -> Result<Listing, GroupError> {
        self.ask(|answer| Request::List { active, answer }).await
    }

    async fn ask<T>(self, request: impl FnOnce(Answer<T>) -> Request) -> Result<T, GroupError> {
        let (answer, answered) = oneshot::channel();
        self.0.send(request(answer));
        answered.await.map_err(|_| GroupError::stopping())?
    }
}
