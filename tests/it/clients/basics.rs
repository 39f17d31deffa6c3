//! Producing, groups, topics and pipelines.

use std::collections::BTreeMap;
use std::ops::Range;

use fatwood_storage::batch::Compression;
use serde_json::{Value, json};

use super::driver::{Client, HEADERS, message};
use super::ends;
use crate::support::{Message, Node, PATIENCE, Stored, eventually, models};

const ORDERS: &str = "[topics.orders]\npartitions = 4";

pub fn every_codec_is_stored_as_sent_and_read_back(client: Client) {
    let node = Node::with_manifest(ORDERS);
    let mut connection = node.connect();
    let codecs = [
        ("none", Compression::None),
        ("gzip", Compression::Gzip),
        ("snappy", Compression::Snappy),
        ("lz4", Compression::Lz4),
        ("zstd", Compression::Zstd),
    ];
    let mut sent = Vec::new();
    for (name, codec) in codecs.into_iter().filter(|(name, _)| client.has_codec(name)) {
        let (records, ends) = (orders(sent.len()..sent.len() + 100), connection.bounds("orders"));
        client.produce(&node, "orders", name, &records);
        sent.extend(records);

        let mut batches = connection.batches("orders");
        batches.retain(|(partition, batch)| batch.base_offset() >= ends[*partition as usize].end);
        assert_eq!(batches.iter().map(|(_, batch)| batch.record_count()).sum::<u32>(), 100);
        for (_, batch) in batches {
            assert_eq!(batch.compression(), codec);
            assert!(batch.producer().is_some(), "the client gave up on idempotence");
        }
    }

    let stored = connection.records("orders");
    let messages = sent.iter().map(|(key, value)| message(key, value, HEADERS));
    assert_eq!(by_key(stored.iter().map(|record| record.message.clone())), by_key(messages));
    assert_eq!(client.consume(&node, "orders", "readers", sent.len()), stored);
}

pub fn a_group_resumes_from_its_committed_offsets_after_a_crash(client: Client) {
    let mut node = Node::with_manifest(ORDERS);
    client.produce(&node, "orders", "none", &orders(0..40));
    let earlier = client.consume(&node, "orders", "billing", 40);
    let committed = ends(&node, "orders");

    node.kill();
    node.restart();

    assert_eq!(client.offsets(&node, "orders", "billing"), committed);
    client.produce(&node, "orders", "none", &orders(40..70));
    let mut later = node.connect().records("orders");
    later.retain(|record| !earlier.contains(record));
    assert_eq!(client.consume(&node, "orders", "billing", 30), later);
    assert_eq!(client.offsets(&node, "orders", "billing"), ends(&node, "orders"));
}

pub fn two_members_share_the_partitions_and_one_takes_over(client: Client) {
    let node = Node::with_manifest(ORDERS);
    let mut connection = node.connect();
    let mut one_on_each_partition = |value: &str| -> Vec<Stored> {
        let message = Message::new(value).with_key("key");
        let produce = |partition| connection.produce("orders", partition, std::slice::from_ref(&message));
        let stored = |(partition, offset)| Stored { partition, offset, message: message.clone() };
        (0..).zip((0..4).map(produce)).map(stored).collect()
    };

    let staying = client.join(&node, "orders", "packers");
    assert_eq!(staying.await_partitions(4), [0, 1, 2, 3]);
    let leaving = client.join(&node, "orders", "packers");
    let shares = [staying.await_partitions(2), leaving.await_partitions(2)];
    assert!(shares[0].iter().all(|partition| !shares[1].contains(partition)), "{shares:?} overlap");

    let shared = one_on_each_partition("while there are two");
    for (member, share) in [&staying, &leaving].into_iter().zip(shares) {
        let owned: Vec<Stored> = share.iter().map(|&partition| shared[partition as usize].clone()).collect();
        assert_eq!(member.take(2), owned);
    }

    leaving.leave();
    assert_eq!(staying.await_partitions(4), [0, 1, 2, 3]);
    let inherited = one_on_each_partition("after one has left");
    assert_eq!(staying.take(4), inherited);
    staying.leave();
}

