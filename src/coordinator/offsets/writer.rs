//! The task that owns the offsets topic.
//!
//! Its table changes only by reading the topic, after each write just as at start-up. So the table holds what is
//! committed, in the log's order, and a restart cannot find anything else.

use std::collections::BTreeMap;
use std::sync::Arc;

use fatwood_storage::batch::{Batch, BatchBuilder, BatchError};
use fatwood_storage::{LogError, Offset};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::table::Table;
use super::{OFFSETS_TOPIC, QUEUED_REQUESTS_MAX, Request, record};
use crate::cluster::catalog::{Catalog, PartitionId};
use crate::cluster::{Metadata, MetadataError, now_ms};
use crate::coordinator::limits::OFFSETS_BYTES_MAX;
use crate::coordinator::{GroupError, Position};
use crate::manifest::{Name, Retention, TopicSettings};
use crate::partition::{Partition, PartitionError, Partitions, PartitionsError};

/// About how much is read, or put in one batch, at a time.
const CHUNK_BYTES: usize = 1 << 20;

/// What a round of commits comes to. Where two name the same group and partition, the later one stands.
type Changes = BTreeMap<(Arc<str>, PartitionId), Position>;

#[derive(Debug, thiserror::Error)]
enum TopicError {
    #[error("cannot create it: {0}")]
    Create(#[from] MetadataError),
    #[error("cannot open it: {0}")]
    Open(#[from] PartitionsError),
    #[error("its partition is not serving; the log says why")]
    NotOpen,
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("its record {0} is not in a form that this release knows")]
    UnknownRecord(Offset),
}

impl From<TopicError> for GroupError {
    fn from(error: TopicError) -> GroupError {
        GroupError::Unavailable(format!("topic {OFFSETS_TOPIC}: {error}"))
    }
}

pub struct Writer {
    metadata: Metadata,
    partitions: Partitions,
    requests: mpsc::Receiver<Request>,
    table: Table,
    /// The catalog whose topics the table knows.
    catalog: Arc<Catalog>,
    /// The first record that the table does not reflect.
    next: Offset,
    /// A write has failed and may yet turn up in the log, so a commit that matches the table must be written anyway.
    in_doubt: bool,
    /// Kept so that a lasting failure is logged once, and not at each client's every retry.
    failure: Option<GroupError>,
}

impl Writer {
    pub(super) async fn open(metadata: Metadata, partitions: Partitions, requests: mpsc::Receiver<Request>) -> Writer {
        let mut writer = Writer {
            metadata,
            partitions,
            requests,
            table: Table::default(),
            catalog: Arc::default(),
            next: Offset::ZERO,
            in_doubt: false,
            failure: None,
        };
        writer.serve(Vec::new()).await;
        writer
    }

    pub async fn run(mut self, stop: CancellationToken) {
        loop {
            let mut round = Vec::new();
            match stop.run_until_cancelled(self.requests.recv_many(&mut round, QUEUED_REQUESTS_MAX)).await {
                None | Some(0) => return,
                Some(_) => self.serve(round).await,
            }
        }
    }

    /// Writes the round's commits together, and then answers its reads. A caller that has gone needs no answer.
    async fn serve(&mut self, round: Vec<Request>) {
        let loaded = self.catch_up().await.map_err(GroupError::from);
        let mut room_bytes = OFFSETS_BYTES_MAX.saturating_sub(self.table.size_bytes());
        let (mut changes, mut commits, mut reads) = (Changes::new(), Vec::new(), Vec::new());
        for request in round {
            match request {
                Request::Read { group, answer } => reads.push((group, answer)),
                Request::Commit { group, positions, answer } => {
                    let Some(left_bytes) = room_bytes.checked_sub(self.table.growth_bytes(&group, &positions)) else {
                        let _ = answer.send(Err(GroupError::OffsetsFull));
                        continue;
                    };
                    room_bytes = left_bytes;
                    let group = Arc::<str>::from(group);
                    changes.extend(positions.into_iter().map(|(id, position)| ((Arc::clone(&group), id), position)));
                    commits.push(answer);
                }
            }
        }

        let written = match &loaded {
            Ok(()) => self.write(changes).await.map_err(GroupError::from),
            Err(error) => Err(error.clone()),
        };
        self.report(written.as_ref().err());
        for answer in commits {
            let _ = answer.send(written.clone());
        }
        for (group, answer) in reads {
            let _ = answer.send(loaded.clone().map(|()| self.table.positions(&group)));
        }
    }

