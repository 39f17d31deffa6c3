//! A pipeline whose input is written in transactions.

use super::*;
use crate::support::models::tiny;
use crate::support::{Message, PATIENCE, eventually};

const PIPELINE: &str = "topics.t.partitions = 2
    pipelines.judge = { input = 't', output = 'out', model = 'judge', format = 'text' }";

/// The keys of all results, once there are `count`.
fn answered(node: &Node, count: usize) -> Vec<String> {
    let mut keys = Vec::from_iter(node.connect().await_records("out", count).iter().map(|it| it.key().to_owned()));
    keys.sort();
    keys
}

#[test]
fn a_pipeline_skips_what_is_aborted_waits_for_what_is_open_and_ends_with_no_lag() {
    let mut node = Node::with_manifest(&(tiny("judge", "bert-classifier") + PIPELINE));
    let brokers = Brokers::at(&node.kafka());
    let [mut quick, mut slow] = ["quick", "slow"].map(|id| Producer::start(&node.kafka(), id));
    quick.send("t", 0, &["a=text"]);
    quick.commit();
    quick.send("t", 0, &["lost=text", "lost=text"]);
    quick.abort();
    slow.send("t", 0, &["b=text"]);
    quick.send("t", 0, &["c=text"]);
    quick.commit();
    // The other partition shows when the first would have been answered.
    node.connect().produce("t", 1, &[Message::new("text").with_key("witness")]);
    assert_eq!(answered(&node, 2), ["a", "witness"]);

    node.kill();
    node.restart();
    slow.commit();
    assert_eq!(answered(&node, 4), ["a", "b", "c", "witness"]);

    // The input ends with a marker, and then with a whole transaction that needs no answer.
    for is_last in [false, true] {
        brokers.read_settled("t", 0);
        let (_, end) = brokers.ends("t", 0);
        let has_passed = || (brokers.position("fatwood.judge", "t", true) == Ok(end)).then_some(());
        eventually(PATIENCE, "the pipeline to pass the last marker", has_passed);
        assert_eq!(node.drained("judge")["dropped"], 0);
        if !is_last {
            slow.send("t", 0, &["lost=text"]);
            slow.abort();
        }
    }
    assert_eq!(answered(&node, 4), ["a", "b", "c", "witness"]);
    assert_eq!(node.connect().count("judge.dlq"), 0);
}
