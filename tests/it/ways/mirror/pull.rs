//! Pulling from one node into another.

use serde_json::json;

use super::{await_status, delete_records, far_side, messages, original, originals, values, without_repeats};
use crate::backup::{back_up, restore};
use crate::chronicle::await_event;
use crate::support::{Message, Node, PATIENCE, eventually};
use crate::transactions::Producer;

#[test]
fn a_migration_copies_what_is_committed_with_its_partitions_gaps_and_large_records() {
    let (mut central, link) = far_side(
        "topics.orders = { partitions = 3, retention = '30d' }
        topics.users = { compact = true, segment_bytes = 1024, dirty_ratio_min = 0.0 }",
    );
    let mut source = central.connect();
    for round in 0..6 {
        let padded = Message::new(format!("{round:600}")).with_key("often");
        source.produce("users", 0, &[padded, Message::new("once").with_key([round])]);
    }
    source.produce("users", 0, &[Message::tombstone().with_key([0])]);
    // Compaction waits for a checkpoint, which a clean stop brings forward.
    central.stop();
    central.restart();
    let (mut source, mut edge) = (central.connect(), Node::start());
    source.produce("orders", 2, &[Message::new("plain").with_key("k").with_header("h", "v")]);
    source.produce("large", 0, &[Message::new("#".repeat(1 << 20))]);
    let mut producer = Producer::start(&central.kafka(), "till");
    producer.send("orders", 0, &["aborted"]);
    producer.abort();
    producer.send("orders", 0, &["committed"]);
    producer.commit();
    producer.send("orders", 0, &["open"]);
    eventually(PATIENCE, "gaps in the source", || (source.records("users").len() < 13).then_some(()));

    let mirror = format!("[mirrors.old]\nbootstrap = '{}'\npull = ['orders', 'users', 'large']", link.address());
    edge.apply(&format!("topics.large.max_batch_bytes = 1024\n{mirror}")).success();
    await_status(&edge, "old", json!({"/link": "down", "/topics/0/lag": null}));
    link.mend();
    await_status(
        &edge,
        "old",
        json!({"/state": "running", "/topics/0/lag": 0, "/topics/1/lag": 0, "/topics/2/lag": 0}),
    );
    let mut kafka = edge.connect();
    for topic in ["orders", "large"] {
        assert_eq!(originals(&kafka.await_records(topic, 1)), source.records(topic));
    }
    let (users, kept) = (originals(&kafka.records("users")), source.records("users"));
    assert!(
        users.len() < 13 && users.is_sorted_by(|a, b| a.offset < b.offset) && kept.iter().all(|it| users.contains(it))
    );
    assert_eq!(edge.status_of("topics", "users")["cleanup"], "compact");
    let orders = edge.status_of("topics", "orders");
    assert_eq!((&orders["partitions"], &orders["retention"]), (&json!(3), &json!("30days")));

    // What was pulled after the backup is lost with the node, and so is pulled again.
    let backup = back_up(&edge, "nightly");
    producer.commit();
    kafka.await_records("orders", 3);
    restore(&mut edge, &backup);
    central.apply("topics.orders.partitions = 4").success();
    source.produce("orders", 3, &messages(&["in a new partition"]));
    let copies = edge.connect().await_records("orders", 4);
    assert_eq!(values(&copies), ["committed", "open", "plain", "in a new partition"]);
    assert!(copies.iter().all(|copy| copy.partition == original(copy).partition));
}

#[test]
fn what_befalls_a_source_is_told_and_the_pull_carries_on() {
    let (mut central, link) = far_side("");
    link.mend();
    let mut edge = Node::start();
    edge.apply(&format!(
        "[mirrors.up]\nbootstrap = '{}'\npull = ['t']\nformat = 'text'\nfilter = \"value != 'no'\"",
        link.address()
    ))
    .success();
    await_status(&edge, "up", json!({"/link": "up", "/state": "failed", "/error": "the far side has no topic \"t\""}));
    await_event(&edge, json!({"type": "mirror_failed", "mirror": "up", "topic": "t"}));

    let mut source = central.connect();
    source.produce("t", 0, &messages(&["no", "no"]));
    await_status(&edge, "up", json!({"/state": "running", "/topics/0/dropped": 2}));
    edge.kill();
    source.produce("t", 0, &messages(&["lost", "lost", "lost", "a"]));
    assert_eq!(delete_records(&central, "t", 5), 0);
    edge.restart();
    await_event(&edge, json!({"type": "mirror_records_lost", "topic": "t", "partition": 0, "offsets": 3}));
    let mut kafka = edge.connect();
    kafka.await_records("t", 1);

    // The new topic is the longer, so no offset is out of range.
    link.cut();
    central.run(&["delete", "topic", "t"]).success();
    let anew = ["b", "c", "d", "e", "f", "g", "h"];
    central.connect().produce("t", 0, &messages(&anew));
    link.mend();
    await_event(&edge, json!({"type": "mirror_source_reset", "topic": "t", "partition": 0}));
    let copies = kafka.await_records("t", 8);
    assert_eq!(values(&copies), [&["a"], &anew[..]].concat());
    assert_ne!(copies[0].header("fatwood.origin"), copies[6].header("fatwood.origin"), "both are at offset 5");

    // So is the source that is cut back.
    let backup = back_up(&central, "nightly");
    central.connect().produce("t", 0, &messages(&["undone"]));
    kafka.await_records("t", 9);
    link.cut();
    restore(&mut central, &backup);
    central.connect().produce("t", 0, &messages(&["i", "j"]));
    link.mend();
    assert_eq!(values(&kafka.await_records("t", 11))[8..], ["undone", "i", "j"]);
    await_status(&edge, "up", json!({"/topics/0/lag": 0, "/topics/0/dropped": 2, "/topics/0/lost": 3}));
}

#[test]
fn a_topic_that_travels_both_ways_has_each_record_once_on_each_side() {
    let (central, link) = far_side("topics.t.partitions = 1\ntopics.echoes.partitions = 1");
    link.mend();
    let edge = Node::start();
    let echo = "pipelines.echo = { input = 't', output = 'echoes', format = 'text', filter = 'true' }";
    edge.apply(&format!(
        "{echo}\n[mirrors.up]\nbootstrap = '{}'\npush = ['t', 'echoes']\npull = ['t']",
        link.address()
    ))
    .success();
    // Meeting the source restarts the mirror, which on a busy machine could repeat a push that is under way.
    await_status(&edge, "up", json!({"/state": "running", "/topics/2/lag": 0}));
    central.connect().produce("t", 0, &messages(&["from afar"]));
    edge.connect().produce("t", 0, &messages(&["from here"]));
    await_status(&edge, "up", json!({"/topics/0/dropped": 1, "/topics/2/dropped": 1}));
    for node in [&central, &edge] {
        let mut held = Vec::from_iter(node.connect().records("t").iter().map(|it| it.text().to_owned()));
        held.sort();
        assert_eq!(held, ["from afar", "from here"]);
    }
    // A result has its input's origin, and still goes back.
    assert_eq!(without_repeats(&central.connect().await_records("echoes", 2)).len(), 2);

    edge.apply(&format!("[mirrors.itself]\nbootstrap = '{}'\npush = ['t']", edge.kafka())).success();
    let refusal = await_status(&edge, "itself", json!({"/state": "failed"}));
    assert!(refusal["error"].as_str().unwrap().contains("onto itself"), "{refusal}");
}
