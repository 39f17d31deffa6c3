//! Committed offsets. They are records in an internal topic, and one task, the [`Writer`], writes and follows it.

mod overshoots;
mod record;
mod table;
mod writer;

use std::collections::BTreeMap;

use tokio::sync::{mpsc, oneshot};

pub use self::overshoots::Overshoots;
pub use self::writer::Writer;
use super::{GroupError, Position};
use crate::cluster::Metadata;
use crate::cluster::catalog::PartitionId;
use crate::partition::Partitions;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// Requests that may wait for the writer. It takes them all at once, so they share one sync.
const QUEUED_REQUESTS_MAX: usize = 1024;

/// By topic id, so that a topic that is deleted and made again starts clean.
pub type Positions = BTreeMap<PartitionId, Position>;

type Answer<T> = oneshot::Sender<Result<T, GroupError>>;

enum Request {
    Commit { group: String, positions: Positions, answer: Answer<()> },
    Read { group: String, answer: Answer<Positions> },
}

#[derive(Clone)]
pub struct Offsets {
    queue: mpsc::Sender<Request>,
}

/// Room for one request in the writer's queue.
pub struct Place<'a>(mpsc::Permit<'a, Request>);

impl Offsets {
    /// Requests are answered once the writer is run.
    pub async fn open(metadata: Metadata, partitions: Partitions) -> (Offsets, Writer) {
        let (queue, requests) = mpsc::channel(QUEUED_REQUESTS_MAX);
        (Offsets { queue }, Writer::open(metadata, partitions, requests).await)
    }

    pub async fn reserve(&self) -> Result<Place<'_>, GroupError> {
        self.queue.reserve().await.map(Place).map_err(|_| GroupError::stopping())
    }
}

impl Place<'_> {
    pub async fn commit(self, group: String, positions: Positions) -> Result<(), GroupError> {
        self.ask(|answer| Request::Commit { group, positions, answer }).await
    }

    pub async fn read(self, group: String) -> Result<Positions, GroupError> {
        self.ask(|answer| Request::Read { group, answer }).await
    }

    async fn ask<T>(self, request: impl FnOnce(Answer<T>) -> Request) -> Result<T, GroupError> {
        let (answer, answered) = oneshot::channel();
        self.0.send(request(answer));
        answered.await.map_err(|_| GroupError::stopping())?
    }
}
