//! TLS, and users and their rights on the HTTP port and in the commands.

mod admission;
mod commands;
mod rights;
mod tls;

use crate::api::{Answer, call_by};
use crate::support::node::basic;
use crate::support::{Finished, Node, PATIENCE, eventually};

const PASSWORD: &str = "open sesame";

fn add_user(node: &Node, name: &str) {
    node.run_with_input(&["user", "add", name], PASSWORD.as_bytes()).success();
}

/// Runs a command line, whose words have single blanks between them, as the admin.
#[track_caller]
fn order(node: &Node, line: &str) -> String {
    node.run(&Vec::from_iter(line.split(' '))).success()
}

/// The same with only the credentials in `variables`.
#[track_caller]
fn run_with(node: &Node, variables: &[(&str, &str)], line: &str, stdin: &str) -> Finished {
    Finished::run(node.command().envs(variables.iter().copied()).args(line.split(' ')), stdin.as_bytes())
}

#[track_caller]
fn run_as(node: &Node, user: &str, line: &str, stdin: &str) -> Finished {
    run_with(node, &[("FATWOOD_USER", user), ("FATWOOD_PASSWORD", PASSWORD)], line, stdin)
}

#[track_caller]
fn assert_fails(finished: Finished, code: i32, advice: &str) {
    assert!(finished.code == Some(code) && finished.stderr.contains(advice), "{finished:?}");
}

/// Asks again for as long as an election is in the way, or the node is slow to check a password.
#[track_caller]
fn ask(node: &Node, authorization: Option<&str>, route: &str, body: &str) -> Answer {
    let headers = Vec::from_iter(authorization.map(|value| ("authorization", value)));
    let is_final = |answer: &Answer| answer.status != 503 && !answer.body.contains("too many passwords");
    eventually(PATIENCE, route, || Some(call_by(&node.agent(), &node.url(), route, &headers, body)).filter(is_final))
}

#[track_caller]
fn ask_as(node: &Node, user: &str, route: &str, body: &str) -> Answer {
    ask(node, Some(&basic(user, PASSWORD)), route, body)
}
