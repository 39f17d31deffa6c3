//! Compaction, retention and DeleteRecords, where transactions have been.

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};

use super::*;
use crate::protocol::connection::*;
use crate::support::{Message, PATIENCE, eventually};

const TABLE: &str =
    "topics.t = { compact = true, segment_bytes = '1KiB', dirty_ratio_min = 0, tombstone_retention = '0s' }";

/// Of partition 0.
pub fn deleting_records(topic: &str, before: i64) -> DeleteRecordsRequest {
    let partitions = vec![DeleteRecordsPartition::default().with_offset(before)];
    let topic = DeleteRecordsTopic::default().with_name(name(topic)).with_partitions(partitions);
    DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000)
}

/// Fills a segment.
fn padding() -> String {
    "#".repeat(2000)
}

fn unpadded(mut values: Vec<String>) -> Vec<String> {
    values.retain(|value| *value != padding());
    values
}

#[test]
fn compaction_removes_aborted_records_stops_at_an_open_transaction_and_at_last_removes_markers() {
    let mut node = Node::with_manifest(TABLE);
    let brokers = Brokers::at(&node.kafka());
    let [mut quick, mut slow] = ["quick", "slow"].map(|id| Producer::start(&node.kafka(), id));
    let mut transact = |values: &[&str], commits: bool| {
        quick.send("t", 0, values);
        assert_eq!(quick.end(commits), 0);
        brokers.await_state("quick", if commits { "CompleteCommit" } else { "CompleteAbort" });
    };
    let seal =
        |node: &Node| (0..2).for_each(|_| _ = node.connect().produce("t", 0, &[Message::new(padding()).with_key("#")]));
    // At no moment may a consumer see an aborted value, or miss the committed one.
    let await_stored = |expected: &[&str]| {
        eventually(PATIENCE, &format!("the log to hold {expected:?}"), || {
            let read = brokers.read("t", 0, 0);
            assert!(read.contains(&"a=kept".to_owned()) && !read.iter().any(|it| it.ends_with("lost")), "{read:?}");
            (unpadded(brokers.stored("t", 0)) == expected).then_some(())
        });
    };
    transact(&["a=old"], true);
    transact(&["a=kept"], true);
    transact(&["a=lost", "b=lost"], false);
    seal(&node);
    slow.send("t", 0, &["a=open, then lost"]);
    transact(&["c=old"], true);
    transact(&["c=kept"], true);
    seal(&node);
    await_stored(&["a=kept", "a=open, then lost", "c=old", "COMMIT", "c=kept", "COMMIT"]);

    node.kill();
    node.restart();
    slow.abort();
    brokers.await_state("slow", "CompleteAbort");
    seal(&node);
    await_stored(&["a=kept", "c=kept"]);
    assert_eq!(unpadded(brokers.read_settled("t", 0)), ["a=kept", "c=kept"]);
}

#[test]
fn a_transaction_stays_aborted_when_retention_or_a_deletion_takes_its_first_records() {
    let mut node = Node::with_manifest("topics = { t.partitions = 1, short.segment_bytes = '1KiB' }");
    let brokers = Brokers::at(&node.kafka());
    let [mut producer, mut open] = ["p", "open"].map(|id| Producer::start(&node.kafka(), id));
    for topic in ["t", "short"] {
        for batches in [1, 10] {
            (0..batches).for_each(|_| _ = producer.send(topic, 0, &[&padding()]));
            producer.abort();
        }
        producer.send(topic, 0, &["kept"]);
        producer.commit();
    }
    brokers.await_state("p", "CompleteCommit");
    let delete = |node: &Node, before| {
        let deleted = Connection::open(node).call(2, &deleting_records("t", before)).topics.remove(0).partitions;
        assert_eq!((deleted[0].error_code, deleted[0].low_watermark), (0, before));
    };
    delete(&node, 5);
    node.apply("topics.short.retention_bytes = '8KiB'").success();
    let check = || {
        assert_eq!((brokers.try_read("t", 0, 4), brokers.read("t", 0, 5)), (Err(1), vec!["kept".to_owned()]));
        let (start, read) = eventually(PATIENCE, "retention to cut into the second transaction", || {
            let start = Some(brokers.fetch("short", 0, 15).log_start_offset).filter(|&start| start > 2)?;
            Some((start, brokers.try_read("short", 0, start).ok()?))
        });
        assert!(start < 12 && read == ["kept"], "from {start}: {read:?}");
    };
    check();
    node.kill();
    node.restart();
    check();

    // As in Kafka, the stable offset is never before the start.
    let first = open.send("t", 0, &["lost"]);
    open.send("t", 0, &["lost"]);
    delete(&node, first + 1);
    assert_eq!(brokers.fetch("t", 0, first + 1).last_stable_offset, first + 1);
    assert_eq!(brokers.read("t", 0, first + 1), NOTHING);
    open.abort();
    brokers.await_state("open", "CompleteAbort");
    assert_eq!(brokers.fetch("t", 0, first + 1).last_stable_offset, first + 3);
    assert_eq!(brokers.read("t", 0, first + 1), NOTHING);
}
