//! What consumers are given of transactions that are open, committed and aborted.

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::*;

use super::brokers::{READ_COMMITTED, READ_UNCOMMITTED, aborted, shown};
use super::*;
use crate::protocol::batches::{batch, now_ms, records, timed};
use crate::protocol::connection::*;

#[test]
fn a_transaction_holds_readers_back_until_its_marker_is_in_every_partition() {
    let (node, brokers, [mut producer]) = node_with_producers(3, ["p"]);
    let mut connection = Connection::open(&node);
    connection.produce("t", 0, batch(&["before"])).unwrap();
    assert_eq!([producer.send("t", 0, &["a", "b"]), producer.send("t", 1, &["c"])], [1, 0]);
    assert_eq!(producer.add("t", 2), 0);
    connection.produce("t", 0, batch(&["during"])).unwrap();
    assert_eq!([0, 1, 2].map(|partition| brokers.ends("t", partition)), [(1, 4), (0, 1), (0, 0)]);
    assert_eq!(brokers.read("t", 0, 0), ["before"]);
    assert_eq!(brokers.read("t", 0, 3), NOTHING, "an offset past the stable one is in range");
    assert_eq!(brokers.stored("t", 0), ["before", "a", "b", "during"]);

    producer.commit();
    assert_eq!(brokers.read_settled("t", 0), ["before", "a", "b", "during"]);
    assert_eq!(producer.send("t", 1, &["d"]), 2);
    producer.abort();
    assert_eq!(brokers.read_settled("t", 1), ["c"]);
    assert_eq!(brokers.stored("t", 1), ["c", "COMMIT", "d", "ABORT"]);
    assert_eq!(brokers.stored("t", 2), ["COMMIT"]);
    assert_eq!(brokers.ends("t", 0), (5, 5));

    let marker = records(&brokers.fetch("t", 0, 4).records).remove(0);
    assert!(marker.control && marker.transactional);
    assert_eq!((marker.offset, marker.producer_id, marker.producer_epoch), (4, producer.id, producer.epoch));
    let value = marker.value.unwrap();
    assert_eq!((&value[..2], value.len()), (&[0, 0][..], 6), "a version, and the coordinator's epoch");
}

#[test]
fn the_aborted_list_is_right_from_every_offset_and_for_every_size_of_fetch() {
    let (node, brokers, [mut ann, mut bob]) = node_with_producers(1, ["ann", "bob"]);
    // Each verdict is waited for, so that its marker's offset is known.
    let end = |producer: &Producer, commits: bool| {
        assert_eq!(producer.end(commits), 0);
        brokers.await_state(&producer.name, if commits { "CompleteCommit" } else { "CompleteAbort" });
    };
    ann.send("t", 0, &["lost", "lost"]);
    bob.send("t", 0, &["2"]);
    ann.send("t", 0, &["lost"]);
    end(&ann, false);
    assert_eq!(brokers.ends("t", 0), (2, 5));
    ann.send("t", 0, &["5"]);
    end(&bob, true);
    assert_eq!(brokers.ends("t", 0), (5, 7));
    bob.send("t", 0, &["lost"]);
    end(&ann, true);
    ann.send("t", 0, &["lost"]);
    bob.send("t", 0, &["lost"]);
    end(&ann, false);
    end(&bob, false);
    bob.send("t", 0, &["13"]);
    end(&bob, true);

    assert_eq!(aborted(&brokers.fetch("t", 0, 0)), [(ann.id, 0), (bob.id, 7), (ann.id, 9)]);
    assert_eq!(aborted(&brokers.fetch("t", 0, 3))[0], (ann.id, 0), "from the middle, it still says where it began");
    assert_eq!(aborted(&brokers.fetch("t", 0, 10)), [(bob.id, 7), (ann.id, 9)]);
    assert_eq!(aborted(&brokers.fetch("t", 0, 13)), []);
    let mut connection = Connection::open(&node);
    for from in 0..=15 {
        let expected = [2, 5, 13].into_iter().filter(|&offset| offset >= from).map(|offset| offset.to_string());
        assert_eq!(brokers.read("t", 0, from), Vec::from_iter(expected), "from {from}");
    }
    for (from, owner) in [(0, (ann.id, 0)), (3, (ann.id, 0)), (7, (bob.id, 7)), (9, (ann.id, 9)), (10, (bob.id, 7))] {
        let one_batch = fetch_request("t", &[(0, from)]).with_isolation_level(READ_COMMITTED).with_max_bytes(1);
        assert!(aborted(&connection.fetch(&one_batch)[0]).contains(&owner), "from {from}");
    }
    assert_eq!(connection.fetch(&fetch_request("t", &[(0, 0)]))[0].aborted_transactions, None);
}

#[test]
fn offsets_are_listed_only_up_to_the_stable_one_under_read_committed() {
    let (node, brokers, [mut producer]) = node_with_producers(1, ["p"]);
    let mut connection = Connection::open(&node);
    let (past, future) = (now_ms() - 3_600_000, now_ms() + 3_600_000);
    connection.produce("t", 0, timed(&[(past, "before")])).unwrap();
    producer.send("t", 0, &["open"]);
    connection.produce("t", 0, timed(&[(future, "during")])).unwrap();

    let mut list = |version, isolation, timestamp| {
        let partitions = vec![ListOffsetsPartition::default().with_timestamp(timestamp)];
        let topics = vec![ListOffsetsTopic::default().with_name(name("t")).with_partitions(partitions)];
        let request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_isolation_level(isolation);
        let listed = connection.call(version, &request.with_topics(topics)).topics.remove(0).partitions.remove(0);
        assert_eq!(listed.error_code, 0);
        listed.offset
    };
    let times = [-2, -1, past, past + 1, future];
    for version in Connection::open(&node).versions::<ListOffsetsRequest>().filter(|&version| version >= 2) {
        assert_eq!(times.map(|time| list(version, READ_COMMITTED, time)), [0, 1, 0, -1, -1], "version {version}");
        assert_eq!(times.map(|time| list(version, READ_UNCOMMITTED, time)), [0, 3, 0, 1, 2], "version {version}");
    }
    producer.commit();
    brokers.read_settled("t", 0);
    assert_eq!(times.map(|time| list(7, READ_COMMITTED, time)), [0, 4, 0, 1, 2]);
}

#[test]
fn a_waiting_fetch_is_woken_by_the_verdict_and_not_by_the_records() {
    let (node, _, [mut producer]) = node_with_producers(1, ["p"]);
    let mut consumer = Connection::open(&node);
    for (from, commits, marker) in [(0, true, "COMMIT"), (3, false, "ABORT")] {
        let request = fetch_request("t", &[(0, from)]).with_isolation_level(READ_COMMITTED);
        let waiting = consumer.send(BY_NAME, &request.with_min_bytes(1).with_max_wait_ms(30_000));
        producer.send("t", 0, &["a"]);
        producer.send("t", 0, &["b"]);
        assert_eq!(producer.end(commits), 0);
        let fetched = consumer.receive(waiting).responses.remove(0).partitions.remove(0);
        let values = Vec::from_iter(records(&fetched.records).iter().map(shown));
        // The marker may come with the next fetch.
        assert!(values == ["a", "b", marker] || values == ["a", "b"], "{values:?}");
        assert_eq!(aborted(&fetched), Vec::from_iter((!commits).then_some((producer.id, from))));
    }
}
