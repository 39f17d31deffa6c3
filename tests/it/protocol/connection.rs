//! A blocking Kafka connection, and the requests that most tests need.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::net::TcpStream;
use std::ops::RangeInclusive;

use bytes::Bytes;
use fatwood::cluster::catalog::TopicId;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use uuid::Uuid;

use crate::support::{Node, PATIENCE};

/// The last version of Produce and of Fetch that gives topics by name.
pub const BY_NAME: i16 = 12;

pub struct Connection {
    pub socket: TcpStream,
    sent: i32,
}

/// A request that awaits its response.
pub struct Sent<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

impl Connection {
    pub fn open(node: &Node) -> Connection {
        Connection::to(&node.kafka()).unwrap()
    }

    pub fn to(address: &str) -> io::Result<Connection> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Connection { socket, sent: 0 })
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Sent<R> {
        self.sent += 1;
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.sent)
            .with_client_id(Some(text("test")));
        let mut frame = Vec::new();
        header.encode(&mut frame, R::header_version(version)).unwrap();
        request.encode(&mut frame, version).unwrap();
        self.send_frame(&frame);
        Sent { correlation_id: self.sent, version, request: PhantomData }
    }

    #[track_caller]
    pub fn receive<R: Request>(&mut self, sent: Sent<R>) -> R::Response {
        let mut frame = self.receive_frame();
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(sent.version)).unwrap();
        assert_eq!(header.correlation_id, sent.correlation_id);
        let response = R::Response::decode(&mut frame, sent.version).unwrap();
        assert_eq!(frame, [][..], "bytes follow the response to API {} version {}", R::KEY, sent.version);
        response
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let sent = self.send(version, request);
        self.receive(sent)
    }

    pub fn send_frame(&mut self, frame: &[u8]) {
        self.socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).unwrap();
    }

    pub fn receive_frame(&mut self) -> Bytes {
        let mut size = [0; 4];
        self.socket.read_exact(&mut size).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        self.socket.read_exact(&mut frame).unwrap();
        frame.into()
    }

    /// Whether the node closes the connection without sending anything more.
    pub fn closes(&mut self) -> bool {
        match self.socket.read(&mut [0]) {
            Ok(count) => count == 0,
            Err(error) => error.kind() == ErrorKind::ConnectionReset,
        }
    }

    /// The versions that the node advertises.
    pub fn versions<R: Request>(&mut self) -> RangeInclusive<i16> {
        let apis = self.call(0, &ApiVersionsRequest::default()).api_keys;
        let api = apis.iter().find(|api| api.api_key == R::KEY).unwrap();
        api.min_version..=api.max_version
    }

    #[track_caller]
    pub fn create(&mut self, topic: &str, partitions: i32) -> Uuid {
        let request = CreateTopicsRequest::default().with_topics(vec![new_topic(topic, partitions)]);
        let created = self.call(7, &request).topics.remove(0);
        assert_eq!((created.error_code, created.error_message), (0, None));
        created.topic_id
    }

    /// The base offset, or the error code.
    pub fn produce(&mut self, topic: &str, partition: i32, batch: Bytes) -> Result<i64, i16> {
        produced(self.call(BY_NAME, &produce_request(topic, partition, batch)))
    }

    pub fn fetch(&mut self, request: &FetchRequest) -> Vec<PartitionData> {
        self.call(BY_NAME, request).responses.remove(0).partitions
    }

    /// The records of partition 0.
    pub fn read(&mut self, topic: &str) -> Option<Bytes> {
        self.fetch(&fetch_request(topic, &[(0, 0)])).remove(0).records
    }

    /// The offset and its timestamp in partition 0, or the error code.
    pub fn offset_at(&mut self, version: i16, topic: &str, timestamp: i64) -> Result<(i64, i64), i16> {
        let partitions = vec![ListOffsetsPartition::default().with_timestamp(timestamp)];
        let topics = vec![ListOffsetsTopic::default().with_name(name(topic)).with_partitions(partitions)];
        let request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(topics);
        let listed = self.call(version, &request).topics.remove(0).partitions.remove(0);
        if listed.error_code == 0 { Ok((listed.offset, listed.timestamp)) } else { Err(listed.error_code) }
    }

    /// An epoch and its end in partition 0, or the error code. `believed` is the current epoch, or -1.
    pub fn epoch_end(&mut self, version: i16, topic: &str, believed: i32, epoch: i32) -> Result<(i32, i64), i16> {
        let partition =
            OffsetForLeaderPartition::default().with_current_leader_epoch(believed).with_leader_epoch(epoch);
        let topics = vec![OffsetForLeaderTopic::default().with_topic(name(topic)).with_partitions(vec![partition])];
        let request = OffsetForLeaderEpochRequest::default().with_topics(topics);
        let end = self.call(version, &request).topics.remove(0).partitions.remove(0);
        if end.error_code == 0 { Ok((end.leader_epoch, end.end_offset)) } else { Err(end.error_code) }
    }
}

/// A node with one topic, called `t`, and a connection to it.
pub fn node_with_topic(partitions: i32) -> (Node, Connection) {
    let node = Node::start();
    let mut connection = Connection::open(&node);
    connection.create("t", partitions);
    (node, connection)
}

/// The value of one series, such as `fatwood_kafka_connections`.
pub fn metric(node: &Node, series: &str) -> Option<u64> {
    let (_, page) = node.get("/metrics");
    page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn name(topic: &str) -> TopicName {
    TopicName(text(topic))
}

pub fn new_topic(topic: &str, partitions: i32) -> CreatableTopic {
    CreatableTopic::default().with_name(name(topic)).with_num_partitions(partitions).with_replication_factor(-1)
}

pub fn produce_request(topic: &str, partition: i32, batch: Bytes) -> ProduceRequest {
    let partitions = vec![PartitionProduceData::default().with_index(partition).with_records(Some(batch))];
    let topics = vec![TopicProduceData::default().with_name(name(topic)).with_partition_data(partitions)];
    ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(topics)
}

pub fn produced(mut response: ProduceResponse) -> Result<i64, i16> {
    let partition = response.responses.remove(0).partition_responses.remove(0);
    if partition.error_code == 0 { Ok(partition.base_offset) } else { Err(partition.error_code) }
}

/// Reads each partition from its offset, with no wait and no limit.
pub fn fetch_request(topic: &str, from: &[(i32, i64)]) -> FetchRequest {
    let partition = |&(index, offset): &(i32, i64)| {
        FetchPartition::default().with_partition(index).with_fetch_offset(offset).with_partition_max_bytes(i32::MAX)
    };
    let topic = FetchTopic::default().with_topic(name(topic)).with_partitions(from.iter().map(partition).collect());
    FetchRequest::default().with_max_bytes(i32::MAX).with_topics(vec![topic])
}

/// Partitions' folders are named by these.
pub fn topic_ids(node: &Node) -> HashMap<String, TopicId> {
    let metadata = Connection::open(node).call(BY_NAME, &MetadataRequest::default().with_topics(None));
    metadata.topics.into_iter().map(|topic| (topic.name.unwrap().to_string(), TopicId(topic.topic_id))).collect()
}
