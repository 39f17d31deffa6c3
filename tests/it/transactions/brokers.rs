//! Asks whichever node can answer, and reads as a `read_committed` consumer does.

use std::collections::HashSet;

use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use kafka_protocol::records::Record;

use crate::protocol::batches::records;
use crate::protocol::connection::{BY_NAME, Connection, fetch_request, name, text};
use crate::support::{PATIENCE, eventually};

pub const READ_UNCOMMITTED: i8 = 0;
pub const READ_COMMITTED: i8 = 1;

/// The errors after which a client looks for the leader or the coordinator again, or just waits.
pub const PASSING: [i16; 8] = [5, 6, 7, 14, 15, 16, 19, 51];
/// Also from a node whose catalog is behind, so it passes only in a cluster.
const UNKNOWN_PARTITION: i16 = 3;

/// Each request has a connection of its own, so nodes may be killed and restarted between any two.
#[derive(Clone)]
pub struct Brokers(Vec<String>);

impl Brokers {
    /// Takes what `Node::kafka` or `Cluster::bootstrap` gives.
    pub fn at(bootstrap: &str) -> Brokers {
        Brokers(bootstrap.split(',').map(str::to_owned).collect())
    }

    /// The first response whose error, as `code` finds it, is not one that passes.
    #[track_caller]
    pub fn ask<R: Request>(&self, version: i16, request: &R, code: impl Fn(&R::Response) -> i16) -> R::Response {
        let passes = |code| PASSING.contains(&code) || code == UNKNOWN_PARTITION && self.0.len() > 1;
        eventually(PATIENCE, &format!("an answer to API {}", R::KEY), || {
            let connections = self.0.iter().filter_map(|address| Connection::to(address).ok());
            connections.map(|mut it| it.call(version, request)).find(|response| !passes(code(response)))
        })
    }

    /// One fetch under `read_committed`.
    #[track_caller]
    pub fn fetch(&self, topic: &str, partition: i32, from: i64) -> PartitionData {
        self.fetch_under(READ_COMMITTED, topic, partition, from)
    }

    /// The last stable offset and the high watermark.
    #[track_caller]
    pub fn ends(&self, topic: &str, partition: i32) -> (i64, i64) {
        let fetched = self.fetch(topic, partition, 0);
        assert_eq!(fetched.error_code, 0, "in {topic}/{partition}");
        (fetched.last_stable_offset, fetched.high_watermark)
    }

    /// Every record and marker, whatever became of its transaction.
    #[track_caller]
    pub fn stored(&self, topic: &str, partition: i32) -> Vec<String> {
        let fetches = self.fetch_all(READ_UNCOMMITTED, topic, partition, 0).unwrap();
        fetches.iter().flat_map(|(_, fetched)| records(&fetched.records)).map(|record| shown(&record)).collect()
    }

    /// The values that a consumer gets, up to the last stable offset, or the error code.
    #[track_caller]
    pub fn try_read(&self, topic: &str, partition: i32, from: i64) -> Result<Vec<String>, i16> {
        let fetches = self.fetch_all(READ_COMMITTED, topic, partition, from)?;
        Ok(fetches.iter().flat_map(|(from, fetched)| committed(fetched, *from)).collect())
    }

    #[track_caller]
    pub fn read(&self, topic: &str, partition: i32, from: i64) -> Vec<String> {
        self.try_read(topic, partition, from).unwrap()
    }

    /// The same from the start, once no transaction is open there.
    #[track_caller]
    pub fn read_settled(&self, topic: &str, partition: i32) -> Vec<String> {
        eventually(PATIENCE, &format!("the transactions in {topic}/{partition} to end"), || {
            Some(self.ends(topic, partition)).filter(|(stable, end)| stable == end)
        });
        self.read(topic, partition, 0)
    }

