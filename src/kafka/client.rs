//! A small Kafka client for Fatwood's own commands. It talks to one node, one request at a time, and never retries.

use std::io;
use std::ops::Range;
use std::time::Duration;

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchError};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::messages::*;
use super::wire::{DecodeError, Decoder, ErrorCode, FrameError, IncomingFrame, Records};
use super::wire::{RequestHeader, ResponseHeader, Wire};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// On top of any wait that the request asks for.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const FETCH_BYTES: i32 = 8 << 20;
const FETCH_PARTITION_BYTES: i32 = 1 << 20;

/// The last versions in which every request gives topics by name.
const PRODUCE_VERSION: i16 = 12;
const FETCH_VERSION: i16 = 12;
const LIST_OFFSETS_VERSION: i16 = 6;
const METADATA_VERSION: i16 = 12;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot reach a Kafka listener at {address}: {cause}")]
    Connect { address: String, cause: io::Error },
    #[error("no topic {0:?}")]
    UnknownTopic(String),
    #[error("the node refused the request for topic {topic:?}: {reason}")]
    Refused { topic: String, reason: String },
    #[error("the node did not answer within {0:?}")]
    Timeout(Duration),
    #[error("the node closed the Kafka connection")]
    Closed,
    #[error("the Kafka connection failed: {0}")]
    Connection(#[from] FrameError),
    #[error("the node's response is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("the node's response does not match the request")]
    Mismatch,
    #[error(transparent)]
    Batch(#[from] BatchError),
}

/// After a call has timed out or been cancelled, the client must be dropped.
pub struct Client {
    socket: BufReader<TcpStream>,
    correlation_id: i32,
}

impl Client {
    /// `address` is `HOST:PORT`.
    pub async fn connect(address: &str) -> Result<Client, ClientError> {
        let connect = async {
            let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
            socket.set_nodelay(true)?;
            Ok(Client { socket: BufReader::new(socket), correlation_id: 0 })
        };
        connect.await.map_err(|cause| ClientError::Connect { address: address.to_owned(), cause })
    }

    /// How many partitions the topic has. With `create`, a topic that does not exist is made.
    pub async fn partitions(&mut self, topic: &str, create: bool) -> Result<u32, ClientError> {
        let request = MetadataRequest {
            topics: Some(vec![WantedTopic { name: Some(topic.to_owned()), ..Default::default() }]),
            allow_auto_topic_creation: create,
            ..Default::default()
        };
        let described = only(self.call(request, METADATA_VERSION, Duration::ZERO).await?.topics)?;
        check(topic, described.error, None)?;
        Ok(described.partitions.len() as u32)
    }

    /// Returns the offset of the batch's first record, once it is durable.
    pub async fn produce(&mut self, topic: &str, partition: u32, batch: Batch) -> Result<Offset, ClientError> {
        let data = ProducePartition { index: partition as i32, records: Records::from_iter([batch.bytes().clone()]) };
        let request = ProduceRequest {
            acks: -1,
            timeout_ms: REQUEST_TIMEOUT.as_millis() as i32,
            topics: vec![ProduceTopic { name: topic.to_owned(), partitions: vec![data], ..Default::default() }],
            ..Default::default()
        };
        let produced = only(only(self.call(request, PRODUCE_VERSION, Duration::ZERO).await?.topics)?.partitions)?;
        check(topic, produced.error, produced.error_message)?;
        Ok(Offset(produced.base_offset))
    }

    /// The offsets that the partition holds.
    pub async fn bounds(&mut self, topic: &str, partition: u32) -> Result<Range<Offset>, ClientError> {
        let start = self.offset_at(topic, partition, EARLIEST_TIMESTAMP).await?;
        Ok(start..self.offset_at(topic, partition, LATEST_TIMESTAMP).await?)
    }

    /// Reads each partition from its offset, waiting up to `wait` for any to have a record. A partition's first batch
    /// may begin before its offset.
    pub async fn fetch(
        &mut self,
        topic: &str,
        from: &[(u32, Offset)],
        wait: Duration,
    ) -> Result<Vec<(u32, Vec<Batch>)>, ClientError> {
        let wanted = |&(index, offset): &(u32, Offset)| FetchPartition {
            index: index as i32,
            offset: offset.0,
            max_bytes: FETCH_PARTITION_BYTES,
            ..Default::default()
        };
        let partitions = from.iter().map(wanted).collect();
        let request = FetchRequest {
            max_wait_ms: wait.as_millis().try_into().unwrap_or(i32::MAX),
            min_bytes: 1,
            max_bytes: FETCH_BYTES,
            topics: vec![FetchTopic { name: topic.to_owned(), partitions, ..Default::default() }],
            ..Default::default()
        };
        let fetched = only(self.call(request, FETCH_VERSION, wait).await?.topics)?;
        let split = |FetchedPartition { index, error, records, .. }| {
            check(topic, error, None)?;
            Ok((index as u32, Batch::split(records.into_bytes()).collect::<Result<_, _>>()?))
        };
        fetched.partitions.into_iter().map(split).collect()
    }

    async fn offset_at(&mut self, topic: &str, partition: u32, timestamp: i64) -> Result<Offset, ClientError> {
        let partitions = vec![ListOffsetsPartition { index: partition as i32, timestamp, ..Default::default() }];
        let topics = vec![ListOffsetsTopic { name: topic.to_owned(), partitions }];
        let request = ListOffsetsRequest { topics, ..Default::default() };
        let listed = only(only(self.call(request, LIST_OFFSETS_VERSION, Duration::ZERO).await?.topics)?.partitions)?;
        check(topic, listed.error, None)?;
        Ok(Offset(listed.offset))
    }

    async fn call<R: Request>(&mut self, request: R, version: i16, wait: Duration) -> Result<R::Response, ClientError> {
        let patience = REQUEST_TIMEOUT.saturating_add(wait);
        timeout(patience, self.exchange(request, version)).await.map_err(|_| ClientError::Timeout(patience))?
    }

    async fn exchange<R: Request>(&mut self, request: R, api_version: i16) -> Result<R::Response, ClientError> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let (correlation_id, version) = (self.correlation_id, R::API.version(api_version));
        let header =
            RequestHeader { api_key: R::API.key(), api_version, correlation_id, client_id: Some("fatwood".into()) };
        let mut output = header.begin(version);
        request.encode(&mut output);
        output.finish().write_to(&mut self.socket).await?;

        let incoming = IncomingFrame::begin(&mut self.socket).await?.ok_or(ClientError::Closed)?;
        let mut input = Decoder::new(incoming.finish(&mut self.socket).await?, version);
        if ResponseHeader::decode(&mut input)?.correlation_id != correlation_id {
            return Err(ClientError::Mismatch);
        }
        Ok(R::Response::decode(&mut input)?)
    }
}

/// The answer about the one topic or partition that was asked about.
fn only<T>(answers: Vec<T>) -> Result<T, ClientError> {
    <[T; 1]>::try_from(answers).map(|[answer]| answer).map_err(|_| ClientError::Mismatch)
}

fn check(topic: &str, error: ErrorCode, message: Option<String>) -> Result<(), ClientError> {
    match error {
        ErrorCode::NONE => Ok(()),
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => Err(ClientError::UnknownTopic(topic.to_owned())),
        _ => Err(ClientError::Refused {
            topic: topic.to_owned(),
            reason: message.unwrap_or_else(|| format!("{error:?}")),
        }),
    }
}
