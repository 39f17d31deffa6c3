//! Compacted topics, and deleting records.

mod alone;
mod replicas;

use serde::de::DeserializeOwned;

use crate::support::python::script;
use crate::support::{Finished, Message, Node, PATIENCE, eventually};

/// As soon as it can be, and with no wait for tombstones.
const TABLE: &str =
    "topics.table = { compact = true, segment_age = '1s', dirty_ratio_min = 0, tombstone_retention = '0s' }\n";

/// A record's offset, key and value.
type Row = (i64, String, Option<String>);

fn row(offset: i64, key: &str, value: Option<&str>) -> Row {
    (offset, key.to_owned(), value.map(str::to_owned))
}

#[track_caller]
fn put(node: &Node, topic: &str, key: &str, value: Option<&str>) -> Row {
    let message = value.map_or_else(Message::tombstone, Message::new).with_key(key);
    row(node.connect().produce(topic, 0, &[message]), key, value)
}

#[track_caller]
fn rows(node: &Node, topic: &str) -> Vec<Row> {
    let records = node.connect().records(topic);
    Vec::from_iter(records.iter().map(|it| row(it.offset, it.key(), it.message.value.as_ref().map(|_| it.text()))))
}

#[track_caller]
fn await_rows(node: &Node, topic: &str, expected: &[Row]) {
    eventually(PATIENCE, &format!("{topic} to hold {expected:?}"), || (rows(node, topic) == expected).then_some(()));
}

#[track_caller]
fn client<T: DeserializeOwned>(node: &Node, topic: &str, command: &[&str], input: &str) -> T {
    Finished::run(script("compaction.py").args([&node.kafka(), topic]).args(command), input.as_bytes()).json()
}
