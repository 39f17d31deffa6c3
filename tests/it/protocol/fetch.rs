//! Fetch's limits and waits, and time look-ups.

use std::time::Duration;

use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::*;

use super::batches::*;
use super::connection::*;
use crate::support::{Node, PATIENCE, eventually};

fn long_poll(from: &[(i32, i64)], min_bytes: i32) -> FetchRequest {
    fetch_request("t", from).with_max_wait_ms(i32::MAX).with_min_bytes(min_bytes)
}

/// Sends the node's first fetch, and returns once the node has it.
fn park(node: &Node, request: &FetchRequest) -> (Connection, Sent<FetchRequest>) {
    let mut connection = Connection::open(node);
    let sent = connection.send(BY_NAME, request);
    eventually(PATIENCE, "the fetch to arrive", || metric(node, r#"fatwood_kafka_requests_total{api="Fetch"}"#));
    (connection, sent)
}

fn offsets_of(partitions: &[PartitionData]) -> Vec<Vec<i64>> {
    partitions.iter().map(|partition| offsets(&partition.records)).collect()
}

#[test]
fn the_first_batch_comes_whole_and_after_it_the_limits_hold() {
    let (_node, mut connection) = node_with_topic(3);
    let size = filled(1000).len() as i32;
    for partition in [1, 1, 1, 2, 2, 2] {
        connection.produce("t", partition, filled(1000)).unwrap();
    }
    let mut fetch = |max_bytes, partition_max_bytes| {
        let mut request = fetch_request("t", &[(0, 0), (1, 0), (2, 0)]).with_max_bytes(max_bytes);
        request.topics[0].partitions.iter_mut().for_each(|wanted| wanted.partition_max_bytes = partition_max_bytes);
        offsets_of(&connection.fetch(&request))
    };
    assert_eq!(fetch(1, i32::MAX), [vec![], vec![0], vec![]]);
    assert_eq!(fetch(i32::MAX, 1), [vec![], vec![0], vec![]]);
    assert_eq!(fetch(i32::MAX, 2 * size), [vec![], vec![0, 1], vec![0, 1]]);
    assert_eq!(fetch(5 * size - 1, i32::MAX), [vec![], vec![0, 1, 2], vec![0]]);
}

#[test]
fn a_response_stops_at_8_mib_whatever_the_client_asks() {
    let (_node, mut connection) = node_with_topic(1);
    for _ in 0..3 {
        connection.produce("t", 0, filled(3 << 20)).unwrap();
    }
    assert_eq!(offsets_of(&connection.fetch(&long_poll(&[(0, 0)], i32::MAX))), [[0, 1]]);
}

#[test]
fn an_empty_answer_has_kafkas_shape() {
    let (_node, mut connection) = node_with_topic(1);
    let request = fetch_request("t", &[(0, 0)]).with_min_bytes(1).with_max_wait_ms(20).with_session_epoch(0);
    for (isolation_level, aborted) in [(0, None), (1, Some(Vec::new()))] {
        let response = connection.call(BY_NAME, &request.clone().with_isolation_level(isolation_level));
        assert_eq!((response.error_code, response.session_id), (0, 0));
        let partition = &response.responses[0].partitions[0];
        assert_eq!(partition.records.as_deref(), Some(&[][..]));
        assert_eq!((partition.error_code, &partition.aborted_transactions), (0, &aborted));
    }
    assert_eq!(connection.call(BY_NAME, &request.with_session_id(9).with_session_epoch(1)).error_code, 70);
}

#[test]
fn errors_are_reported_by_partition() {
    let (_node, mut connection) = node_with_topic(3);
    connection.produce("t", 2, batch(&["a", "b"])).unwrap();
    let partitions = connection.fetch(&long_poll(&[(0, 1), (1, -1), (2, 1), (3, 0)], i32::MAX));
    assert_eq!(partitions.iter().map(|partition| partition.error_code).collect::<Vec<_>>(), [1, 1, 0, 3]);
    assert_eq!(offsets_of(&partitions), [vec![], vec![], vec![0, 1], vec![]]);
    assert_eq!(connection.call(13, &long_poll(&[(0, 0)], 1)).responses[0].partitions[0].error_code, 100);
}

#[test]
fn a_reader_in_another_leader_epoch_is_told_so() {
    let (_node, mut connection) = node_with_topic(1);
    connection.produce("t", 0, batch(&["a"])).unwrap();
    let topics = connection.call(12, &MetadataRequest::default().with_topics(None)).topics;
    let epoch = topics.iter().find(|topic| topic.name == Some(name("t"))).unwrap().partitions[0].leader_epoch;
    assert_eq!(records(&connection.read("t"))[0].partition_leader_epoch, epoch);
    for (believed, code) in [(epoch - 1, 74), (epoch, 0), (epoch + 1, 75)] {
        let mut request = fetch_request("t", &[(0, 0)]);
        request.topics[0].partitions[0].current_leader_epoch = believed;
        assert_eq!(connection.fetch(&request)[0].error_code, code, "{believed} in epoch {epoch}");
    }
}

#[test]
fn a_long_poll_waits_until_min_bytes_have_arrived_in_any_partitions() {
    let (node, mut producer) = node_with_topic(2);
    let (mut consumer, sent) = park(&node, &long_poll(&[(0, 0), (1, 0)], 2500));
    for partition in [1, 0, 1] {
        producer.produce("t", partition, filled(1000)).unwrap();
    }
    assert_eq!(offsets_of(&consumer.receive(sent).responses[0].partitions), [vec![0], vec![0, 1]]);
}

#[test]
fn a_client_that_leaves_ends_its_long_poll() {
    let (node, _connection) = node_with_topic(1);
    let (consumer, _sent) = park(&node, &long_poll(&[(0, 0)], 1));
    assert_eq!(metric(&node, "fatwood_kafka_connections"), Some(2));
    drop(consumer);
    // The poll would end by itself after 30 seconds.
    let closed = || (metric(&node, "fatwood_kafka_connections") == Some(1)).then_some(());
    eventually(Duration::from_secs(25), "the connection to close", closed);
}

#[test]
fn deleting_a_topic_ends_its_long_polls() {
    let (node, mut admin) = node_with_topic(1);
    let (mut consumer, sent) = park(&node, &long_poll(&[(0, 0)], 1));
    admin.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![name("t")]));
    // The partition closed under the fetch (6), unless the topic was gone before the fetch had looked it up (3).
    assert!(matches!(consumer.receive(sent).responses[0].partitions[0].error_code, 6 | 3));
    assert_eq!(consumer.fetch(&long_poll(&[(0, 0)], 1))[0].error_code, 3);
}

