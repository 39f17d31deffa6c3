//! DescribeProducers, DescribeTransactions and ListTransactions.

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::*;

use super::producer::TIMEOUT_MS;
use super::*;
use crate::protocol::batches::now_ms;
use crate::protocol::connection::*;
use crate::support::{PATIENCE, eventually};

/// The ids with their states, in order.
#[track_caller]
fn list(kafka: &mut Connection, version: i16, request: ListTransactionsRequest) -> Vec<String> {
    let response = kafka.call(version, &request);
    assert_eq!(response.error_code, 0);
    let listed =
        response.transaction_states.iter().map(|it| format!("{} {}", *it.transactional_id, it.transaction_state));
    let mut listed = Vec::from_iter(listed);
    listed.sort();
    listed
}

#[test]
fn operators_see_each_transaction_and_where_it_is_open() {
    let (node, brokers, []) = node_with_producers(3, []);
    let (kafka, all) = (&mut Connection::open(&node), ListTransactionsRequest::default);
    assert_eq!(list(kafka, 0, all()), NOTHING);
    assert_eq!(brokers.describe("open").error_code, 105);

    let [mut done, idle, mut open] = ["done", "idle", "open"].map(|id| Producer::start(&node.kafka(), id));
    done.send("t", 0, &["a"]);
    done.commit();
    brokers.await_state("done", "CompleteCommit");
    let before_ms = now_ms();
    open.send("t", 0, &["b", "c"]);
    open.send("t", 0, &["d"]);
    assert_eq!(open.add("t", 2), 0);
    let meanwhile = before_ms..=now_ms();

    let described = brokers.describe("open");
    assert_eq!((described.producer_id.0, described.producer_epoch), (open.id, open.epoch));
    assert!(described.transaction_timeout_ms == TIMEOUT_MS && meanwhile.contains(&described.transaction_start_time_ms));
    let topics = described.topics.into_iter().map(|it| (it.topic, it.partitions));
    assert_eq!(Vec::from_iter(topics), [(name("t"), vec![0, 2])]);
    assert_eq!(brokers.describe("done").topics, []);

    for version in kafka.versions::<ListTransactionsRequest>() {
        assert_eq!(list(kafka, version, all()), ["done CompleteCommit", "idle Empty", "open Ongoing"]);
        let by_state = all().with_state_filters(vec![text("Ongoing"), text("Sleeping")]);
        assert_eq!(kafka.call(version, &by_state).unknown_state_filters, [text("Sleeping")]);
        assert_eq!(list(kafka, version, by_state), ["open Ongoing"]);
        assert_eq!(list(kafka, version, all().with_producer_id_filters(vec![idle.id.into()])), ["idle Empty"]);
    }
    assert_eq!(list(kafka, 1, all().with_duration_filter(TIMEOUT_MS.into())), NOTHING);
    eventually(PATIENCE, "the transaction to be a millisecond old", || {
        list(kafka, 1, all().with_duration_filter(0)).contains(&"open Ongoing".to_owned()).then_some(())
    });
    let matching = |pattern| all().with_transactional_id_pattern(Some(text(pattern)));
    assert_eq!(list(kafka, 2, matching("d.*")), ["done CompleteCommit"], "a pattern must match the whole id");
    assert_eq!(kafka.call(2, &matching("(")).error_code, 128);

    let topics = [("t", vec![0, 1, 3]), ("missing", vec![0])];
    let topics = topics.map(|(topic, all)| TopicRequest::default().with_name(name(topic)).with_partition_indexes(all));
    let response = kafka.call(0, &DescribeProducersRequest::default().with_topics(topics.into()));
    let partitions = Vec::from_iter(response.topics.into_iter().flat_map(|topic| topic.partitions));
    let outline = partitions.iter().map(|it| (it.error_code, it.active_producers.len()));
    assert_eq!(Vec::from_iter(outline), [(0, 2), (0, 0), (3, 0), (3, 0)]);
    let of = |producer: &Producer| partitions[0].active_producers.iter().find(|it| it.producer_id.0 == producer.id);
    let states = [&done, &open].map(|producer| of(producer).unwrap());
    let places = states.map(|it| (it.producer_epoch, it.last_sequence, it.current_txn_start_offset));
    assert_eq!(places, [(0, 0, -1), (0, 2, 2)]);
    assert!(meanwhile.contains(&states[1].last_timestamp));
}
