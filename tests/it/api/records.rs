//! Reading and sending records on one node.

use std::{fs, thread};

use serde_json::json;

use super::{call, get, history, list, page, post, text, values};
use crate::protocol::batches::{Codec, batch, compressed, filled, now_ms, timed};
use crate::protocol::connection::Connection;
use crate::support::{Message, Node, PATIENCE, eventually};

#[test]
fn any_bytes_are_shown_from_any_batch_and_pages_run_in_the_order_of_time() {
    let node = Node::with_manifest("topics.t.partitions = 3\ntopics.odd.partitions = 1");
    let (mut kafka, base_ms) = (Connection::open(&node), now_ms());
    let all = Vec::from_iter((0..60).map(|number| number.to_string()));
    for (index, codec) in (0..).zip(Codec::ALL.map(Some).into_iter().chain([None])) {
        // Three partitions take turns, record by record.
        let numbers = (0..10).map(|step| index / 3 * 30 + step * 3 + index % 3);
        let plain = timed(&Vec::from_iter(numbers.map(|number| (base_ms + number as i64, all[number].as_str()))));
        let stored = codec.map_or(plain.clone(), |codec| compressed(&plain, codec));
        kafka.produce("t", index as i32 % 3, stored).unwrap();
    }
    assert_eq!(values(list(&page(&node, "t", "")["records"])), all[10..]);
    assert_eq!(values(&history(&[&node], "t", 7)), all);
    assert_eq!(
        get(&node, "topics/t")["partitions"][2],
        json!({"index": 2, "start": 0, "stable": 20, "end": 20, "leader": 1})
    );

    let middle = page(&node, "t", "partition=1&offset=9&limit=2");
    assert_eq!((values(list(&middle["records"])), &middle["behind"]), (vec!["28", "31"], &json!(9)));
    let turn = |way, cursor| page(&node, "t", &format!("limit=2&{way}={}", text(&middle[cursor])));
    assert_eq!(values(list(&turn("before", "older")["records"])), ["22", "25"]);
    assert_eq!(values(list(&turn("after", "newer")["records"])), ["34", "37"]);

    let binary = Message::new(b"caf\xe9").with_key([0, 255]).with_header("<script>", "é").with_header("raw", [128]);
    node.connect().produce("odd", 0, &[binary, Message::tombstone().with_key("")]);
    let shown = history(&[&node], "odd", 50);
    assert_eq!(shown[0]["key"], json!({"base64": "AP8=", "bytes": 2}));
    assert_eq!(shown[0]["value"], json!({"base64": "Y2Fm6Q==", "bytes": 4}));
    assert_eq!(shown[0]["headers"][0], json!({"name": "<script>", "value": {"text": "é", "bytes": 2}}));
    assert_eq!(shown[0]["headers"][1], json!({"name": "raw", "value": {"base64": "gA==", "bytes": 1}}));
    assert_eq!((&shown[1]["key"], &shown[1]["value"]), (&json!({"text": "", "bytes": 0}), &json!(null)));
    assert_eq!(get(&node, "topics/odd/partitions/0/records/0"), shown[0]);
}

#[test]
fn large_records_are_cut_in_pages_and_whole_one_at_a_time() {
    const SIZE: usize = 6 << 20;
    let node = Node::with_manifest("topics.t.partitions = 1");
    let (mut kafka, large) = (Connection::open(&node), compressed(&filled(SIZE), Codec::Zstd));
    let before_bytes = node.peak_rss_bytes();
    (0..60).for_each(|_| _ = kafka.produce("t", 0, large.clone()).unwrap());

    let shown = history(&[&node], "t", 500);
    assert_eq!(shown.len(), 60);
    assert_eq!(shown[59]["value"], json!({"text": "x".repeat(16 << 10), "bytes": SIZE, "truncated": true}));
    assert!(
        get(&node, "topics/t/partitions/0/records/59")["value"] == json!({"text": "x".repeat(SIZE), "bytes": SIZE})
    );
    assert!(node.peak_rss_bytes() - before_bytes < 60 * SIZE as u64 / 2, "the records were held together");
}

