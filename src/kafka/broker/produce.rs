//! Produce.

use std::num::NonZero;
use std::thread::available_parallelism;

use bytes::Bytes;
use fatwood_storage::batch::{Batch, BatchError, Compression};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use uuid::Uuid;

use super::Broker;
use super::directory::{TopicKey, partition_id};
use super::order::{Order, Turn};
use super::refusal::{Refusal, require};
use super::rights::permitted_topic;
use super::transactions::Vouching;
use crate::auth::{Operation, Pass, Resource};
use crate::cluster::catalog::Topic;
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::manifest::TopicSettings;
use crate::partition::{Partition, PartitionError, Ticket};

/// An uncompressed batch up to this size is checked in less time than it takes to hand it to another thread.
const INLINE_VALIDATION_BYTES_MAX: usize = 128 << 10;
const FIRST_VERSION_WITH_BATCHES: i16 = 3;
const FIRST_VERSION_WITH_ZSTD: i16 = 7;

/// Checks batches. Heavy ones go to blocking threads, a few at a time, which bounds the memory of decompression.
pub struct Validator {
    slots: Semaphore,
}

impl Validator {
    pub fn new() -> Validator {
        Validator { slots: Semaphore::new(available_parallelism().map_or(1, NonZero::get)) }
    }

    async fn validate(&self, bytes: Bytes) -> Result<Batch, BatchError> {
        let header = Batch::split(bytes.clone()).next();
        let compressed = matches!(header, Some(Ok(batch)) if batch.compression() != Compression::None);
        if !compressed && bytes.len() <= INLINE_VALIDATION_BYTES_MAX {
            // A request may hold thousands of these, and other connections must get their turn.
            tokio::task::consume_budget().await;
            return Batch::validate(bytes);
        }
        let _slot = self.slots.acquire().await.expect("the semaphore is never closed");
        spawn_blocking(|| Batch::validate(bytes)).await.expect("validation does not panic")
    }
}

/// The batches of one Produce request, each with what has become of it so far.
pub struct Batches<T> {
    topics: Vec<TopicBatches<T>>,
    /// Whether the next request may begin before this one has been answered.
    pub may_overlap: bool,
}

struct TopicBatches<T> {
    name: String,
    id: Uuid,
    partitions: Vec<(i32, Option<Turn>, Result<T, Refusal>)>,
}

/// A batch that has taken a place in its partition's order.
pub struct Append {
    partition: Partition,
    ticket: Ticket,
}

pub async fn begin(
    broker: &Broker,
    order: &Order,
    pass: &Pass,
    request: ProduceRequest,
    version: i16,
) -> Batches<Append> {
    let listing = broker.directory.listing();
    let checked = check_request(pass, &request, version);
    let mut vouching = Vouching::new(&listing, &request, version);
    let mut batches = Batches { topics: Vec::new(), may_overlap: true };
    for ProduceTopic { name, id, partitions } in request.topics {
        let key = TopicKey::in_version(version, &name, id);
        let topic = checked.clone().and_then(|()| permitted_topic(&listing, pass, Operation::Write, key));
        let hash = order.topic(key);
        let mut appends = Vec::new();
        for ProducePartition { index, records } in partitions {
            let bytes = records.into_bytes();
            let stamp = Batch::split(bytes.clone()).next().and_then(|header| header.ok()?.producer());
            let turn = stamp.map(|stamp| order.turn(hash, index, stamp));
            let append = match topic.clone().and_then(|topic| turn.map_or(Ok(()), |it| order.admit(it)).and(Ok(topic)))
            {
                Ok(topic) => append(broker, &mut vouching, topic, index, bytes, version).await,
                Err(refusal) => Err(refusal),
            };
            batches.may_overlap &= turn.is_none_or(|turn| append.is_ok() && order.is_known(turn));
            appends.push((index, turn, append));
        }
        batches.topics.push(TopicBatches { name, id, partitions: appends });
    }
    batches
}

