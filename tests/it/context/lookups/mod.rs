//! What a pipeline fetches for its prompts, and what its results keep of that.

mod lasting;
mod passages;
mod rows;

use serde_json::Value;

use crate::support::{Connection, Message, Node, PATIENCE, Stored, eventually};

/// A record for each item of a list.
pub fn messages(items: Value) -> Vec<Message> {
    items.as_array().unwrap().iter().map(|item| Message::new(item.to_string())).collect()
}

/// A record for each entry of a map.
fn rows(entries: Value) -> Vec<Message> {
    entries.as_object().unwrap().iter().map(|(key, value)| Message::new(value.to_string()).with_key(key)).collect()
}

/// In the order of their inputs, which are in one partition.
fn outcomes(kafka: &mut Connection, topic: &str) -> Vec<Stored> {
    let mut records = kafka.records(topic);
    records.sort_by_key(|record| fatwood::pipeline::parse_id(record.header("fatwood.id")).unwrap().offset);
    records
}

pub fn values(kafka: &mut Connection, topic: &str) -> Value {
    outcomes(kafka, topic).iter().map(Stored::json).collect()
}

/// Each dead letter's kind and message.
pub fn complaints(kafka: &mut Connection, topic: &str) -> Vec<String> {
    let complaint =
        |it: &Stored| format!("{}: {}", it.header("fatwood.error.kind"), it.header("fatwood.error.message"));
    outcomes(kafka, topic).iter().map(complaint).collect()
}

/// One field of each of the `results`.
fn each(results: &Value, pointer: &str) -> Value {
    results.as_array().unwrap().iter().map(|result| result.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[track_caller]
pub fn await_health(node: &Node, pipeline: &str, state: &str, reason: &str) {
    eventually(PATIENCE, &format!("{pipeline:?} to be {state}: {reason}"), || {
        let status = node.status_of("pipelines", pipeline);
        let cause = status["reason"].as_str().or(status["error"].as_str()).unwrap_or_default();
        (status["state"] == state && cause.contains(reason)).then_some(())
    });
}
