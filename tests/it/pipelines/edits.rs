//! Pipelines that are changed, deleted and made again while records flow.

use std::ops::Range;

use super::{EMBEDDER, sources};
use crate::support::Node;
use crate::support::records::Message;

fn manifest(keys: &str) -> String {
    format!("{EMBEDDER}pipelines.p = {{ input = 'in', model = 'embedder', format = 'text', {keys} }}")
}

/// Of mixed lengths and without keys, so that they finish out of order.
fn texts(numbers: Range<usize>) -> Vec<Message> {
    numbers.map(|number| Message::new(format!("{number} {}", "word ".repeat(number % 30)))).collect()
}

#[test]
fn moving_the_output_under_load_answers_each_record_once() {
    let node = Node::with_manifest(&manifest("output = 'out-0'"));
    let mut kafka = node.connect();
    for round in 0..4 {
        kafka.produce("in", 0, &texts(300 * round..300 * (round + 1)));
        kafka.await_records(&format!("out-{round}"), 1);
        node.apply(&manifest(&format!("output = 'out-{}'", round + 1))).success();
    }
    node.drained("p");
    let mut answered: Vec<i64> = (0..5).flat_map(|round| sources(&kafka.records(&format!("out-{round}")))).collect();
    answered.sort();
    assert_eq!(answered, (0..1200).collect::<Vec<_>>());
    assert_eq!(node.run(&["delete", "topic", "out-0"]).success(), "- topic out-0\n");
}

#[test]
fn a_pipeline_made_again_starts_clean_and_latest_skips_only_what_came_before_it() {
    let mut node = Node::start();
    node.connect().produce("in", 0, &texts(0..2));
    node.apply(&manifest("output = 'out', start = 'latest'")).success();
    node.connect().produce("in", 0, &texts(2..3));
    node.restart();
    let mut kafka = node.connect();
    node.drained("p");
    assert_eq!(sources(&kafka.records("out")), [2]);

    node.run(&["delete", "pipeline", "p"]).success();
    assert!(!node.get("/metrics").1.contains("pipeline=\"p\""));
    node.apply(&manifest("output = 'out'")).success();
    node.drained("p");
    let results = kafka.records("out");
    let mut answered = sources(&results);
    answered.sort();
    assert_eq!(answered, [0, 1, 2, 2]);
    assert!(results[1..].iter().all(|result| result.header("fatwood.id") != results[0].header("fatwood.id")));
}

#[test]
fn a_partition_added_to_the_input_is_answered_in_the_same_partition_of_the_output() {
    let node = Node::with_manifest(&manifest("output = 'out'"));
    node.apply("topics.in.partitions = 3").success();
    let mut kafka = node.connect();
    kafka.produce("in", 2, &texts(0..1));
    assert_eq!(kafka.await_records("out", 1)[0].partition, 2);
}
