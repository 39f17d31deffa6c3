//! A replay outlives its command, a manifest and a node.

use serde_json::{Value, json};

use super::{assert_each_once, replay, run, shouter};
use crate::remote::mock::Mock;
use crate::support::{Cluster, Message, Node, PATIENCE, Stored, eventually};

/// Every other record is held, so the replay stops halfway.
const HALTING: [&str; 4] = ["--detach", "--json", "--prompt", "{{ 'hold ' * (value % 2) }}again {{ value }}"];

fn manifest(mock: &Mock) -> String {
    shouter("loud", mock)
        + "pipelines.p = { input = 'in', output = 'out', model = 'loud', prompt = 'first {{ value }}' }"
}

fn numbers(count: u32) -> Vec<Message> {
    (0..count).map(|number| Message::new(number.to_string())).collect()
}

/// The types of the events about replays, once there are `count`.
fn told(node: &Node, count: usize) -> Vec<Value> {
    eventually(PATIENCE, "the replay's events", || {
        let events = node.run(&["consume", "fatwood.events", "--exit"]).stdout;
        let events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let types = Vec::from_iter(events.filter(|it| it["replay"] == 1).map(|it| it["type"].clone()));
        (types.len() >= count).then_some(types)
    })
}

#[test]
fn it_has_progress_lasts_through_an_apply_and_keeps_its_answers_when_cancelled() {
    let mock = Mock::start();
    let node = Node::with_manifest(&manifest(&mock));
    let mut kafka = node.connect();
    kafka.produce("in", 0, &Vec::from_iter(numbers(4).into_iter().map(|it| it.with_key("in order"))));
    kafka.await_records("out", 4);
    run(&node, "p", &HALTING).success();
    let status = eventually(PATIENCE, "progress", || Some(replay(&node, "p --report 1")).filter(|it| it["done"] == 1));
    assert_eq!(json!([status["state"], status["total"], status["report"]["compared"]]), json!(["running", 4, 1]));
    assert_eq!(node.apply(&manifest(&mock)).success().trim(), "No changes.");
    assert!(node.run(&["delete", "topic", "p.replay-1"]).stderr.contains("--cancel 1"));

    assert_eq!(run(&node, "p --cancel 1", &[]).success(), "Replay 1 of p is cancelled.\n");
    eventually(PATIENCE, "the held request to be dropped", || (mock.books().hangups > 0).then_some(()));
    let followed = run(&node, "p --follow 1", &[]);
    assert!(followed.code == Some(1) && followed.stdout.contains("0 of 1 (0.0%) agree"), "{followed:?}");
    assert_eq!(told(&node, 2), ["replay_started", "replay_cancelled"]);
}

#[test]
fn another_node_carries_on_and_ends_where_the_output_ended_at_the_start() {
    let (mock, mut cluster) = (Mock::start(), Cluster::start(3));
    cluster.any().apply(&manifest(&mock)).success();
    cluster.settle();
    // These go through whichever node leads, and try again after an election.
    let produce = |node: &Node, lines: &str| _ = node.run_with_input(&["produce", "in"], lines.as_bytes()).success();
    let read = |node: &Node, topic: &str, count: usize| {
        eventually(PATIENCE, &format!("{count} records in {topic}"), || {
            let consumed = node.run(&["consume", topic, "--exit"]);
            let stored = |line| Stored { partition: 0, offset: 0, message: Message::new(line) };
            let records = Vec::from_iter(consumed.stdout.lines().map(stored));
            (consumed.code == Some(0) && records.len() >= count).then_some(records)
        })
    };
    produce(cluster.any(), &String::from_iter((0..20).map(|number| format!("{number}\n"))));
    let originals = read(cluster.any(), "out", 20);
    run(cluster.any(), "p", &HALTING).success();
    read(cluster.any(), "p.replay-1", 10);
    produce(cluster.any(), "100\n");
    read(cluster.any(), "out", 21);

    cluster.settle();
    let runner = eventually(PATIENCE, "a runner", || {
        cluster.any().status_of("pipelines", "p.replay-1")["runners"][0]["node"].as_u64()
    });
    cluster[runner].kill();
    mock.books().releases = true;
    let followed = eventually(PATIENCE, "the report", || {
        Some(run(cluster.any(), "p --follow 1 --json", &[])).filter(|it| it.code == Some(0))
    });
    assert_eq!(followed.json::<Value>()["report"]["compared"], 20);
    assert_each_once(&originals, &read(cluster.any(), "p.replay-1", 20));
    assert_eq!(told(cluster.any(), 2), ["replay_started", "replay_finished"]);
}
