//! `cache`, through confluent-kafka.

mod hits;
mod keeping;

use serde_json::{Value, json};

use crate::protocol::connection::metric;
use crate::support::{Message, Node, RealClient, Stored};

const HOURLY: &str = "cache = { ttl = '1h' }";

/// From the topic of its name to `NAME.out`.
fn pipeline(name: &str, model: &str, keys: &str) -> String {
    format!("pipelines.{name} = {{ input = '{name}', output = '{name}.out', model = '{model}', {keys} }}\n")
}

fn complete(prompt: &str) -> Message {
    Message::new(json!({ "prompt": prompt, "max_tokens": 8 }).to_string())
}

/// Their results, in their own order. The pipeline must have no others to come.
#[track_caller]
pub fn ask(kafka: &mut RealClient, pipeline: &str, messages: &[Message]) -> Vec<Value> {
    let output = format!("{pipeline}.out");
    let before = kafka.count(&output);
    kafka.produce(pipeline, 0, messages);
    let mut results = Vec::from_iter(kafka.await_records(&output, before + messages.len()).iter().map(Stored::json));
    results.sort_by_key(|result| result["source"]["offset"].as_i64());
    results.split_off(before)
}

fn is_cached(result: &Value) -> bool {
    result.get("cached").inspect(|&cached| assert_eq!(cached, true)).is_some()
}

fn answer(result: &Value) -> [&Value; 7] {
    ["text", "json", "finish_reason", "scores", "embedding", "usage", "truncated"].map(|field| &result[field])
}

#[track_caller]
fn hits(node: &Node, pipeline: &str) -> u64 {
    metric(node, &format!("fatwood_pipeline_cache_hits_total{{pipeline=\"{pipeline}\"}}")).unwrap()
}
