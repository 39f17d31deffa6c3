//! Every committed record once and in order, whatever becomes of the topic, the connection and the nodes.

use serde_json::json;

use super::stream::{Stream, WAYS, Way};
use super::{ask, post, token};
use crate::api::text;
use crate::protocol::connection::Connection;
use crate::support::{Cluster, Message, Node};
use crate::transactions::{Producer, deleting_records};

fn sorted(mut values: Vec<String>) -> Vec<String> {
    values.sort();
    values
}

#[test]
fn a_topic_a_partition_or_a_key_is_followed_from_any_place() {
    let mut node = Node::with_manifest("topics = { t.partitions = 2, ledger = {} }");
    let mut kafka = node.connect();
    let keyed = |key: &str, value: &str| Message::new(value).with_key(key);
    // As by two clients that differ in their partitioners.
    kafka.produce("t", 0, &[keyed("a", "a0"), keyed("b", "b0"), keyed("b", "b1")]);
    kafka.produce("t", 1, &[keyed("a", "a1")]);
    let mut tails = WAYS.map(|way| Stream::open(way, &node, "t"));
    for way in WAYS {
        let until_caught_up = |target: &str, count| {
            let mut stream = Stream::open(way, &node, target);
            let values = stream.values(count);
            stream.expect("caught_up");
            sorted(values)
        };
        assert_eq!(until_caught_up("t?from=earliest", 4), ["a0", "a1", "b0", "b1"]);
        assert_eq!(until_caught_up("t?from=earliest&key=a", 2), ["a0", "a1"]);
        assert_eq!(until_caught_up("t?from=earliest&key_base64=YQ==&partition=1", 1), ["a1"]);
        assert_eq!(until_caught_up("t?partition=0&offset=2", 1), ["b1"]);

        // Within a batch, and by the header over the URL.
        let mut first = Stream::open(way, &node, "t?from=earliest&partition=0");
        assert_eq!(first.values(1), ["a0"]);
        assert_eq!(until_caught_up(&format!("t?after={}", first.cursor), 2), ["b0", "b1"]);
        let header = format!("last-event-id: {}\r\n", first.cursor);
        assert_eq!(Stream::try_open(way, &node, "t?from=earliest", &header).unwrap().values(2), ["b0", "b1"]);
    }
    let page = ask(&node, "GET /api/topics/t/records", &[], "").json();
    let mut after_page = Stream::open(Way::Socket, &node, &format!("t?after={}", text(&page["newer"])));

    let large = "é\n".repeat(700_000);
    kafka.produce("t", 1, &[Message::new("live"), Message::new(&large), Message::new(b"\xff").with_header("h", "v")]);
    node.apply("topics.t.partitions = 3").success();
    for tail in tails.iter_mut().chain([&mut after_page]) {
        assert!(tail.values(2) == ["live", large.as_str()]);
        let binary = tail.expect("record");
        assert_eq!(
            json!([binary["offset"], binary["value"]["base64"], binary["headers"][0]["name"]]),
            json!([3, "/w==", "h"])
        );
    }
    node.apply("topics.t.partitions = 4").success();
    for tail in &mut tails {
        while tail.expect("partitions")["partitions"] != 4 {}
    }
    post(&node, "topics/t/records", json!({"value": "new", "partition": 3}));
    tails.iter_mut().for_each(|tail| assert_eq!(tail.values(1), ["new"]));

    Connection::open(&node).call(2, &deleting_records("t", 2));
    let mut late = Stream::open(Way::Events, &node, "t?partition=0&offset=1");
    assert_eq!(late.expect("gap")["offsets"], json!({"start": 1, "end": 2}));
    assert_eq!(late.values(1), ["b1"]);
    assert_eq!(Stream::open(Way::Events, &node, "t?partition=0&from=earliest").values(1), ["b1"]);

    let refused = |query: &str| ask(&node, &format!("GET /api/topics/{query}"), &[], "");
    refused("t/follow?offset=0").refuses(400, "invalid", "needs a partition");
    refused("t/follow?partition=0&offset=4").refuses(404, "not_found", "ends before 3");
    refused("t/follow?partition=9").refuses(404, "not_found", "no partition 9");
    refused("t/follow?from=earliest&offset=1").refuses(400, "invalid", "only one of");
    refused("t/follow?from=start").refuses(400, "invalid", "earliest");
    refused("t/follow?after=AAAA").refuses(400, "invalid", "no node gave this out");
    refused(&format!("t/follow?key={}", "k".repeat(1025))).refuses(400, "invalid", "1025 bytes");
    refused(&format!("ledger/follow?after={}", late.cursor)).refuses(409, "conflict", "not for this topic");
    refused("ledgr/follow").refuses(404, "not_found", "ledger");
    node.run(&["delete", "topic", "t"]).success();
    tails.into_iter().for_each(|tail| tail.ends("deleted", 1008));

    let mut ledgers = WAYS.map(|way| Stream::open(way, &node, "ledger?offset=0"));
    let mut billing = Producer::start(&node.kafka(), "billing");
    billing.send("ledger", 0, &["void"]);
    billing.abort();
    billing.brokers.await_state("billing", "CompleteAbort");
    billing.send("ledger", 0, &["paid"]);
    kafka.produce("ledger", 0, &[Message::new("plain")]);
    Stream::open(Way::Events, &node, "ledger?offset=0").expect("caught_up");
    billing.commit();
    ledgers.iter_mut().for_each(|ledger| assert_eq!(ledger.values(2), ["paid", "plain"]));
    node.stop();
    ledgers.into_iter().for_each(|ledger| ledger.ends("stopping", 1001));
}

