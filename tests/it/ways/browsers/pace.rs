//! Followers that are slow, silent, gone, rude or too many.

use serde_json::json;

use super::stream::{CLOSE, PING, PONG, Stream, TEXT, WAYS, Way};
use super::{ask, order, post};
use crate::protocol::connection::metric;
use crate::support::{Message, Node, PATIENCE, eventually};

/// Far more than a socket's buffers hold.
const BACKLOG_RECORDS: u64 = 240;
const RECORD_BYTES: usize = 100_000;
const FOLLOWERS: &str = "fatwood_http_followers";
/// Nine of these leave no room for any other large record.
const LARGE_BYTES: usize = 7_450_000;

fn endings(reason: &str) -> String {
    format!("fatwood_http_follower_endings_total{{reason={reason:?}}}")
}

#[track_caller]
fn await_metric(node: &Node, series: &str, expected: u64) {
    eventually(PATIENCE, series, || (metric(node, series) == Some(expected)).then_some(()));
}

#[test]
fn a_reader_that_stalls_is_cut_off_and_resumes_where_it_was() {
    let node = Node::options().flags(&["--follower-timeout", "1s"]).manifest("topics = { t = {}, u = {} }").start();
    let mut kafka = node.connect();
    for _ in 0..BACKLOG_RECORDS / 4 {
        kafka.produce("t", 0, &[(); 4].map(|()| Message::new("x".repeat(RECORD_BYTES))));
    }
    let mut stalled = WAYS.map(|way| Stream::open(way, &node, "t?from=earliest"));
    let mut neighbour = Stream::open(Way::Events, &node, "u");
    post(&node, "topics/u/records", json!({"value": "near"}));
    assert_eq!(neighbour.values(1), ["near"]);
    drop(neighbour);
    eventually(PATIENCE, "both to be cut off", || {
        // Or a node that is slow to fill the socket could find it silent first.
        stalled[1].send(PONG, b"");
        (metric(&node, &endings("stalled")) >= Some(2)).then_some(())
    });

    for mut stream in stalled {
        let mut next = 0;
        let end = loop {
            match stream.next().expect("it closed without a reason") {
                message if message["type"] == "end" => break message,
                message if message["type"] == "record" => {
                    assert_eq!((&message["offset"], &message["value"]["bytes"]), (&json!(next), &json!(RECORD_BYTES)));
                    next += 1;
                }
                _ => {}
            }
        };
        assert!(end["reason"] == "stalled" && end["retry"] == true && next < BACKLOG_RECORDS, "{next}: {end}");
        assert_eq!(
            Stream::open(Way::Events, &node, &format!("t?after={}", stream.cursor)).expect("record")["offset"],
            next
        );
    }

    let mut silent = Stream::open(Way::Socket, &node, "u");
    let frames = Vec::from_iter(std::iter::from_fn(|| silent.frame()));
    assert!(frames.iter().any(|(opcode, _)| *opcode == PING));
    assert_eq!(frames.last().unwrap(), &(CLOSE, b"\x03\xf5silent".to_vec()));

    // What a key's follower has passed over is not searched again when it comes back.
    let mut keyed = Stream::open(Way::Events, &node, "u?from=earliest&key=none");
    let opening = keyed.cursor.clone();
    keyed.expect("caught_up");
    assert_ne!(keyed.expect("progress")["cursor"], opening);

    // Another follower of this topic would spend the quota, which all share.
    drop((silent, keyed));
    await_metric(&node, FOLLOWERS, 0);

    // The first record runs so far into debt that the second cannot come until the quota is lifted.
    let mut neighbour = Stream::open(Way::Events, &node, "u");
    order(&node, "user quota * --consume 1KiB");
    post(&node, "topics/u/records", json!({"value": "x".repeat(300_000)}));
    assert_eq!(neighbour.expect("record")["value"]["bytes"], 300_000);
    post(&node, "topics/u/records", json!({"value": "late"}));
    (0..3).for_each(|_| _ = neighbour.expect("progress"));
    order(&node, "user quota *");
    assert_eq!(neighbour.values(1), ["late"]);
}

#[test]
fn readers_that_stall_on_large_records_make_way_for_another_topic() {
    // So long that only the want of room can end them.
    let node = Node::options().flags(&["--follower-timeout", "1h"]).manifest("topics = { t = {}, u = {} }").start();
    let mut kafka = node.connect();
    for _ in 0..6 {
        kafka.produce("t", 0, &[Message::new("x".repeat(LARGE_BYTES))]);
    }
    kafka.produce("u", 0, &[Message::new("x".repeat(300_000))]);

    // Each comes to hold three records, so there is room for three of them.
    let _stalled = [WAYS; 2].map(|ways| ways.map(|way| Stream::open(way, &node, "t?from=earliest")));
    eventually(PATIENCE, "one to make way", || metric(&node, &endings("crowding")));
    // It tries again, since it too is cut off if this test stalls.
    let record = eventually(PATIENCE, "the neighbour's record", || {
        let mut neighbour = Stream::open(Way::Socket, &node, "u?from=earliest");
        std::iter::from_fn(|| neighbour.next()).find(|message| message["type"] == "record")
    });
    assert_eq!(record["value"]["bytes"], 300_000);
}

#[test]
fn followers_are_counted_and_free_their_places_however_they_end() {
    let node = Node::options().env("FATWOOD_MAX_FOLLOWERS", "2").manifest("topics.t.partitions = 1").start();
    let both = WAYS.map(|way| Stream::open(way, &node, "t"));
    await_metric(&node, "fatwood_http_connections", 3);
    ask(&node, "GET /api/topics/t/follow", &[], "").refuses(429, "busy", "--max-followers");
    assert_eq!(Stream::try_open(Way::Socket, &node, "t", "").err(), Some(429));
    let mut invited = Stream::try_open(Way::Events, &node, "t", "accept: text/event-stream\r\n").unwrap();
    assert_eq!(invited.next().map(|end| json!([end["reason"], end["retry"]])), Some(json!(["busy", true])));
    drop((both, invited));
    await_metric(&node, FOLLOWERS, 0);
    await_metric(&node, &endings("left"), 2);
    await_metric(&node, "fatwood_http_connections", 1);

    let open = || {
        await_metric(&node, FOLLOWERS, 0);
        Stream::open(Way::Socket, &node, "t")
    };
    let mut polite = open();
    polite.send(PING, b"there?");
    while polite.frame().unwrap() != (PONG, b"there?".to_vec()) {}
    polite.send(CLOSE, &1000_u16.to_be_bytes());
    while polite.next().is_some() {}
    assert_eq!(polite.close_code, Some(1000));

    let mut talkative = open();
    talkative.send(TEXT, b"hello");
    talkative.ends("invalid", 1003);
    let mut rude = open();
    // Only the head of a frame of 1,025 bytes. Bytes left unread would reset the connection, and could lose the end.
    rude.write(&[0x80 | TEXT, 0x80 | 126, 4, 1, 0, 0, 0, 0]);
    rude.ends("broken", 1002);
    await_metric(&node, &endings("broken"), 1);
    await_metric(&node, FOLLOWERS, 0);
}
