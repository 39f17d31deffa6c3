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

#[test]
fn swapping_the_model_under_load_answers_each_record_once_with_one_version() {
    let in_precision = |name| format!("{}\nmodels.embedder.precision = '{name}'", manifest("output = 'out'"));
    let node = Node::with_manifest(&in_precision("f32"));
    let mut kafka = node.connect();
    kafka.produce("in", 0, &texts(0..600));
    kafka.await_records("out", 1);
    std::fs::create_dir(node.folder().join("corrupt")).unwrap();
    node.write("corrupt/config.json", "{");
    assert_eq!(node.apply("models.embedder.source = './corrupt'").code, Some(1));
    node.apply(&in_precision("bf16")).success();
    kafka.produce("in", 0, &texts(600..610));

    node.drained("p");
    let results = kafka.records("out");
    let mut answered = sources(&results);
    answered.sort();
    assert_eq!(answered, (0..610).collect::<Vec<_>>());
    let mut versions: Vec<_> = results.iter().map(|result| result.json()["version"].to_string()).collect();
    // Requests that were under way finish on the old version, among the first of the new.
    versions.sort();
    versions.dedup();
    assert!(matches!(&versions[..], [new, old] if old.contains("-f32") && new.contains("-bf16")), "{versions:?}");
}

#[test]
fn more_partitions_than_may_read_at_once_are_all_answered() {
    let node = Node::with_manifest(&format!("topics.in.partitions = 12\n{}", manifest("output = 'out'")));
    let mut kafka = node.connect();
    // More than one turn's worth, in a single batch.
    let records = [vec![Message::tombstone(); 1500], texts(0..2)].concat();
    for partition in 0..12 {
        kafka.produce("in", partition, &records);
    }
    assert_eq!(node.drained("p")["dropped"], 12 * 1500);
    assert_eq!(kafka.count("out"), 12 * 2);
}
