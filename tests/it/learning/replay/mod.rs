//! `fatwood replay`, and shadows.

mod comparing;
mod exact;
mod lasting;

use std::collections::BTreeSet;

use serde_json::Value;

use crate::remote::mock::Mock;
use crate::support::{Finished, Node, Stored};

/// Runs `fatwood replay` with these words, and then `more`, which may have spaces.
#[track_caller]
fn run(node: &Node, words: &str, more: &[&str]) -> Finished {
    node.run(&Vec::from_iter(["replay"].into_iter().chain(words.split(' ')).chain(more.iter().copied())))
}

#[track_caller]
fn replay(node: &Node, words: &str) -> Value {
    run(node, words, &["--json"]).json()
}

/// It shouts back what it is asked, and holds on to a text that begins with `hold`.
fn shouter(name: &str, mock: &Mock) -> String {
    format!("models.{name} = {{ endpoint = '{}', concurrency = 64 }}\n", mock.url())
}

/// Checks that each of the `originals` has been asked again exactly once.
#[track_caller]
fn assert_each_once(originals: &[Stored], replayed: &[Stored]) {
    let ids = BTreeSet::from_iter(replayed.iter().map(|it| it.json()["original"]["id"].to_string()));
    assert_eq!(ids, originals.iter().map(|it| it.json()["id"].to_string()).collect());
    assert_eq!(replayed.len(), originals.len());
}
