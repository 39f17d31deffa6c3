//! `memory`: a key's earlier turns precede its next prompt.

mod expiry;
mod lasting;
mod order;
mod turns;

use serde_json::Value;

use crate::protocol::connection::metric;
use crate::remote::mock::Mock;
use crate::support::{Connection, Message, Node, Stored};

/// It shouts back the last message, and holds on to one that begins with `hold`.
fn shouter(mock: &Mock) -> String {
    format!("models.shouter = {{ endpoint = '{}', concurrency = 2 }}\n", mock.url())
}

/// From the topic of its name to `NAME.out`.
fn pipeline(name: &str, model: &str, keys: &str) -> String {
    format!("pipelines.{name} = {{ input = '{name}', output = '{name}.out', model = '{model}', {keys} }}\n")
}

fn from(key: &str, text: &str) -> Message {
    Message::new(text).with_key(key)
}

/// The contents of the messages that the model was given.
#[track_caller]
fn prompt(result: &Value) -> Vec<&str> {
    let messages = result["request"]["messages"].as_array().unwrap();
    messages.iter().map(|message| message["content"].as_str().unwrap()).collect()
}

/// The prompt of the one result among these whose last message is `last`, with a space between its messages.
#[track_caller]
fn prompt_of(results: &[Stored], last: &str) -> String {
    let results = Vec::from_iter(results.iter().map(Stored::json));
    let found = Vec::from_iter(results.iter().map(prompt).filter(|prompt| prompt.last() == Some(&last)));
    assert_eq!(found.len(), 1, "{last:?} among {results:?}");
    found[0].join(" ")
}

/// Its result, which must be the next record in the first partition of `NAME.out`.
#[track_caller]
fn ask(kafka: &mut Connection, name: &str, message: Message) -> Value {
    let output = format!("{name}.out");
    let (before, place) = (kafka.count(&output), kafka.bounds(&output)[0].end.0 as usize);
    kafka.produce(name, 0, &[message]);
    kafka.await_records(&output, before + 1)[place].json()
}

#[track_caller]
fn figure(node: &Node, series: &str, pipeline: &str) -> Option<u64> {
    metric(node, &format!("fatwood_memory_{series}{{pipeline=\"{pipeline}\"}}"))
}
