//! Tables, as the HTTP route shows them. `lookups` has them in pipelines, with real models.

mod lasting;
mod rows;

use serde_json::{Value, json};

use crate::api::{Answer, call_by};
use crate::support::{Message, Node, PATIENCE, eventually};

/// `path` follows `/api/tables/`. Asks again for as long as an election or a rebuild is in the way.
#[track_caller]
fn ask(node: &Node, path: &str) -> Answer {
    let route = format!("GET /api/tables/{path}");
    eventually(PATIENCE, &route, || {
        Some(call_by(&node.agent(), &node.url(), &route, &[], "")).filter(|it| it.status != 503)
    })
}

/// Null if there is no such row.
#[track_caller]
fn value(node: &Node, table: &str, key: &str) -> Value {
    let answer = ask(node, &format!("{table}/rows/{key}"));
    if answer.status != 200 {
        answer.refuses(404, "not_found", "no row");
    }
    answer.json()["value"].take()
}

#[track_caller]
fn values<const N: usize>(node: &Node, table: &str, keys: [&str; N]) -> Value {
    json!(keys.map(|key| value(node, table, key))[..])
}

fn row(key: &str, value: impl AsRef<[u8]>) -> Message {
    Message::new(value).with_key(key)
}

fn tombstone(key: &str) -> Message {
    Message::tombstone().with_key(key)
}

/// Waits until one of a table's gauges has this value. Its topic has its name.
#[track_caller]
fn await_gauge(node: &Node, table: &str, gauge: &str, value: u64) {
    let line = format!("fatwood_table_{gauge}{{table=\"{table}\",topic=\"{table}\"}} {value}\n");
    eventually(PATIENCE, &line, || node.get("/metrics").1.contains(&line).then_some(()));
}