#[test]
fn a_follower_outlasts_a_leader_and_resumes_on_another_node() {
    let mut cluster = Cluster::start(3);
    cluster[1].apply("topics.t.partitions = 3").success();
    cluster.settle();
    let send = |node: &Node, round: usize| {
        let records = (0..30).map(|n| json!({"partition": n % 3, "key": n % 2, "value": format!("{round} {n:02}")}));
        post(node, "topics/t/records", json!(Vec::from_iter(records)));
    };
    let doomed = cluster.leader("t", 0);
    let [near, far] = [doomed % 3 + 1, (doomed + 1) % 3 + 1];
    let token = token(&cluster[doomed], "admin", "t", json!({}));
    let mut steady = Stream::open(Way::Socket, &cluster[near], &format!("t?from=earliest&key=1&token={token}"));
    let mut moving = Stream::open(Way::Events, &cluster[doomed], "t?from=earliest");
    send(&cluster[near], 0);
    let mut moved = Vec::from_iter((0..7).map(|_| moving.expect("record")));

    cluster[doomed].kill();
    send(&cluster[far], 1);
    let mut moving = Stream::open(Way::Socket, &cluster[far], &format!("t?after={}", moving.cursor));
    // A request that an election left in doubt was sent again, so the log says what is owed.
    let mut owed = Vec::new();
    let mut reader = Stream::open(Way::Events, &cluster[far], "t?from=earliest");
    while let Some(message) = reader.next().filter(|it| it["type"] != "caught_up") {
        owed.extend((message["type"] == "record").then_some(message));
    }
    assert!(owed.len() >= 60, "{}", owed.len());
    moved.extend((7..owed.len()).map(|_| moving.expect("record")));
    let odd = Vec::from_iter(owed.iter().filter(|it| it["key"]["text"] == "1").cloned());
    let kept = Vec::from_iter(odd.iter().map(|_| steady.expect("record")));
    for partition in 0..3 {
        let part = |all: &[serde_json::Value]| {
            let own = all.iter().filter(|it| it["partition"] == partition);
            Vec::from_iter(own.map(|it| (it["offset"].as_u64().unwrap(), text(&it["value"]["text"]).to_owned())))
        };
        assert!(part(&owed).iter().zip(0..).all(|((offset, _), expected)| *offset == expected));
        assert_eq!((part(&moved), part(&kept)), (part(&owed), part(&odd)));
    }
}
