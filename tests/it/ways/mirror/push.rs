//! Pushing from one node to another.

use fatwood::partition::partition_of;
use serde_json::json;

use super::{await_status, delete_records, far_side, messages, original, originals, values, without_repeats};
use crate::api::call_by;
use crate::backup::{back_up, restore};
use crate::chronicle::await_event;
use crate::support::{Message, Node, PATIENCE, Stored, eventually};
use crate::transactions::Producer;

#[test]
fn records_wait_for_the_link_through_a_restore_and_then_arrive_as_they_were() {
    let (central, link) = far_side("topics.wide.partitions = 3");
    let mut edge = Node::start();
    let mirror =
        format!("bootstrap = '{}'\npush = ['out', 'keyed']\nprefix = 'shop.'\nrename.keyed = 'wide'", link.address());
    let topics = "topics.out = { partitions = 2, retention = '1ms', segment_bytes = 1024 }\ntopics.brief = { retention = '1ms', segment_bytes = 1024 }";
    assert!(edge.apply(&format!("{topics}\n[mirrors.up]\n{mirror}")).success().contains("+ mirror up"));

    let mut kafka = edge.connect();
    let odd = Message::new(b"\xff\x00").with_key("").with_header("twice", "1").with_header("twice", b"\xfe");
    kafka.produce("out", 1, &[odd, Message::tombstone().with_key("gone"), Message::new("")]);
    let mut producer = Producer::start(&edge.kafka(), "till");
    producer.send("out", 0, &["aborted"]);
    producer.abort();
    producer.send("out", 0, &["k=committed"]);
    producer.commit();
    for topic in ["out", "brief"].repeat(4) {
        kafka.produce(topic, 0, &[Message::new("#".repeat(2000))]);
    }
    kafka.produce("keyed", 0, &Vec::from_iter((0..60).map(|n| Message::new(n.to_string()).with_key([n % 20]))));
    await_status(&edge, "up", json!({"/link": "down", "/state": "waiting", "/topics/0/lag": 11, "/topics/1/lag": 60}));
    await_event(&edge, json!({"type": "mirror_link_lost", "mirror": "up"}));
    assert!(edge.run(&["status"]).success().contains("mirror up: cannot reach the far side"));
    assert!(edge.get("/metrics").1.contains("fatwood_mirror_lag{mirror=\"up\",topic=\"keyed\",direction=\"push\"} 60"));

    let backup = back_up(&edge, "nightly");
    restore(&mut edge, &backup);
    let mut kafka = edge.connect();
    eventually(PATIENCE, "retention to have its turn", || (kafka.bounds("brief")[0].start.0 > 0).then_some(()));
    assert_ne!(delete_records(&edge, "out", 1), 0);
    assert!(edge.run(&["delete", "topic", "out"]).stderr.contains("is used by mirror \"up\""));
    let (sent, keyed) = (kafka.records("out"), kafka.records("keyed"));
    let times = |node: &Node, topic| {
        let batches = node.connect().batches(topic).into_iter().filter(|(partition, _)| *partition == 1);
        Vec::from_iter(batches.flat_map(|(_, batch)| batch.records().map(|record| record.unwrap().timestamp)).take(3))
    };
    let sent_times = times(&edge, "out");
    assert_eq!(sent.len(), 8);

    await_status(&edge, "up", json!({"/link": "down"}));
    link.mend();
    await_status(&edge, "up", json!({"/state": "running", "/topics/0/lag": 0, "/topics/1/lag": 0}));
    await_event(&edge, json!({"type": "mirror_link_back", "mirror": "up"}));
    let copies = without_repeats(&central.connect().records("shop.out"));
    assert_eq!((originals(&copies), times(&central, "shop.out")), (sent, sent_times));
    assert!(copies.iter().all(|copy| copy.partition == original(copy).partition));
    let cluster = edge.status()["cluster"]["id"].as_str().unwrap().replace('-', "");
    assert!(copies[0].header("fatwood.origin").starts_with(&format!("{cluster}/out/0/2/")));

    let copies = without_repeats(&central.connect().records("wide"));
    assert!(copies.iter().all(|copy| copy.partition == partition_of(copy.message.key.as_ref().unwrap(), 3)));
    let mut arrived = originals(&copies);
    arrived.sort_by_key(|record| record.offset);
    assert_eq!(arrived, keyed);

    link.cut();
    kafka.produce("keyed", 0, &messages(&["unsent"]));
    assert_eq!((delete_records(&edge, "keyed", 60), delete_records(&edge, "keyed", 61) == 0), (0, false));
    assert_eq!(edge.run(&["delete", "mirror", "up"]).success(), "- mirror up\n");
    eventually(PATIENCE, "the hold to end", || (delete_records(&edge, "keyed", 61) == 0).then_some(()));
    assert_eq!(edge.get("/api/mirrors"), (200, r#"{"mirrors":[]}"#.to_owned()));
}

#[test]
fn the_filter_leaves_records_behind_and_one_that_cannot_travel_is_a_dead_letter() {
    let (central, link) = far_side("topics.out = { compact = true, max_batch_bytes = 4096 }");
    let edge = Node::start();
    edge.connect().produce("out", 0, &[Message::new(r#"{"n": 1}"#).with_key("before the mirror")]);
    let mirror = format!(
        "[mirrors.up]\nbootstrap = '{}'\npush = ['out']\nstart = 'latest'\ncompression = 'none'",
        link.address()
    );
    edge.apply(&format!("{mirror}\nfilter = 'value.n > 0'")).success();
    let keyed = |value: &str| Message::new(value).with_key("k");
    let large = json!({"n": 4, "secret": "#".repeat(5000)}).to_string();
    let sent = [r#"{"n": 2}"#, r#"{"n": 0}"#, "secret", &large, r#"{"n": 5}"#, "{}", r#"{"n": 7}"#];
    let mut sent = Vec::from_iter(sent.map(keyed));
    sent.insert(5, Message::new(r#"{"n": 6}"#));
    edge.connect().produce("out", 0, &sent);
    link.mend();

    await_status(
        &edge,
        "up",
        json!({"/state": "running", "/topics/0/lag": 0, "/topics/0/dropped": 1, "/dead_letters": 4}),
    );
    assert_eq!(
        values(&without_repeats(&central.connect().records("out"))),
        [r#"{"n": 2}"#, r#"{"n": 5}"#, r#"{"n": 7}"#]
    );
    let letters = edge.connect().records("up.dlq");
    let told =
        |letter: &Stored| ["__connect.errors.offset", "fatwood.error.kind"].map(|name| letter.header(name)).join(" ");
    assert_eq!(Vec::from_iter(letters.iter().map(told)), ["3 decode", "7 template", "4 too_large", "6 rejected"]);
    assert_eq!((letters[2].text(), letters[2].header("fatwood.mirror")), (&*large, "up/push"));
    assert!(edge.run(&["status"]).success().contains("mirror up: up.dlq has 4 that could not be copied"));
    assert!(!edge.log().contains("secret"));

    assert!(edge.apply(&format!("{mirror}\nfilter = 'value.n < 0'")).success().contains("~ mirror up\n    filter: "));
    edge.connect().produce("out", 0, &[r#"{"n": 8}"#, r#"{"n": -9}"#].map(keyed));
    await_status(&edge, "up", json!({"/topics/0/lag": 0, "/topics/0/dropped": 2}));
    assert_eq!(values(&without_repeats(&central.connect().records("out")))[3..], [r#"{"n": -9}"#]);

    let schema = json!({"type": "record", "name": "R", "fields": [{"name": "n", "type": "int"}]});
    let (route, body) = ("POST /subjects/out-value/versions", json!({"schema": schema.to_string()}).to_string());
    let register = || call_by(&edge.agent(), &edge.url(), route, &[], &body).json()["id"].as_u64();
    let id = eventually(PATIENCE, "the schema to be registered", register) as u8;
    edge.apply(&format!("{mirror}\nfilter = 'value.n == 2'\nformat = 'avro'")).success();
    let framed = [[0, 0, 0, 0, id, 2], [0, 0, 0, 0, id + 1, 4], [0, 0, 0, 0, id, 4]];
    edge.connect().produce("out", 0, &framed.map(|value| Message::new(value).with_key("k")));
    await_status(&edge, "up", json!({"/topics/0/lag": 0, "/topics/0/dropped": 3, "/dead_letters": 5}));
    assert_eq!(values(&without_repeats(&central.connect().records("out")))[4].as_bytes(), framed[2]);
}
