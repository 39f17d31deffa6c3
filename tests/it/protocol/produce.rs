//! What Produce accepts, refuses and remembers.

use std::net::Shutdown;

use bytes::Bytes;
use kafka_protocol::messages::*;

use super::batches::*;
use super::connection::*;
use crate::support::{Node, PATIENCE, eventually};

#[test]
fn compressed_batches_are_served_as_they_arrived() {
    let (_node, mut connection) = node_with_topic(1);
    for (codec, offset) in Codec::ALL.into_iter().zip((0..).step_by(2)) {
        let sent = compressed(&batch(&["short", &"long ".repeat(20_000)]), codec);
        assert_eq!(connection.produce("t", 0, sent.clone()), Ok(offset), "{codec:?}");
        let served = connection.fetch(&fetch_request("t", &[(0, offset)])).remove(0).records.unwrap();
        assert_eq!(served[..8], offset.to_be_bytes());
        assert_eq!(served[ATTRIBUTES_AT..], sent[ATTRIBUTES_AT..], "{codec:?}");
    }
}

#[test]
fn a_batch_does_not_overtake_one_that_came_before_its_partition_was_led() {
    let node = Node::start();
    let mut connection = Connection::open(&node);
    let [first, second] = [(0, "first"), (1, "second")].map(|(sequence, value)| idempotent(7, 0, sequence, &[value]));
    assert_eq!(connection.produce("t", 0, first.clone()), Err(3));
    Connection::open(&node).create("t", 1);
    assert_eq!(connection.produce("t", 0, second.clone()), Err(6));
    assert_eq!(connection.produce("t", 0, idempotent(8, 0, 1, &["another producer's"])), Ok(0));
    assert_eq!([first, second].map(|batch| connection.produce("t", 0, batch)), [Ok(1), Ok(2)]);
}

