//! The examples of `packaging/examples/` that build prompts from more than a record, run as their READMEs say.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Finished, Node, Stored, project_file};

/// Runs the commands of the example's README. In place of those that a person would watch, it waits for the lag to end.
fn run(node: &Node, example: &str) {
    let folder = project_file(&format!("packaging/examples/{example}"));
    for line in fs::read_to_string(folder.join("README.md")).unwrap().replace("127.0.0.1:9092", &node.kafka()).lines() {
        let mut command = match Vec::from_iter(line.split(' '))[..] {
            ["fatwood", "status" | "consume", ..] => {
                let status = node.status();
                let names = status["pipelines"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
                names.for_each(|pipeline| _ = node.drained(pipeline));
                continue;
            }
            ["fatwood", ..] => node.command(),
            ["kcat", ..] => Command::new("kcat"),
            _ => continue,
        };
        Finished::run(command.args(line.split(' ').skip(1)).current_dir(&folder), b"").success();
    }
}

#[test]
fn questions_follow_the_documents_and_recommendations_the_clicks() {
    let node = Node::start();
    ["document-questions", "recommendations"].into_iter().for_each(|example| run(&node, example));
    let mut kafka = node.connect();

    let mut answers = Vec::from_iter(kafka.records("handbook.answers").iter().map(Stored::json));
    answers.sort_by_key(|answer| answer["source"]["offset"].as_u64());
    let sources = Vec::from_iter(answers.iter().map(|answer| &answer["context"]["passages"][0]["key"]));
    assert!(
        sources.len() == 4 && sources[..3] == ["returns", "hire", "returns"] && sources[3] != "hire",
        "{sources:?}"
    );
    for (answer, fact) in [(&answers[0], "14"), (&answers[2], "30")] {
        assert!(answer["text"].as_str().unwrap().contains(fact), "{answer}");
    }

    // The clicks may straddle two windows.
    let mut clicks = BTreeMap::<String, Vec<Value>>::new();
    for record in kafka.records("recommendations") {
        let Value::Object(result) = record.json() else { panic!("{record:?}") };
        let sport = json!({"ada": "camping", "ben": "cycling"})[record.key()].clone();
        assert!(result["json"]["product"].is_string() && result["context"]["shopper"]["sport"] == sport, "{result:?}");
        let products = result["context"]["records"].as_array().unwrap().iter().map(|it| it["value"]["product"].clone());
        clicks.entry(record.key().to_owned()).or_default().extend(products);
    }
    let ada = ["tent", "camping stove", "sleeping mat"];
    assert_eq!(json!(clicks), json!({"ada": ada, "ben": ["inner tube", "tyre levers"], "cleo": ["running shoes"]}));
}
