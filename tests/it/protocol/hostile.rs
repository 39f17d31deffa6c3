//! Malformed, oversized and stalled traffic: it gets an error or a closed connection, and costs little memory.

use std::io::Write;
use std::net::Shutdown;

use kafka_protocol::messages::*;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::batches::*;
use super::connection::*;
use crate::support::{Node, PATIENCE, eventually};

const MIB: u64 = 1 << 20;

/// A header with no client id, then `rest`.
fn request(api: ApiKey, version: u8, rest: &[u8]) -> Vec<u8> {
    [&[0, api as u8, 0, version, 0, 0, 0, 1, 0xff, 0xff], rest].concat()
}

#[track_caller]
fn assert_serves_within(node: &Node, peak_bytes_max: u64) {
    let peak = node.peak_rss_bytes();
    assert!(peak < peak_bytes_max, "the node used {} MiB, over {}", peak / MIB, peak_bytes_max / MIB);
    let mut connection = Connection::open(node);
    connection.create("afterwards", 1);
    assert_eq!(connection.produce("afterwards", 0, batch(&["alive"])), Ok(0));
    assert_eq!(values(&connection.read("afterwards")), ["alive"]);
}

#[test]
fn malformed_frames_close_their_connection_only() {
    let (node, _connection) = node_with_topic(1);
    let before = node.peak_rss_bytes();
    let unframed: [&[u8]; 3] = [b"\xff\xff\xff\xff", b"\x06\x40\0\x01", b"GET / HTTP/1.1\r\n\r\n"];
    for bytes in unframed {
        let mut connection = Connection::open(&node);
        connection.socket.write_all(bytes).unwrap();
        assert!(connection.closes(), "{bytes:?}");
    }
    let frames = [
        ("empty", vec![]),
        ("half a header", vec![0, 3, 0]),
        ("an API that is not offered", request(ApiKey::WriteTxnMarkers, 0, &[])),
        ("a version that is too old", request(ApiKey::Fetch, 3, &[0; 20])),
        ("a version that is too new", request(ApiKey::Metadata, 99, &[0; 20])),
        ("no body", request(ApiKey::Produce, 3, &[])),
        ("two billion topics", request(ApiKey::Metadata, 1, b"\x7f\xff\xff\xff")),
        ("four billion topics", request(ApiKey::Metadata, 12, b"\0\xff\xff\xff\xff\x0f")),
        ("four billion tagged fields", request(ApiKey::Metadata, 12, b"\xff\xff\xff\xff\x0f")),
        ("an endless varint", request(ApiKey::Metadata, 12, &[0x80; 20])),
        ("a negative count", request(ApiKey::Metadata, 1, b"\xff\xff\xff\xf0")),
        ("a name that is not UTF-8", request(ApiKey::Metadata, 1, b"\0\0\0\x01\0\x01\xff")),
        (
            "2 GiB of records",
            request(ApiKey::Produce, 3, b"\xff\xff\0\x01\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0\x7f\xff\xff\xff"),
        ),
    ];
    for (what, frame) in &frames {
        let mut connection = Connection::open(&node);
        connection.send_frame(frame);
        assert!(connection.closes(), "{what}");
    }
    let dropped = Some((unframed.len() + frames.len()) as u64);
    let counted = || (metric(&node, "fatwood_kafka_dropped_connections_total") == dropped).then_some(());
    eventually(PATIENCE, "every closed connection to be counted", counted);
    assert_serves_within(&node, before + 32 * MIB);
}

#[test]
fn millions_of_one_byte_elements_are_not_expanded() {
    let node = Node::start();
    let before = node.peak_rss_bytes();
    // FindCoordinator for 2^23 - 1 empty keys, all of them really there.
    let body = [&b"\0\0\x80\x80\x80\x04"[..], &vec![1; (1 << 23) - 1], &[0]].concat();
    let mut connection = Connection::open(&node);
    connection.send_frame(&request(ApiKey::FindCoordinator, 4, &body));
    assert!(connection.closes());
    eventually(PATIENCE, "the reason in the log", || node.log().contains("array elements").then_some(()));
    assert_serves_within(&node, before + 64 * MIB);
}

#[test]
fn compression_bombs_are_refused_without_being_expanded() {
    let (node, mut connection) = node_with_topic(1);
    let before = node.peak_rss_bytes();
    let plain = batch(&[&*"x".repeat(1 << 20); 130]);
    for codec in Codec::ALL {
        assert_eq!(connection.produce("t", 0, compressed(&plain, codec)), Err(10), "{codec:?}");
    }
    assert_serves_within(&node, before + 100 * MIB);
}

#[test]
fn clients_that_stall_inside_huge_frames_hold_up_nobody() {
    let (node, mut connection) = node_with_topic(1);
    let before = node.peak_rss_bytes();
    let stall = |sent_bytes: usize| {
        let mut stalled = Connection::open(&node);
        stalled.socket.write_all(&[&(64_u32 << 20).to_be_bytes()[..], &vec![0; sent_bytes]].concat()).unwrap();
        stalled
    };
    let declared: Vec<_> = (0..50).map(|_| stall(10)).collect();
    assert_eq!(connection.produce("t", 0, filled(7 << 20)), Ok(0));

    // These have sent enough to reserve all the memory that connections share.
    let begun: Vec<_> = (0..4).map(|_| stall(3 << 20)).collect();
    assert_eq!(connection.produce("t", 0, filled(1 << 20)), Ok(1));
    assert_serves_within(&node, before + 128 * MIB);

    for mut stalled in declared.into_iter().chain(begun) {
        stalled.socket.shutdown(Shutdown::Write).unwrap();
        assert!(stalled.closes());
    }
    assert_eq!(connection.produce("t", 0, filled(7 << 20)), Ok(2));
}

#[test]
fn a_client_that_asks_for_a_gigabyte_and_reads_none_of_it_holds_one_response() {
    let (node, mut connection) = node_with_topic(1);
    connection.produce("t", 0, filled(4 << 20)).unwrap();
    let mut slow = Connection::open(&node);
    let sent: Vec<_> = (0..256).map(|_| slow.send(BY_NAME, &fetch_request("t", &[(0, 0)]))).collect();
    let begun = || metric(&node, r#"fatwood_kafka_requests_total{api="Fetch"}"#);
    eventually(PATIENCE, "the first fetch to begin", begun);

    assert_eq!(offsets(&connection.read("t")), [0]);
    // The kernel's socket buffers take a few responses.
    assert!(begun() < Some(16), "{:?} fetches have begun", begun());
    for sent in sent.into_iter().take(20) {
        assert_eq!(offsets(&slow.receive(sent).responses[0].partitions[0].records), [0]);
    }
}

#[test]
fn running_out_of_file_descriptors_only_delays_new_connections() {
    let (node, mut connection) = node_with_topic(1);
    let pid = Pid::from_raw(node.pid() as i32);
    let usual = prlimit(pid, Resource::Nofile, Rlimit { current: Some(0), ..getrlimit(Resource::Nofile) }).unwrap();
    let mut delayed = Connection::open(&node);
    let sent = delayed.send(0, &ApiVersionsRequest::default());
    eventually(PATIENCE, "accepting to fail", || node.log().contains("cannot accept").then_some(()));
    assert_eq!(connection.call(0, &ApiVersionsRequest::default()).error_code, 0);

    prlimit(pid, Resource::Nofile, usual).unwrap();
    assert_eq!(delayed.receive(sent).error_code, 0);
}