fn check_request(pass: &Pass, request: &ProduceRequest, version: i16) -> Result<(), Refusal> {
    if version < FIRST_VERSION_WITH_BATCHES {
        return Err(Refusal::new(ErrorCode::UNSUPPORTED_VERSION, "Produce needs version 3 or later"));
    }
    if !matches!(request.acks, -1..=1) {
        return Err(Refusal::new(
            ErrorCode::INVALID_REQUIRED_ACKS,
            format!("acks is 0, 1 or -1, not {}", request.acks),
        ));
    }
    match request.transactional_id.as_deref() {
        None | Some("") => Ok(()),
        Some(id) => require(pass, Operation::Write, Resource::TransactionalId(id)),
    }
}

async fn append(
    Broker { directory, validator, coordinator, .. }: &Broker,
    vouching: &mut Vouching,
    topic: &Topic,
    index: i32,
    bytes: Bytes,
    version: i16,
) -> Result<Append, Refusal> {
    if topic.name.is_internal() {
        return Err(Refusal::new(ErrorCode::INVALID_TOPIC_EXCEPTION, "only Fatwood writes to an internal topic"));
    }
    let partition = directory.tenure(partition_id(topic, index)?)?.partition;
    let limit = topic.settings.max_batch_bytes;
    // The topic's own limit is left to the partition, which must still accept a retry of a batch that it has stored.
    if bytes.len() > TopicSettings::BATCH_BYTES_MAX {
        return Err(PartitionError::TooLarge { bytes: bytes.len(), limit }.into());
    }
    let batch = validator.validate(bytes).await?;
    if batch.is_control() {
        return Err(Refusal::new(ErrorCode::INVALID_RECORD, "only Fatwood writes control batches"));
    }
    if topic.settings.cleanup.compacts() && !batch.has_all_keys() {
        return Err(Refusal::new(ErrorCode::INVALID_RECORD, "a compacted topic takes only records with a key"));
    }
    if batch.compression() == Compression::Zstd && version < FIRST_VERSION_WITH_ZSTD {
        return Err(Refusal::new(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE, "zstd needs Produce version 7 or later"));
    }
    let ticket = match batch.is_transactional() {
        true => partition.append_in(vouching.serial(coordinator, &partition, &batch).await?, batch).await,
        false => partition.append(batch).await,
    };
    Ok(Append { partition, ticket })
}

impl Batches<Append> {
    /// Waits until every batch has committed or failed. `acks=1` is no weaker than `acks=-1`.
    pub async fn finish(self) -> Batches<ProducedPartition> {
        let mut topics = Vec::new();
        for TopicBatches { name, id, partitions } in self.topics {
            let mut finished = Vec::new();
            for (index, turn, append) in partitions {
                finished.push((index, turn, committed(index, append).await));
            }
            topics.push(TopicBatches { name, id, partitions: finished });
        }
        Batches { topics, may_overlap: self.may_overlap }
    }
}

async fn committed(index: i32, append: Result<Append, Refusal>) -> Result<ProducedPartition, Refusal> {
    let Append { partition, ticket } = append?;
    let base_offset = ticket.await?.0;
    Ok(ProducedPartition { index, base_offset, log_start_offset: partition.start_offset().0, ..Default::default() })
}

impl Batches<ProducedPartition> {
    pub fn respond(self, order: &mut Order) -> ProduceResponse {
        let mut tell = |(index, turn, outcome)| {
            let outcome = match turn {
                Some(turn) => order.record(turn, outcome),
                None => outcome,
            };
            outcome.unwrap_or_else(|Refusal { code, message }| ProducedPartition {
                index,
                error: code,
                error_message: Some(message),
                ..Default::default()
            })
        };
        let topics = self.topics.into_iter().map(|TopicBatches { name, id, partitions }| ProducedTopic {
            name,
            id,
            partitions: partitions.into_iter().map(&mut tell).collect(),
        });
        ProduceResponse { topics: topics.collect(), ..Default::default() }
    }
}
