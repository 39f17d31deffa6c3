//! `fatwood pipeline pause` and `resume`.

use std::ops::Range;

use serde_json::json;

use super::sources;
use crate::commands::refusal;
use crate::support::models::tiny;
use crate::support::{Cluster, Message, Node, PATIENCE, eventually};

const PARTITIONS: u32 = 3;

/// A second pipeline on the same input shows when the paused one would have answered.
fn manifest(keys: &str) -> String {
    let shared = "input = 'in', model = 'judge', format = 'text'";
    format!(
        "{}topics.in.partitions = {PARTITIONS}
        pipelines.paused = {{ {shared}, output = 'out', {keys} }}
        pipelines.witness = {{ {shared}, output = 'seen' }}",
        tiny("judge", "bert-classifier")
    )
}

fn produce(node: &Node, numbers: Range<usize>) {
    let (mut kafka, texts) = (node.connect(), Vec::from_iter(numbers.map(|number| Message::new(format!("{number}")))));
    (0..PARTITIONS).for_each(|partition| _ = kafka.produce("in", partition, &texts));
}

#[test]
fn a_pause_under_load_holds_through_an_edit_and_a_restart_and_nothing_is_skipped_or_repeated() {
    let mut cluster = Cluster::start_with(3, || Node::options().flags(&["--threads", "1"]));
    cluster[1].apply(&manifest("")).success();
    cluster.settle();
    produce(&cluster[1], 0..600);
    assert_eq!(cluster[2].run(&["pipeline", "pause", "paused"]).success(), "Pipeline paused is paused.\n");
    let answered = cluster[3].connect().count("out");

    produce(&cluster[1], 600..610);
    assert_eq!(cluster[1].apply(&manifest("")).success(), "No changes.\n");
    cluster[1].apply(&manifest("include = []")).success();
    cluster[3].restart();
    cluster.settle();
    cluster[3].connect().await_records("seen", 3 * 610);
    assert_eq!(cluster[3].connect().count("out"), answered);
    eventually(PATIENCE, "the status to show the pause", || {
        let row = cluster[3].status_of("pipelines", "paused");
        (row["state"] == "paused" && row["lag"].as_i64()? >= 30 && row["runners"] == json!([])).then_some(())
    });
    assert_eq!(cluster[3].run(&["pipeline", "pause", "paused"]).success(), "Pipeline paused was paused already.\n");

    assert_eq!(cluster[3].run(&["pipeline", "resume", "paused"]).success(), "Pipeline paused has resumed.\n");
    cluster[1].connect().await_records("out", 3 * 610);
    cluster[1].drained("paused");
    let mut offsets = sources(&cluster[1].connect().records("out"));
    offsets.sort();
    assert_eq!(offsets, Vec::from_iter((0..610).flat_map(|offset| [offset; 3])));

    assert_eq!(cluster[1].run(&["pipeline", "resume", "paused"]).success(), "Pipeline paused was not paused.\n");
    let refused = refusal(cluster[1].run(&["pipeline", "pause", "witnes"]), 1);
    assert!(refused.contains(r#"no pipeline "witnes"; did you mean "witness"?"#), "{refused}");
}
