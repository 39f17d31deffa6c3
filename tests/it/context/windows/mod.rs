//! `window`. Most of these are an hour long and lie in the past, so that only records close them.

mod failures;
mod outcomes;

use std::ops::Range;

use serde_json::{Value, json};

use crate::support::{Connection, Message, Node, PATIENCE, Stored, eventually};

const HOURLY: &str = "window = { size = '1h', grace = '1h' }";
/// On the hour.
const DAWN_MS: i64 = 1_699_999_200_000;
const LISTING: &str = r#"value = "[window.start, records | map(attribute='value') | list]""#;

fn at(minute: i64) -> i64 {
    DAWN_MS + minute * 60_000
}

/// Each is a minute, a key and a value.
fn send(kafka: &mut Connection, records: &[(i64, &str, &str)]) {
    let timed = records.iter().map(|&(minute, key, value)| (at(minute), Message::new(value).with_key(key)));
    kafka.produce_at("in", 0, &Vec::from_iter(timed));
}

/// Moves record time on with tombstones, which leave no window open.
fn tick(kafka: &mut Connection, minute: i64) {
    kafka.produce_at("in", 0, &[(at(minute), Message::tombstone()), (at(minute), Message::tombstone())]);
}

/// The results of [`LISTING`], each as its key, the minute of its start, and its values.
fn listed(results: &[Stored]) -> Vec<String> {
    let spell = |result: &Stored| {
        let (key, json) = (result.message.key.as_ref().map_or("-", |_| result.key()), result.json());
        format!("{key} {} {}", (json[0].as_i64().unwrap() - DAWN_MS) / 60_000, json[1])
    };
    let mut listed = Vec::from_iter(results.iter().map(spell));
    listed.sort();
    listed
}

/// Each as its offset in the input, and its kind.
fn kinds(letters: &[Stored]) -> Vec<(i64, &str)> {
    let offset = |letter: &Stored| letter.header("__connect.errors.offset").parse().unwrap();
    let mut kinds = Vec::from_iter(letters.iter().map(|letter| (offset(letter), letter.header("fatwood.error.kind"))));
    kinds.sort();
    kinds
}

/// Records whose values are their numbers, with so many keys in turn.
fn numbered(numbers: Range<i64>, keys: i64, time_ms: impl Fn(i64) -> i64) -> Vec<(i64, Message)> {
    numbers.map(|n| (time_ms(n), Message::new(n.to_string()).with_key((n % keys).to_string()))).collect()
}

fn await_open(node: &Node, windows: usize, records: usize) {
    let is_so = |status: Value| [&status["open"], &status["records"]] == [&json!(windows), &json!(records)];
    eventually(PATIENCE, &format!("{windows} open windows"), || {
        is_so(node.status_of("pipelines", "p")["windows"].take()).then_some(())
    });
}
