//! Feedback finds its result, by topic and over HTTP. The model is a mock that answers in capitals.

mod joining;
mod posting;

use serde_json::{Value, json};

use crate::api::{Answer, call_by, text};
use crate::remote::mock::Mock;
use crate::support::{Message, Node, PATIENCE, eventually};

/// The model `m`, and the pipeline `p` from `in` to `out`, with its feedback in `fb`.
pub fn manifest(mock: &Mock, keys: &str) -> String {
    let pipeline = format!("pipelines.p = {{ input = 'in', output = 'out', model = 'm', feedback = 'fb', {keys} }}");
    format!("models.m.endpoint = '{}'\n{pipeline}\n", mock.url())
}

/// Waits for the result with this text in `topic`, and gives its id.
#[track_caller]
pub fn id_of(node: &Node, topic: &str, answer: &str) -> String {
    eventually(PATIENCE, &format!("{answer:?} in {topic:?}"), || {
        let records = node.connect().records(topic);
        let mut results = records.iter().filter_map(|record| serde_json::from_str::<Value>(record.text()).ok());
        results.find(|result| result["text"] == answer).map(|result| text(&result["id"]).to_owned())
    })
}

/// Asks again for as long as an election is in the way.
#[track_caller]
pub fn call(node: &Node, route: &str, body: &str) -> Answer {
    eventually(PATIENCE, route, || {
        Some(call_by(&node.agent(), &node.url(), route, &[], body)).filter(|answer| answer.status != 503)
    })
}

#[track_caller]
pub fn post(node: &Node, feedback: Value) {
    let answer = call(node, "POST /v1/feedback", &feedback.to_string());
    assert_eq!(answer.json(), json!({"accepted": feedback.as_array().map_or(1, Vec::len)}));
}

/// How much of a pipeline's feedback is joined, unknown, malformed and waiting.
#[track_caller]
fn counts(node: &Node, pipeline: &str) -> [u64; 4] {
    let counts = call(node, &format!("GET /api/pipelines/{pipeline}/feedback"), "").json();
    ["joined", "unknown", "malformed", "waiting"].map(|name| counts[name].as_u64().unwrap())
}

#[track_caller]
pub fn await_counts(node: &Node, pipeline: &str, expected: [u64; 4]) {
    let mut last = None;
    eventually(PATIENCE, &format!("the counts {expected:?}"), || {
        let now = counts(node, pipeline);
        if last.replace(now) != Some(now) {
            eprintln!("the counts of {pipeline} are {now:?}");
        }
        (now == expected).then_some(())
    });
}

fn send(node: &Node, topic: &str, partition: u32, values: &[&str]) -> i64 {
    node.connect().produce(topic, partition, &Vec::from_iter(values.iter().map(Message::new)))
}

fn judged(node: &Node) -> Vec<Value> {
    node.connect().records("p.judged").iter().map(|record| record.json()).collect()
}

/// The id of another record of the same pipeline.
fn beside(id: &str, partition: u32, offset: i64) -> String {
    format!("{}-{partition}-{offset}", id.split('-').next().unwrap())
}