    /// The group's offset in partition 0, or the error code.
    #[track_caller]
    pub fn position(&self, group: &str, topic: &str, require_stable: bool) -> Result<i64, i16> {
        let topics = vec![OffsetFetchRequestTopic::default().with_name(name(topic)).with_partition_indexes(vec![0])];
        let request = OffsetFetchRequest::default().with_group_id(GroupId(text(group))).with_topics(Some(topics));
        let response = self.ask(7, &request.with_require_stable(require_stable), |it| it.error_code);
        let found = &response.topics[0].partitions[0];
        if found.error_code == 0 { Ok(found.committed_offset) } else { Err(found.error_code) }
    }

    #[track_caller]
    pub fn describe(&self, id: &str) -> TransactionState {
        let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(id).into()]);
        self.ask(0, &request, |it| it.transaction_states[0].error_code).transaction_states.remove(0)
    }

    #[track_caller]
    pub fn await_state(&self, id: &str, state: &str) {
        let has_come = || (self.describe(id).transaction_state.as_str() == state).then_some(());
        eventually(PATIENCE, &format!("{id} to be {state}"), has_come);
    }

    #[track_caller]
    fn fetch_under(&self, isolation: i8, topic: &str, partition: i32, from: i64) -> PartitionData {
        let request = fetch_request(topic, &[(partition, from)]).with_isolation_level(isolation);
        self.ask(BY_NAME, &request, |it| it.responses[0].partitions[0].error_code).responses[0].partitions.remove(0)
    }

    /// Each with the offset that it asked for.
    #[track_caller]
    fn fetch_all(&self, isolation: i8, topic: &str, index: i32, from: i64) -> Result<Vec<(i64, PartitionData)>, i16> {
        let (mut fetches, mut next) = (Vec::new(), Some(from));
        while let Some(from) = next {
            let fetched = self.fetch_under(isolation, topic, index, from);
            if fetched.error_code != 0 {
                return Err(fetched.error_code);
            }
            next = end_of(&fetched);
            fetches.push((from, fetched));
        }
        Ok(fetches)
    }
}

/// Each aborted transaction's producer and first offset.
pub fn aborted(fetched: &PartitionData) -> Vec<(i64, i64)> {
    fetched.aborted_transactions.iter().flatten().map(|it| (it.producer_id.0, it.first_offset)).collect()
}

/// A record's value, or what a marker says.
pub fn shown(record: &Record) -> String {
    match (record.control, record.key.as_deref()) {
        (false, _) => String::from_utf8(record.value.clone().unwrap().into()).unwrap(),
        (true, Some([0, 0, 0, 0])) => "ABORT".to_owned(),
        (true, Some([0, 0, 0, 1])) => "COMMIT".to_owned(),
        (true, _) => panic!("{record:?} is no marker"),
    }
}

/// A producer's records are skipped from where the list says, until its next abort marker.
fn committed(fetched: &PartitionData, from: i64) -> Vec<String> {
    let (mut listed, mut skipped, mut values) = (aborted(fetched), HashSet::new(), Vec::new());
    for record in records(&fetched.records) {
        skipped.extend(listed.extract_if(.., |&mut (_, first)| first <= record.offset).map(|(producer, _)| producer));
        if record.control && shown(&record) == "ABORT" {
            skipped.remove(&record.producer_id);
        } else if !record.control && record.offset >= from && !skipped.contains(&record.producer_id) {
            values.push(shown(&record));
        }
    }
    values
}

/// The offset after the last batch, which compaction may have left without records.
fn end_of(fetched: &PartitionData) -> Option<i64> {
    let (mut rest, mut end) = (fetched.records.as_deref()?, None);
    while !rest.is_empty() {
        let int = |at: usize| i32::from_be_bytes(rest[at..][..4].try_into().unwrap());
        end = Some(i64::from_be_bytes(rest[..8].try_into().unwrap()) + i64::from(int(23)) + 1);
        rest = &rest[12 + int(8) as usize..];
    }
    end
}