    async fn write(&mut self, mut changes: Changes) -> Result<(), TopicError> {
        if !self.in_doubt {
            changes.retain(|(group, partition), position| self.table.get(group, *partition) != Some(position));
        }
        if changes.is_empty() {
            return Ok(());
        }
        let partition = match self.partition()? {
            Some(partition) => partition,
            None => self.create_topic().await?,
        };
        self.in_doubt = true;
        for batch in batches(&changes) {
            partition.append(batch).await.await?;
        }
        self.in_doubt = false;
        self.catch_up().await
    }

    /// Brings the table up to date with the catalog and with the end of the topic.
    async fn catch_up(&mut self) -> Result<(), TopicError> {
        let catalog = self.metadata.catalog();
        if !Arc::ptr_eq(&catalog, &self.catalog) {
            self.table.keep_topics(catalog.topics.values().map(|topic| topic.id).collect());
            self.catalog = catalog;
        }
        let Some(partition) = self.partition()? else { return Ok(()) };
        while self.next < partition.end_offset() {
            match partition.read(self.next, CHUNK_BYTES).await {
                Ok(batches) => batches.iter().try_for_each(|batch| self.apply(batch))?,
                Err(error) => self.pass_damage(error)?,
            }
        }
        Ok(())
    }

    /// Most commits have been superseded, so damage to some must not stop every group.
    fn pass_damage(&mut self, error: PartitionError) -> Result<(), PartitionError> {
        if let PartitionError::Damaged(cause) = &error
            && let LogError::Damaged(damage) = &**cause
            && damage.offsets.end > self.next
        {
            tracing::error!("a group whose last commit is lost resumes from its one before: {damage}");
            self.next = damage.offsets.end;
            return Ok(());
        }
        Err(error)
    }

    fn apply(&mut self, batch: &Batch) -> Result<(), TopicError> {
        for stored in batch.records() {
            let stored = stored?;
            let (key, value) = (stored.key.unwrap_or_default(), stored.value.unwrap_or_default());
            let (group, partition, position) =
                record::decode(&key, &value).ok_or(TopicError::UnknownRecord(stored.offset))?;
            self.table.set(group, partition, position);
        }
        self.next = batch.next_offset();
        Ok(())
    }

    /// The topic's only partition, or `None` before the first commit. It is looked up each time, because a partition
    /// that has stopped comes back under a new handle.
    fn partition(&self) -> Result<Option<Partition>, TopicError> {
        let id = self.metadata.catalog().topics.get(OFFSETS_TOPIC).and_then(|topic| topic.partition(0));
        id.map(|id| self.partitions.get(id).ok_or(TopicError::NotOpen)).transpose()
    }

    async fn create_topic(&self) -> Result<Partition, TopicError> {
        let name = OFFSETS_TOPIC.parse().expect("the topic's name is valid");
        let settings = TopicSettings { partitions: 1, retention: Retention::Forever, ..TopicSettings::default() };
        self.metadata.update(|catalog| Ok((catalog.create_internal_topic(Name::clone(&name), settings)?, ()))).await?;
        self.partitions.reconcile().await?;
        self.partition()?.ok_or(TopicError::NotOpen)
    }

    fn report(&mut self, failure: Option<&GroupError>) {
        if let Some(error) = failure.filter(|_| failure != self.failure.as_ref()) {
            tracing::error!("consumers cannot commit offsets: {error}");
        }
        self.failure = failure.cloned();
    }
}

fn batches(changes: &Changes) -> impl Iterator<Item = Batch> {
    let timestamp = now_ms();
    let mut records = changes.iter().map(|((group, partition), position)| record::encode(group, *partition, position));
    std::iter::from_fn(move || {
        let mut batch = BatchBuilder::new();
        while batch.size_bytes() < CHUNK_BYTES
            && let Some((key, value)) = records.next()
        {
            batch.push(timestamp, Some(&key), Some(&value), &[]);
        }
        (!batch.is_empty()).then(|| batch.finish())
    })
}
