//! A small Kafka client for Fatwood's own commands. Given any node, it finds each partition's leader, and follows it
//! through a failover without losing or repeating a record.

mod access;
mod error;
mod isolation;
mod link;
mod router;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchBuilder, ProducerStamp};
use futures::future::try_join_all;

pub use self::access::{Access, Login};
pub use self::error::ClientError;
use self::error::{check, only};
pub use self::isolation::Isolation;
use self::link::Link;
use self::router::{Attempts, Place, Router};
use super::messages::*;
use super::wire::{ErrorCode, Records};

const PRODUCE_TIMEOUT_MS: i32 = 60_000;
const FETCH_BYTES: i32 = 8 << 20;
const FETCH_PARTITION_BYTES: i32 = 1 << 20;
/// A longer wait is made of several, or a frozen node would pass for a quiet one.
const FETCH_WAIT_MAX: Duration = Duration::from_secs(1);
/// With several leaders, the records of one wait for the others' answers.
const SHARED_FETCH_WAIT_MAX: Duration = Duration::from_millis(50);

pub struct Client {
    router: Router,
    isolation: Isolation,
    /// Taken while a batch is under way. One that fails leaves its sequence in doubt, so the next starts afresh.
    producer: Option<Producer>,
}

/// What lets a leader tell a batch that is sent again from a new one.
struct Producer {
    id: i64,
    sequences: HashMap<(String, u32), i32>,
}

type Fetched = Vec<(u32, Vec<Batch>)>;

impl Client {
    /// `address` is the `HOST:PORT` of any node.
    pub async fn connect(address: &str) -> Result<Client, ClientError> {
        Client::connect_with(address, Access::default()).await
    }

    pub async fn connect_with(address: &str, access: Access) -> Result<Client, ClientError> {
        let router = Router::new(Link::open(address.to_owned(), access).await?);
        Ok(Client { router, isolation: Isolation::default(), producer: None })
    }

    /// For [`Client::bounds`] and [`Client::fetch`].
    pub fn set_isolation(&mut self, isolation: Isolation) {
        self.isolation = isolation;
    }

    /// How many partitions the topic has. With `create`, a topic that does not exist is made.
    pub async fn partitions(&mut self, topic: &str, create: bool) -> Result<u32, ClientError> {
        self.retry(async |router| router.look_up(topic, create).await).await
    }

    /// Returns the offset of the batch's first record, once it is committed.
    pub async fn produce(&mut self, topic: &str, partition: u32, batch: Batch) -> Result<Offset, ClientError> {
        let mut producer = match self.producer.take() {
            Some(producer) => producer,
            None => self.retry(Producer::register).await?,
        };
        let batch = producer.stamp(topic, partition, batch)?;
        let data = ProducePartition { index: partition as i32, records: Records::from_iter([batch.bytes().clone()]) };
        let request = ProduceRequest {
            acks: -1,
            timeout_ms: PRODUCE_TIMEOUT_MS,
            topics: vec![ProduceTopic { name: topic.to_owned(), partitions: vec![data], ..Default::default() }],
            ..Default::default()
        };
        let send = async |router: &mut Router| {
            let produced = only(only(router.ask_leader(topic, partition, &request).await?.topics)?.partitions)?;
            check(topic, produced.error, produced.error_message)?;
            Ok(Offset(produced.base_offset))
        };
        let offset = self.retry(send).await?;
        self.producer = Some(producer);
        Ok(offset)
    }

    /// The offsets of the partition that can be read.
    pub async fn bounds(&mut self, topic: &str, partition: u32) -> Result<Range<Offset>, ClientError> {
        let start = self.offset_at(topic, partition, EARLIEST_TIMESTAMP).await?;
        Ok(start..self.offset_at(topic, partition, LATEST_TIMESTAMP).await?)
    }

    /// Reads each partition from its offset, waiting up to `wait` for any to have a batch. A partition's first batch
    /// may begin before its offset.
    pub async fn fetch(&mut self, topic: &str, from: &[(u32, Offset)], wait: Duration) -> Result<Fetched, ClientError> {
        // The first round does not wait, so that a quiet leader does not slow the reading of a busy one.
        let (started, mut left, isolation) = (Instant::now(), Duration::ZERO, self.isolation);
        loop {
            let fetched = self.retry(async |router| fetch_once(router, topic, from, left, isolation).await).await?;
            left = wait.saturating_sub(started.elapsed());
            if left.is_zero() || from.is_empty() || fetched.iter().any(|(_, batches)| !batches.is_empty()) {
                return Ok(fetched);
            }
        }
    }