pub fn producing_to_an_unknown_topic_creates_it(client: Client) {
    let node = Node::start();
    assert_eq!(client.topics(&node).get("fresh"), None);

    client.produce(&node, "fresh", "none", &orders(0..3));

    assert_eq!(client.topics(&node)["fresh"], 1);
    assert_eq!(ends(&node, "fresh"), [3]);
}

pub fn a_topic_is_created_changed_and_deleted(client: Client) {
    let node = Node::start();
    client.run(&node, &["create", "orders", "3"]).success();
    let again = client.run(&node, &["create", "orders", "3"]);
    assert!(again.code != Some(0) && again.stderr.contains("already exists"), "{again:?}");

    let configure = |configs: &Value| client.run_with_input(&node, &["configure", "orders"], configs);
    let configs = json!({ "cleanup.policy": "compact", "min.insync.replicas": "2", "retention.ms": "604800000" });
    configure(&configs).success();
    let refused = configure(&json!({ "message.timestamp.type": "LogAppendTime" }));
    assert!(refused.code != Some(0), "{refused:?}");
    assert_eq!(client.run(&node, &["configs", "orders"]).json::<Value>(), configs);

    client.run(&node, &["grow", "orders", "5"]).success();
    assert_eq!(client.topics(&node)["orders"], 5);
    node.connect().produce("orders", 0, &[message("key", "value", HEADERS)]);

    client.run(&node, &["delete", "orders"]).success();
    client.run(&node, &["create", "orders", "2"]).success();
    assert_eq!(ends(&node, "orders"), [0, 0]);
}

pub fn a_pipeline_answers_and_shows_its_progress_as_a_group(client: Client) {
    let node = Node::with_manifest(&format!(
        r#"
        topics.reviews.partitions = 2
        models.sentiment.source = "{}"
        pipelines.mood = {{ input = "reviews", output = "labels", model = "sentiment", format = "text" }}
        "#,
        models::SENTIMENT
    ));
    let verdicts = [("A wonderful bicycle, I love it.", "POSITIVE"), ("A dreadful bicycle, I hate it.", "NEGATIVE")];
    let reviews: Vec<_> = (0..12).map(|index| (index.to_string(), verdicts[index % 2].0.to_owned())).collect();
    client.produce(&node, "reviews", "lz4", &reviews);

    let answers = client.consume(&node, "labels", "readers", reviews.len());

    let label = |answer: &Stored| (answer.key().parse().unwrap(), answer.json()["label"].clone());
    let labels: BTreeMap<usize, Value> = answers.iter().map(label).collect();
    assert_eq!(labels, (0..12).map(|index| (index, json!(verdicts[index % 2].1))).collect());
    for answer in &answers {
        let expected = message("", "", HEADERS).with_header("fatwood.id", answer.json()["id"].as_str().unwrap());
        assert_eq!(answer.message.headers, expected.headers);
    }
    let ends = ends(&node, "reviews");
    eventually(PATIENCE, "the pipeline's group to reach the end of its input", || {
        (client.offsets(&node, "reviews", "fatwood.mood") == ends).then_some(())
    });
}

/// Keys and values. Each value is repetitive, because clients do not compress a batch that would not shrink.
fn orders(numbers: Range<usize>) -> Vec<(String, String)> {
    numbers.map(|number| (format!("customer-{}", number % 20), format!("{number}: {}", "輪 🚲 ".repeat(40)))).collect()
}

/// A stable sort, so two lists come out equal only if each key's messages were in the same order.
fn by_key(messages: impl Iterator<Item = Message>) -> Vec<Message> {
    let mut messages: Vec<Message> = messages.collect();
    messages.sort_by(|a, b| a.key.cmp(&b.key));
    messages
}
