//! Variants, promotions and rollbacks, of the pipeline `p` from `in` to `out`.

mod judging;
mod steering;

use std::ops::Range;

use serde_json::Value;

use super::feedback::call;
use crate::api::{list, text};
use crate::support::{Message, Node};

fn pipeline(keys: &str) -> String {
    format!("[pipelines.p]\ninput = 'in'\noutput = 'out'\nformat = 'text'\n{keys}\n")
}

/// Each with its number as its key.
fn questions(numbers: Range<usize>) -> Vec<Message> {
    numbers.map(|number| Message::new(format!("question {number}")).with_key(number.to_string())).collect()
}

fn report(node: &Node, part: &str) -> Value {
    call(node, &format!("GET /api/pipelines/p/{part}"), "").json()
}

/// Oldest first, as `model:standing`.
fn lineage(node: &Node) -> String {
    let show = |version: &Value| format!("{}:{}", text(&version["model"]), text(&version["standing"]));
    Vec::from_iter(list(&report(node, "versions")["versions"]).iter().map(show)).join(" ")
}