#[test]
fn bad_batches_get_kafkas_error_codes_and_leave_nothing_behind() {
    let (node, mut connection) = node_with_topic(1);
    let good = batch(&["a", "b"]);
    let mut flipped = good.to_vec();
    flipped[HEADER_BYTES + 6] ^= 1;
    let cases: [(&str, Bytes, i16); 10] = [
        ("a wrong checksum", flipped.into(), 2),
        ("cut short", good.slice(..good.len() - 1), 2),
        ("two batches", [good.clone(), good.clone()].concat().into(), 87),
        ("a wrong record count", patched(&good, RECORD_COUNT_AT, &i32::MAX.to_be_bytes()), 87),
        ("transactional, with no transactional id", transactional(1, 0, 0, &["a"]), 87),
        ("control", patched(&good, ATTRIBUTES_AT, &[0, 0x20]), 87),
        ("not really gzip", patched(&good, ATTRIBUTES_AT, &[0, 1]), 87),
        ("an unknown codec", patched(&good, ATTRIBUTES_AT, &[0, 5]), 76),
        ("the old format", patched(&good, 16, &[1]), 43),
        ("over 8 MiB", filled(8 << 20), 10),
    ];
    for (what, batch, code) in cases {
        assert_eq!(connection.produce("t", 0, batch), Err(code), "{what}");
    }
    assert_eq!(connection.produce("t", 0, good), Ok(0));
    assert_eq!(metric(&node, r#"fatwood_kafka_requests_total{api="Produce"}"#), Some(11));
    assert_eq!(metric(&node, r#"fatwood_kafka_errors_total{api="Produce",error="CORRUPT_MESSAGE"}"#), Some(2));
}

#[test]
fn requests_that_cannot_be_honoured_are_refused() {
    let (_node, mut connection) = node_with_topic(1);
    let request = || produce_request("t", 0, batch(&["a"]));
    assert_eq!(produced(connection.call(BY_NAME, &request().with_acks(2))), Err(21));
    assert_eq!(produced(connection.call(13, &request())), Err(100));
    assert_eq!(connection.produce("t", 1, batch(&["a"])), Err(3));
    assert_eq!(connection.produce("t", -1, batch(&["a"])), Err(3));
    assert_eq!(connection.produce("missing", 0, batch(&["a"])), Err(3));
    let zstd = produce_request("t", 0, compressed(&batch(&["a"]), Codec::Zstd));
    assert_eq!(produced(connection.call(6, &zstd)), Err(76));
    assert_eq!(produced(connection.call(BY_NAME, &request().with_acks(1))), Ok(0));
}

#[test]
fn one_bad_partition_does_not_fail_its_neighbour() {
    let (_node, mut connection) = node_with_topic(2);
    let mut request = produce_request("t", 0, Bytes::from_static(b"junk"));
    request.topic_data.extend(produce_request("t", 1, batch(&["a"])).topic_data);
    let response = connection.call(BY_NAME, &request);
    let outcomes = response.responses.iter().map(|topic| &topic.partition_responses[0]);
    let outcomes: Vec<_> =
        outcomes.map(|partition| (partition.index, partition.error_code, partition.base_offset)).collect();
    assert_eq!(outcomes, [(0, 2, -1), (1, 0, 0)]);
}

#[test]
fn acks_0_gets_no_response_and_an_error_closes_the_connection() {
    let (_node, mut connection) = node_with_topic(1);
    connection.send(BY_NAME, &produce_request("t", 0, batch(&["quiet"])).with_acks(0));
    assert_eq!(values(&connection.read("t")), ["quiet"]);
    connection.send(BY_NAME, &produce_request("missing", 0, batch(&["lost"])).with_acks(0));
    assert!(connection.closes());
}

#[test]
fn requests_sent_just_before_closing_are_carried_out() {
    let (node, mut connection) = node_with_topic(1);
    let mut hasty = Connection::open(&node);
    for _ in 0..500 {
        hasty.send(BY_NAME, &produce_request("t", 0, batch(&["a"])).with_acks(0));
    }
    hasty.socket.shutdown(Shutdown::Both).unwrap();
    eventually(PATIENCE, "all 500 records", || (connection.offset_at(6, "t", -1) == Ok((500, -1))).then_some(()));
}

#[test]
fn pipelined_requests_take_effect_and_are_answered_in_order() {
    let (_node, mut connection) = node_with_topic(1);
    let create = connection.send(7, &CreateTopicsRequest::default().with_topics(vec![new_topic("new", 1)]));
    // Compressed batches are checked on other threads, and must not be overtaken meanwhile.
    let numbered = |number: i32| match (idempotent(1, 0, number, &[&number.to_string()]), number % 3) {
        (batch, 0) => compressed(&batch, Codec::Gzip),
        (batch, _) => batch,
    };
    let sent: Vec<_> =
        (0..300).map(|number| connection.send(BY_NAME, &produce_request("new", 0, numbered(number)))).collect();
    let fetch = connection.send(BY_NAME, &fetch_request("new", &[(0, 299)]));

    assert_eq!(connection.receive(create).topics[0].error_code, 0);
    for (sent, offset) in sent.into_iter().zip(0..) {
        assert_eq!(produced(connection.receive(sent)), Ok(offset));
    }
    assert_eq!(values(&connection.receive(fetch).responses[0].partitions[0].records), ["299"]);
}

#[test]
fn retries_are_recognised_before_and_after_a_crash() {
    let (mut node, mut connection) = node_with_topic(1);
    // An unknown producer may start at any sequence.
    let nth = |n: i32| idempotent(7, 3, 100 + 2 * n, &["a", "b"]);
    for n in 0..7 {
        assert_eq!(connection.produce("t", 0, nth(n)), Ok(i64::from(2 * n)));
    }
    let check = |connection: &mut Connection| {
        for n in 2..7 {
            assert_eq!(connection.produce("t", 0, nth(n)), Ok(i64::from(2 * n)), "one of the last five");
        }
        assert_eq!(connection.produce("t", 0, nth(1)), Err(45), "older than those");
        assert_eq!(connection.produce("t", 0, nth(8)), Err(45), "a gap");
        assert_eq!(connection.produce("t", 0, idempotent(7, 2, 114, &["a"])), Err(47), "an old epoch");
        assert_eq!(offsets(&connection.read("t")), Vec::from_iter(0..14));
    };
    check(&mut connection);

    node.kill();
    node.restart();
    let mut connection = Connection::open(&node);
    check(&mut connection);
    assert_eq!(connection.produce("t", 0, nth(7)), Ok(14));
    assert_eq!(connection.produce("t", 0, idempotent(7, 4, 0, &["a new epoch"])), Ok(16));
}

#[test]
fn a_retry_of_a_stored_batch_succeeds_after_the_limit_is_lowered() {
    let (node, mut connection) = node_with_topic(1);
    let large = |sequence| idempotent(7, 0, sequence, &[&"x".repeat(2000)]);
    assert_eq!(connection.produce("t", 0, large(0)), Ok(0));
    node.apply("topics.t.max_batch_bytes = '1KiB'").success();
    assert_eq!(connection.produce("t", 0, large(0)), Ok(0));
    assert_eq!(connection.produce("t", 0, large(1)), Err(10));
}
