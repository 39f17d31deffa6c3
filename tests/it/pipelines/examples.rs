//! The examples of `packaging/examples/`, run as their READMEs say.

use std::fs;

use serde_json::Value;

use super::streaming::{rebuilt, streams};
use crate::support::{Node, Stored, project_file};

/// Runs the commands of the example's README, but those that never end.
fn run(node: &Node, example: &str) {
    let folder = project_file(&format!("packaging/examples/{example}"));
    let readme = fs::read_to_string(folder.join("README.md")).unwrap();
    let commands =
        readme.lines().filter(|line| ["fatwood apply", "fatwood produce"].iter().any(|it| line.starts_with(it)));
    for command in commands {
        let path = |word| Some(folder.join(word)).filter(|it| it.is_file()).map(|it| it.display().to_string());
        let words = command.split(' ').skip(1).map(|word| path(word).unwrap_or_else(|| word.to_owned()));
        node.run(&Vec::from_iter(Vec::from_iter(words).iter().map(String::as_str))).success();
    }
}

fn sorted(records: &[Stored], pointer: &str) -> Vec<Value> {
    let mut values = Vec::from_iter(records.iter().map(|record| record.json().pointer(pointer).unwrap().clone()));
    values.sort_by_key(Value::to_string);
    values
}

#[test]
fn every_example_runs() {
    let (node, examples) = (Node::start(), ["ticket-triage", "sentiment-alerts", "streaming-chat"]);
    // The others need more than one node and its commands, and are tested with their features.
    let others = ["edge", "document-questions", "recommendations"];
    assert_eq!(fs::read_dir(project_file("packaging/examples")).unwrap().count(), examples.len() + others.len());
    examples.into_iter().for_each(|example| run(&node, example));
    let dropped =
        ["triage", "draft", "file", "rate", "alert", "chat"].map(|name| node.drained(name)["dropped"].clone());
    assert_eq!(dropped, [1, 0, 0, 0, 2, 0]);

    let mut kafka = node.real_client();
    let drafts = kafka.records("tickets.drafts");
    assert_eq!(sorted(&drafts, "/input/input/id"), [101, 104]);
    assert!(drafts.iter().all(|draft| draft.json()["json"]["reply"].as_str().unwrap().len() >= 10));
    assert_eq!(sorted(&kafka.records("tickets.queue"), "/id"), [102]);
    assert!(kafka.records("triage.dlq")[0].header("fatwood.error.message").contains("value.body"));

    assert_eq!(sorted(&kafka.records("alerts"), "/product"), ["stove", "tent"]);

    let (answers, streams) = (kafka.records("chat.answers"), streams(&kafka.records("chat.tokens")));
    let texts = Vec::from_iter(answers.iter().map(|answer| rebuilt(&streams, answer)));
    assert!(texts.len() == 2 && texts.iter().any(|text| text.contains("Paris")), "{texts:?}");
}