#[test]
fn a_stopping_node_answers_its_long_polls_before_it_closes() {
    let (mut node, _connection) = node_with_topic(1);
    let (mut consumer, sent) = park(&node, &long_poll(&[(0, 0)], 1));
    node.stop();
    assert_eq!(consumer.receive(sent).responses[0].partitions[0].error_code, 0);
    assert!(consumer.closes());
}

#[test]
fn a_time_finds_the_first_record_at_or_after_it() {
    let (_node, mut connection) = node_with_topic(1);
    let now = now_ms();
    let at = |times: &[i64]| timed(&times.iter().map(|time| (now + time, "a")).collect::<Vec<_>>());
    let without_max_timestamp = patched(&at(&[60, 70]), MAX_TIMESTAMP_AT, &(-1_i64).to_be_bytes());
    for batch in [at(&[10, 30, 20]), compressed(&at(&[40, 50]), Codec::Lz4), at(&[5]), without_max_timestamp] {
        connection.produce("t", 0, batch).unwrap();
    }
    for (time, offset, found) in [(0, 0, 10), (10, 0, 10), (15, 1, 30), (31, 3, 40), (50, 4, 50), (61, 7, 70)] {
        assert_eq!(connection.offset_at(6, "t", now + time), Ok((offset, now + found)), "at {time}");
    }
    assert_eq!(connection.offset_at(6, "t", now + 71), Ok((-1, -1)));
}
