//! A Quix Streams application with state, a repartition and exactly-once processing.

use std::fs;
use std::process::Command;

use serde::Deserialize;
use serde_json::json;

use super::driver::Client;
use crate::support::python::Dialogue;
use crate::support::{Message, Node, Stored, project_file};

const WORDS: [&str; 8] = ["ash", "beech", "cedar", "elm", "fir", "larch", "oak", "pine"];
const ROWS: usize = 400;
/// More than two of its transactions hold, so there is committed state to recover.
const ROWS_BEFORE_KILL: &str = "130";

#[derive(Debug, Deserialize, PartialEq)]
struct Row {
    number: usize,
    word: String,
    count: usize,
}

#[test]
fn counts_are_exact_after_two_kills_and_the_loss_of_local_state() {
    let node = Node::with_manifest("topics.words.partitions = 2\ntopics.counts.partitions = 2");
    let (mut connection, word) = (node.connect(), |number: usize| WORDS[number % WORDS.len()]);
    for partition in 0..2 {
        let message = |number| Message::new(json!({ "number": number, "word": word(number) }).to_string());
        connection.produce("words", partition, &Vec::from_iter((partition as usize..ROWS).step_by(2).map(message)));
    }

    // Each instance is killed with a row in the log whose transaction is open.
    let watcher = Client("kcat").join_with(&node, "counts", "watchers", &[("ISOLATION_LEVEL", "read_uncommitted")]);
    for _ in 0..2 {
        let application = start(&node, &[ROWS_BEFORE_KILL]);
        let last = application.receive();
        while row(&watcher.take(1)[0]) != last {}
    }
    watcher.finish();
    fs::remove_dir_all(node.folder().join("state")).unwrap();
    let _application = start(&node, &[]);

    let committed = Client("confluent_kafka").consume(&node, "counts", "readers", ROWS);
    let mut rows = Vec::from_iter(committed.iter().map(row));
    rows.sort_by_key(|row| row.number);
    let exact = |number| Row { number, word: word(number).to_owned(), count: number / WORDS.len() + 1 };
    assert_eq!(rows, Vec::from_iter((0..ROWS).map(exact)));
}

fn row(record: &Stored) -> Row {
    serde_json::from_str(record.text()).unwrap()
}

/// It gets SIGKILL when it is dropped.
fn start(node: &Node, args: &[&str]) -> Dialogue<Row> {
    let python = project_file("target/quix-venv/bin/python");
    assert!(python.exists(), "{} is missing: run tests/run once to install Quix Streams", python.display());
    let mut command = Command::new(python);
    command.arg(project_file("tests/clients/quix/count_words.py")).arg(node.kafka()).arg(node.folder().join("state"));
    Dialogue::start(command.args(args))
}
