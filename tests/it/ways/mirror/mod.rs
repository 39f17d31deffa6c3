//! Mirrors between two Fatwood clusters.

mod access;
mod faults;
mod link;
mod pull;
mod push;

use std::collections::BTreeMap;

use serde_json::Value;

use self::link::Link;
use crate::support::{Finished, Message, Node, PATIENCE, Stored, eventually, fatwood, project_file};
use crate::transactions::{Brokers, deleting_records};

/// A node that tells its clients to come through the link, which is cut at first.
fn far_side(manifest: &str) -> (Node, Link) {
    let link = Link::new();
    let node = Node::options().manifest(manifest).flags(&["--advertise-kafka", &link.address()]).start();
    link.lead_to(node.kafka());
    (node, link)
}

/// Waits until the mirror's status has all of `expected`, which is by JSON pointers.
#[track_caller]
fn await_status(node: &Node, mirror: &str, expected: Value) -> Value {
    let mut last = Value::Null;
    eventually(PATIENCE, &format!("mirror {mirror} to have {expected}"), || {
        let status = node.status_of("mirrors", mirror);
        if status != last {
            eprintln!("{status}");
            last = status.clone();
        }
        expected
            .as_object()
            .unwrap()
            .iter()
            .all(|(pointer, value)| status.pointer(pointer) == Some(value))
            .then_some(status)
    })
}

/// Gives the error code.
fn delete_records(node: &Node, topic: &str, before: i64) -> i16 {
    let code = |response: &kafka_protocol::messages::DeleteRecordsResponse| response.topics[0].partitions[0].error_code;
    code(&Brokers::at(&node.kafka()).ask(1, &deleting_records(topic, before), code))
}

/// The record that this is a copy of, as its origin names it.
#[track_caller]
fn original(copy: &Stored) -> Stored {
    let origin = Vec::from_iter(copy.header("fatwood.origin").split('/'));
    let mut message = copy.message.clone();
    assert_eq!((origin.len(), message.headers.pop().unwrap().key), (5, "fatwood.origin".into()));
    Stored { partition: origin[2].parse().unwrap(), offset: origin[3].parse().unwrap(), message }
}

fn originals(copies: &[Stored]) -> Vec<Stored> {
    copies.iter().map(original).collect()
}

/// As a reader drops repeats: it keeps a copy only if its offset is higher than any before from that partition. So a
/// record that comes out of order is missed.
fn without_repeats(copies: &[Stored]) -> Vec<Stored> {
    let mut highest = BTreeMap::new();
    let is_new = |copy: &&Stored| {
        let Stored { partition, offset, .. } = original(copy);
        let highest = highest.entry((copy.partition, partition)).or_insert(-1);
        std::mem::replace(highest, offset.max(*highest)) < offset
    };
    copies.iter().filter(is_new).cloned().collect()
}

fn values(records: &[Stored]) -> Vec<&str> {
    records.iter().map(Stored::text).collect()
}

fn messages(values: &[&str]) -> Vec<Message> {
    values.iter().map(Message::new).collect()
}

#[test]
fn the_example_is_valid_and_a_wrong_filter_is_not() {
    let example = project_file("packaging/examples/edge/manifest.toml");
    assert!(Finished::run(fatwood().arg("check").arg(&example), b"").success().contains("+ mirror central"));

    let folder = tempfile::tempdir().unwrap();
    let wrong = std::fs::read_to_string(example).unwrap().replace("value.label", "valeu.label");
    std::fs::write(folder.path().join("wrong.toml"), wrong).unwrap();
    let refused = Finished::run(fatwood().current_dir(&folder).args(["check", "wrong.toml"]), b"");
    assert!(refused.code == Some(2) && refused.stderr.contains("mirrors.central.filter: "), "{refused:?}");
}
