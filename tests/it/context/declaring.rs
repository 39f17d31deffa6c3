//! Tables and indexes through the commands: checking, applying, the status, a backup, and deleting.

use serde_json::{Value, json};

use crate::backup::{back_up, restore};
use crate::commands::refusal;
use crate::support::models::tiny;
use crate::support::node::basic;
use crate::support::{Message, Node, PATIENCE, eventually};

const HELP: &str = r#"
[tables.users]
topic = "profiles"

[indexes.docs]
topic = "documents"
model = "embedder"
text = "{{ value.body }}"

[pipelines.help]
input = "questions"
output = "answers"
model = "writer"
prompt = "{{ value.question }}"
lookup.user = { table = "users", key = "key" }
retrieve = { index = "docs", query = "{{ value.question }}", rerank = "ranker" }
memory = { turns = 2, ttl = "1h" }
cache = { ttl = "1h", similar = { model = 'embedder' } }
"#;

fn manifest() -> String {
    let models = [
        ("writer", "qwen2"),
        ("embedder", "distilbert-embedder"),
        ("ranker", "bert-ranker"),
        ("sorter", "bert-classifier"),
    ];
    models.map(|(name, folder)| tiny(name, folder)).concat() + HELP
}

/// Waits for the text of the status to have a row that starts with each of these.
fn await_rows(node: &Node, starts: &[&str]) {
    eventually(PATIENCE, &format!("the status to have {starts:?}"), || {
        let status = node.run(&["status"]).success();
        let rows = Vec::from_iter(status.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
        starts.iter().all(|start| rows.iter().any(|row| row.starts_with(start))).then_some(())
    });
}

#[test]
fn they_are_checked_applied_shown_restored_and_deleted() {
    let (mut node, manifest) = (Node::start(), manifest());
    let path = node.write("help.toml", &manifest);
    let path = path.to_str().unwrap();
    for command in [&["check", path][..], &["apply", "--dry-run", path]] {
        let printed = node.run(command).success();
        let expected = ["+ table users", "+ index docs", "+ pipeline docs.index-1 (embeds the documents of docs)"];
        assert!(expected.iter().all(|line| printed.contains(line)), "{printed}");
    }
    let wrong_models = [
        ("model = \"embedder\"", "model = \"sorter\"", "indexes.docs.model: an index needs a model that embeds"),
        ("rerank = \"ranker\"", "rerank = \"sorter\"", "retrieve.rerank: \"sorter\" is not a cross-encoder"),
        ("model = 'embedder'", "model = 'writer'", "cache.similar.model: comparing questions needs a model that"),
        ("model = \"writer\"", "model = \"sorter\"", "pipelines.help.memory: "),
    ];
    for (right, wrong, expected) in wrong_models {
        let message = refusal(node.apply(&manifest.replace(right, wrong)), 2);
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(node.status()["tables"], json!([]));

    node.apply(&manifest).success();
    let mut kafka = node.connect();
    kafka.produce("profiles", 0, &["ann", "bob", "ann"].map(|key| Message::new("{}").with_key(key)));
    kafka.produce("documents", 0, &[Message::new(r#"{"body": "the tin hat"}"#).with_key("hat")]);
    let rows = [
        "users running profiles 2 0 ",
        "docs 1 (serving) running documents embedder 1 1 0 ",
        "help user in users 3 from docs, reranked by ranker keys: 0, turns: 0",
    ];
    await_rows(&node, &rows);

    let backup = back_up(&node, "backup");
    restore(&mut node, &backup);
    await_rows(&node, &rows);
    assert_eq!(node.apply(&manifest).success(), "No changes.\n");

    for (kind, name, user) in [("topic", "profiles", "table \"users\""), ("index", "docs", "pipeline \"help\"")] {
        let message = refusal(node.run(&["delete", kind, name]), 1);
        assert!(message.contains(&format!("is used by {user}")), "{message}");
    }
    let message = refusal(node.run(&["pipeline", "redrive", "docs.index-1"]), 1);
    assert!(message.contains("produce the document again"), "{message}");
    for (kind, name) in [("pipeline", "help"), ("table", "users"), ("index", "docs"), ("topic", "documents")] {
        assert!(node.run(&["delete", kind, name]).success().contains(&format!("- {kind} {name}\n")));
    }
    let status = node.status();
    assert_eq!([&status["tables"], &status["indexes"], &status["pipelines"]], [&json!([]); 3]);
}

#[test]
fn a_user_sees_a_table_or_an_index_as_it_sees_the_topic() {
    let node = Node::options().admin("sesame").manifest(&manifest()).start();
    node.run_with_input(&["user", "add", "ann"], b"open").success();
    let status = || -> Value {
        let request = node.agent().get(format!("{}/api/status", node.url()));
        let mut response = request.header("authorization", basic("ann", "open")).call().unwrap();
        serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap()
    };
    let grant = |right: &str, topic: &str| node.run(&["acl", "grant", "ann", right, "--topic", topic]).success();
    for topic in ["questions", "answers", "help.dlq"] {
        grant("read", topic);
    }
    let seen = status();
    assert_eq!(seen["pipelines"][0]["name"], "help");
    assert!(["users", "profiles", "docs", "documents"].iter().all(|name| !seen.to_string().contains(name)), "{seen}");

    grant("read", "profiles");
    grant("write", "documents");
    let seen = status();
    assert_eq!((&seen["tables"][0]["name"], &seen["tables"][0]["copies"]), (&json!("users"), &json!([])));
    assert_eq!((&seen["indexes"][0]["name"], &seen["indexes"][0]["text"]), (&json!("docs"), &Value::Null));
    assert_eq!(seen["pipelines"][0]["lookup"]["user"]["table"], "users");
}
