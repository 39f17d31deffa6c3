//! What pages use: sending records, following them, tokens, and allowed origins.

mod chromium;
mod following;
mod origins;
mod pace;
mod sending;
mod stream;

use serde_json::Value;

use crate::api::{Answer, call_by, text};
use crate::support::node::basic;
use crate::support::{Node, PATIENCE, eventually};

const PASSWORD: &str = "open sesame";

/// Asks again for as long as an election is in the way, or the node is slow to check a password.
#[track_caller]
fn ask(node: &Node, route: &str, headers: &[(&str, &str)], body: &str) -> Answer {
    let is_final = |answer: &Answer| answer.status != 503 && !answer.body.contains("too many passwords");
    eventually(PATIENCE, route, || Some(call_by(&node.agent(), &node.url(), route, headers, body)).filter(is_final))
}

/// A node with no users ignores the password.
#[track_caller]
fn post_as(node: &Node, user: &str, path: &str, body: Value) -> Answer {
    ask(node, &format!("POST /api/{path}"), &[("authorization", &basic(user, PASSWORD))], &body.to_string())
}

#[track_caller]
fn post(node: &Node, path: &str, body: Value) -> Value {
    let answer = post_as(node, "admin", path, body);
    assert_eq!(answer.status, 200, "{answer:?}");
    answer.json()
}

#[track_caller]
fn token(node: &Node, user: &str, topic: &str, order: Value) -> String {
    text(&post_as(node, user, &format!("topics/{topic}/tokens"), order).json()["token"]).to_owned()
}

/// Runs a command line, whose words have single blanks between them, as the admin.
#[track_caller]
fn order(node: &Node, line: &str) {
    node.run_with_input(&Vec::from_iter(line.split(' ')), PASSWORD.as_bytes()).success();
}