#[test]
fn a_record_is_sent_where_produce_puts_its_key_and_wakes_a_tail() {
    let node = Node::with_manifest("topics.t.partitions = 8");
    node.run_with_input(&["produce", "t", "--key-separator", "="], "a=1\nb=1\nclé=1\n".as_bytes()).success();
    let latest = page(&node, "t", "");
    for record in list(&latest["records"]) {
        let receipt = post(&node, "topics/t/records", json!({"key": record["key"]["text"], "value": "2"}));
        assert_eq!(receipt["partition"], record["partition"]);
    }
    let caught_up = page(&node, "t", &format!("after={}", text(&latest["newer"])));
    assert_eq!(values(list(&caught_up["records"])), ["2"; 3]);

    let query = format!("wait_ms=30000&after={}", text(&caught_up["newer"]));
    let woken = thread::scope(|scope| {
        let tail =
            scope.spawn(|| eventually(PATIENCE, "a record", || page(&node, "t", &query)["records"].get(0).cloned()));
        node.apply("topics.t.partitions = 9").success();
        let draft = json!({"value": null, "partition": 8, "headers": [{"name": "h", "value": "v"}]});
        assert_eq!(post(&node, "topics/t/records", draft), json!({"partition": 8, "offset": 0}));
        tail.join().unwrap()
    });
    assert_eq!((&woken["partition"], &woken["offset"]), (&json!(8), &json!(0)));
    assert_eq!(node.connect().records("t").pop().unwrap().message, Message::tombstone().with_header("h", "v"));
}

#[test]
fn waits_are_limited_in_number_and_end_when_the_node_stops() {
    let mut node = Node::with_manifest("topics.t.partitions = 1");
    let route = format!("GET /api/topics/t/records?wait_ms=999999&after={}", text(&page(&node, "t", "")["newer"]));
    let url = node.url();
    let mut answers = thread::scope(|scope| {
        let tails = Vec::from_iter((0..65).map(|_| scope.spawn(|| call(&url, &route, &[], ""))));
        eventually(PATIENCE, "one tail too many", || tails.iter().any(|tail| tail.is_finished()).then_some(()));
        node.stop();
        Vec::from_iter(tails.into_iter().map(|tail| tail.join().unwrap()))
    });
    answers.sort_by_key(|answer| answer.status);
    answers.pop().unwrap().refuses(429, "busy", "try again");
    answers.iter().for_each(|answer| assert_eq!(answer.json()["records"], json!([])));
}

#[test]
fn a_damaged_range_is_named_and_hides_nothing_else() {
    let mut node = Node::with_manifest("topics.t.partitions = 2");
    let empty = page(&node, "t", "");
    for (partition, value) in [(0, "first"), (0, "spoilt"), (0, "third"), (1, "other")] {
        Connection::open(&node).produce("t", partition, batch(&[value])).unwrap();
    }
    node.stop();
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    for file in entries(node.data_folder().join("partitions")).flat_map(entries) {
        let mut bytes = fs::read(&file).unwrap();
        if let Some(at) = bytes.windows(6).position(|window| window == b"spoilt") {
            bytes[at] ^= 1;
            fs::write(file, bytes).unwrap();
        }
    }
    node.restart();

    for query in [String::new(), format!("after={}", text(&empty["newer"]))] {
        let page = page(&node, "t", &query);
        assert_eq!(values(list(&page["records"])), ["first", "third", "other"]);
        let [unread] = list(&page["unread"]) else { panic!("{page}") };
        assert_eq!((&unread["partition"], &unread["offsets"]), (&json!(0), &json!({"start": 1, "end": 2})));
    }
    call(&node.url(), "GET /api/topics/t/partitions/0/records/1", &[], "").refuses(500, "internal", "is damaged");
}