    async fn offset_at(&mut self, topic: &str, partition: u32, timestamp: i64) -> Result<Offset, ClientError> {
        let partitions = vec![ListOffsetsPartition { index: partition as i32, timestamp, ..Default::default() }];
        let topics = vec![ListOffsetsTopic { name: topic.to_owned(), partitions }];
        let read_committed = self.isolation == Isolation::Committed;
        let request = ListOffsetsRequest { topics, read_committed, ..Default::default() };
        let ask = async |router: &mut Router| {
            let listed = only(only(router.ask_leader(topic, partition, &request).await?.topics)?.partitions)?;
            check(topic, listed.error, None)?;
            Ok(Offset(listed.offset))
        };
        self.retry(ask).await
    }

    async fn retry<T>(
        &mut self,
        attempt: impl AsyncFn(&mut Router) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let mut attempts = Attempts::default();
        loop {
            let outcome = attempt(&mut self.router).await;
            if let Some(value) = self.router.judge(outcome, &mut attempts).await? {
                return Ok(value);
            }
        }
    }
}

impl Producer {
    async fn register(router: &mut Router) -> Result<Producer, ClientError> {
        let granted = router.ask_any(&InitProducerIdRequest::default()).await?;
        match granted.error {
            ErrorCode::NONE => Ok(Producer { id: granted.producer_id, sequences: HashMap::new() }),
            ErrorCode::CLUSTER_AUTHORIZATION_FAILED => Err(ClientError::NoWriter),
            _ => Err(ClientError::NoMajority),
        }
    }

    /// A batch that names a producer of its own is left as it is.
    fn stamp(&mut self, topic: &str, partition: u32, batch: Batch) -> Result<Batch, ClientError> {
        if batch.producer().is_some() {
            return Ok(batch);
        }
        let mut stamped = BatchBuilder::new();
        for record in batch.records() {
            let record = record?;
            stamped.push(record.timestamp, record.key.as_deref(), record.value.as_deref(), &record.headers);
        }
        let sequence = self.sequences.entry((topic.to_owned(), partition)).or_default();
        stamped.producer(ProducerStamp { id: self.id, epoch: 0, base_sequence: *sequence });
        *sequence = sequence.wrapping_add(batch.record_count() as i32) & i32::MAX;
        Ok(stamped.finish())
    }
}

/// Asks all the leaders at once.
async fn fetch_once(
    router: &mut Router,
    topic: &str,
    from: &[(u32, Offset)],
    wait: Duration,
    isolation: Isolation,
) -> Result<Fetched, ClientError> {
    let read_committed = isolation == Isolation::Committed;
    let mut shares = BTreeMap::<Place, Vec<FetchPartition>>::new();
    for &(index, Offset(offset)) in from {
        let wanted =
            FetchPartition { index: index as i32, offset, max_bytes: FETCH_PARTITION_BYTES, ..Default::default() };
        shares.entry(router.leader(topic, index).await?).or_default().push(wanted);
    }
    let wait = wait.min(if shares.len() > 1 { SHARED_FETCH_WAIT_MAX } else { FETCH_WAIT_MAX });
    let calls = router.links().iter_mut().enumerate().filter_map(|(place, link)| {
        let partitions = shares.remove(&place)?;
        let request = FetchRequest {
            max_wait_ms: wait.as_millis() as i32,
            min_bytes: 1,
            max_bytes: FETCH_BYTES,
            read_committed,
            topics: vec![FetchTopic { name: topic.to_owned(), partitions, ..Default::default() }],
            ..Default::default()
        };
        Some(async move { only(link.call(&request, wait).await?.topics) })
    });
    let split = |FetchedPartition { index, error, aborted_transactions, records, .. }| {
        if error == ErrorCode::CORRUPT_MESSAGE
            && let Some(&(partition, offset)) = from.iter().find(|(partition, _)| *partition == index as u32)
        {
            return Err(ClientError::Damaged { topic: topic.to_owned(), partition, offset });
        }
        check(topic, error, None)?;
        let mut batches = Batch::split(records.into_bytes()).collect::<Result<Vec<_>, _>>()?;
        if read_committed {
            isolation::sift(&mut batches, aborted_transactions.unwrap_or_default());
        }
        Ok((index as u32, batches))
    };
    try_join_all(calls).await?.into_iter().flat_map(|fetched| fetched.partitions).map(split).collect()
}
