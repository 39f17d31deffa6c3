//! A transactional producer that does only what it is told, so that it can also do what no client would.

use std::collections::HashMap;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;

use super::brokers::{Brokers, PASSING};
use crate::protocol::batches::transactional;
use crate::protocol::connection::{BY_NAME, Connection, name, produce_request, produced, text};
use crate::support::{PATIENCE, eventually};

/// The longest, so that no stall ends a transaction.
pub const TIMEOUT_MS: i32 = 3_600_000;

/// It tries again after the errors that pass. A clone is a zombie in the making.
#[derive(Clone)]
pub struct Producer {
    pub brokers: Brokers,
    pub name: String,
    pub id: i64,
    pub epoch: i16,
    pub timeout_ms: i32,
    sequences: HashMap<(String, i32), i32>,
}

/// As a client would use it. Each of these must succeed.
impl Producer {
    /// Takes what `Node::kafka` or `Cluster::bootstrap` gives, and the transactional id.
    #[track_caller]
    pub fn start(bootstrap: &str, name: &str) -> Producer {
        let mut producer = Producer::unstarted(bootstrap, name);
        assert_eq!(producer.init(), 0);
        producer
    }

    /// Adds the partition and writes one batch, whose offset it gives. A value `k=v` has the key `k`.
    #[track_caller]
    pub fn send(&mut self, topic: &str, partition: i32, values: &[&str]) -> i64 {
        assert_eq!(self.add(topic, partition), 0);
        self.produce(topic, partition, values).unwrap()
    }

    /// The group's offset in partition 0.
    #[track_caller]
    pub fn send_offset(&self, group: &str, topic: &str, offset: i64) {
        assert_eq!(self.brokers.ask(3, &self.adding_offsets(group), |it| it.error_code).error_code, 0);
        assert_eq!(self.stage(&self.staging(group, topic, offset)), 0);
    }

    #[track_caller]
    pub fn commit(&self) {
        assert_eq!(self.end(true), 0);
    }

    #[track_caller]
    pub fn abort(&self) {
        assert_eq!(self.end(false), 0);
    }
}

/// One request each, and its error code.
impl Producer {
    pub fn unstarted(bootstrap: &str, name: &str) -> Producer {
        let (brokers, name) = (Brokers::at(bootstrap), name.to_owned());
        Producer { brokers, name, id: -1, epoch: -1, timeout_ms: TIMEOUT_MS, sequences: HashMap::new() }
    }

    /// Once it has an epoch, this asks for the next.
    pub fn init(&mut self) -> i16 {
        self.adopt(self.brokers.ask(4, &self.initing(), |it| it.error_code))
    }

    /// For a node that asks for credentials.
    pub fn init_on(&mut self, connection: &mut Connection) -> i16 {
        let ask = || Some(connection.call(4, &self.initing())).filter(|it| !PASSING.contains(&it.error_code));
        self.adopt(eventually(PATIENCE, "a coordinator", ask))
    }

    pub fn adopt(&mut self, response: InitProducerIdResponse) -> i16 {
        if response.error_code == 0 {
            (self.id, self.epoch) = (response.producer_id.0, response.producer_epoch);
            self.sequences.clear();
        }
        response.error_code
    }

    pub fn add(&self, topic: &str, partition: i32) -> i16 {
        added(&self.brokers.ask(3, &self.adding(&[(topic, partition)]), |it| added(it)[0]))[0]
    }

    pub fn produce(&mut self, topic: &str, partition: i32, values: &[&str]) -> Result<i64, i16> {
        let request = self.producing(topic, partition, values);
        let offset = produced(self.brokers.ask(BY_NAME, &request, |it| produced(it.clone()).err().unwrap_or(0)))?;
        *self.sequences.entry((topic.to_owned(), partition)).or_default() += values.len() as i32;
        Ok(offset)
    }

    pub fn stage(&self, request: &TxnOffsetCommitRequest) -> i16 {
        staged(&self.brokers.ask(3, request, staged))
    }

    pub fn end(&self, commits: bool) -> i16 {
        self.brokers.ask(3, &self.ending(commits), |it| it.error_code).error_code
    }
}

/// The requests, for a test that chooses their version or their connection.
impl Producer {
    pub fn initing(&self) -> InitProducerIdRequest {
        InitProducerIdRequest::default()
            .with_transactional_id(Some(self.transactional_id()))
            .with_transaction_timeout_ms(self.timeout_ms)
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
    }

    pub fn adding(&self, partitions: &[(&str, i32)]) -> AddPartitionsToTxnRequest {
        let topic = |&(topic, index): &(&str, i32)| {
            AddPartitionsToTxnTopic::default().with_name(name(topic)).with_partitions(vec![index])
        };
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.transactional_id())
            .with_v3_and_below_producer_id(self.id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(partitions.iter().map(topic).collect())
    }

    pub fn producing(&self, topic: &str, partition: i32, values: &[&str]) -> ProduceRequest {
        let sequence = self.sequences.get(&(topic.to_owned(), partition)).copied().unwrap_or(0);
        let batch = transactional(self.id, self.epoch, sequence, values);
        produce_request(topic, partition, batch).with_transactional_id(Some(self.transactional_id()))
    }

    pub fn adding_offsets(&self, group: &str) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.transactional_id())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(text(group).into())
    }

    pub fn staging(&self, group: &str, topic: &str, offset: i64) -> TxnOffsetCommitRequest {
        let partitions = vec![TxnOffsetCommitRequestPartition::default().with_committed_offset(offset)];
        let topic = TxnOffsetCommitRequestTopic::default().with_name(name(topic)).with_partitions(partitions);
        TxnOffsetCommitRequest::default()
            .with_transactional_id(self.transactional_id())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(text(group).into())
            .with_topics(vec![topic])
    }

    pub fn ending(&self, commits: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.transactional_id())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commits)
    }

    fn transactional_id(&self) -> TransactionalId {
        text(&self.name).into()
    }
}

/// Each partition's error code.
pub fn added(response: &AddPartitionsToTxnResponse) -> Vec<i16> {
    let partitions = response.results_by_topic_v3_and_below.iter().flat_map(|topic| &topic.results_by_partition);
    partitions.map(|partition| partition.partition_error_code).collect()
}

/// The first partition's error code.
pub fn staged(response: &TxnOffsetCommitResponse) -> i16 {
    response.topics[0].partitions[0].error_code
}
