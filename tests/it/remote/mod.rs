//! Models on an OpenAI-compatible server, and what pipelines do when it misbehaves.

mod answers;
mod llama;
pub mod mock;
mod outages;

use serde_json::Value;

use self::mock::Mock;
use crate::support::node::NodeOptions;
use crate::support::{Node, PATIENCE, eventually};

const KEY: &str = "sk-never-to-be-shown";

fn options() -> NodeOptions {
    Node::options().env("SHOP_KEY", KEY)
}

fn model(name: &str, mock: &Mock, keys: &str) -> String {
    format!("models.{name} = {{ endpoint = '{}', api_key_env = 'SHOP_KEY', {keys} }}\n", mock.url())
}

/// From the topic of its name to `NAME.out`.
fn pipeline(name: &str, model: &str, keys: &str) -> String {
    format!("pipelines.{name} = {{ input = '{name}', output = '{name}.out', model = '{model}', {keys} }}\n")
}

#[track_caller]
fn await_state(node: &Node, pipeline: &str, state: &str) -> Value {
    eventually(PATIENCE, &format!("{pipeline:?} to be {state}"), || {
        Some(node.status_of("pipelines", pipeline)).filter(|status| status["state"] == state)
    })
}

#[track_caller]
fn metric(node: &Node, series: &str) -> u64 {
    let page = node.get("/metrics").1;
    let value = page.lines().find_map(|line| line.strip_prefix("fatwood_")?.strip_prefix(series));
    value.unwrap_or_else(|| panic!("no {series} in {page}")).trim().parse().unwrap()
}
