//! `fatwood produce --openai-batch`

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{CHAT_PIPELINE, EMBED_PIPELINE};
use crate::commands::refusal;
use crate::support::Node;
use crate::support::models::tiny;

fn line(id: &str, url: &str, body: Value) -> String {
    json!({"custom_id": id, "method": "POST", "url": url, "body": body}).to_string()
}

fn chat(id: &str) -> String {
    let body = json!({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": id}], "max_tokens": 3});
    line(id, "/v1/chat/completions", body)
}

#[test]
fn a_pipeline_answers_each_line_under_its_custom_id_and_bad_lines_are_named() {
    let models = tiny("tiny", "qwen3") + &tiny("embedder", "distilbert-embedder");
    let node = Node::with_manifest(&[&models, CHAT_PIPELINE, EMBED_PIPELINE].concat());
    let mut kafka = node.connect();
    let produce = |topic: &str, lines: &[String]| {
        node.write("batch.jsonl", format!("\u{feff}{}", lines.join("\r\n")));
        node.run(&["produce", topic, "batch.jsonl", "--openai-batch"])
    };

    let bad = [
        chat("a"),
        chat("a"),
        String::new(),
        chat("b").replace("/chat/completions", "/responses"),
        chat("c").replace("max_tokens", "max_tokns"),
        chat("d").replace(r#""d","#, "4,"),
        chat("e")[..30].to_owned(),
    ];
    let said = produce("questions", &bad);
    let problems =
        ["2: it has the custom_id of line 1", "4: url", "5: the field \"max_tokns\"", "6: custom_id", "7: its"];
    assert!(said.code == Some(1) && problems.iter().all(|it| said.stderr.contains(&format!("line {it}"))), "{said:?}");
    assert_eq!(kafka.count("questions"), 0);

    produce("questions", &[chat("첫째"), line("raw", "/completions", json!({"prompt": "Once", "max_tokens": 3}))])
        .success();
    let answers = kafka.await_records("answers", 2);
    let asked = BTreeMap::from_iter(answers.iter().map(|it| (it.key(), it.json()["request"].clone())));
    assert_eq!([&asked["첫째"]["messages"][0]["content"], &asked["raw"]["prompt"]], ["첫째", "Once"]);

    let list = json!({"input": ["the tin hat", "a cat"], "encoding_format": "base64"});
    produce("texts", &[line("both", "/v1/embeddings", list)]).success();
    let vectors = kafka.await_records("vectors", 2);
    let embedded = Value::from_iter(vectors.iter().map(|it| json!([it.key(), it.json()["input"]["input"]])));
    assert_eq!(embedded, json!([["both", "the tin hat"], ["both", "a cat"]]));

    // Standard input that is a file is checked first too, and a pipe is sent up to its first bad line.
    let (command, input) = (["produce", "piped", "--openai-batch"], format!("{}\n[]\n{}\n", chat("a"), chat("b")));
    assert!(node.run_with_input(&command, input.as_bytes()).stderr.contains("nothing was produced"));
    let mut piped = node.command().args(command).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    piped.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let said = String::from_utf8(piped.wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("line 2: it is no JSON object") && said.contains("produced 1 record before"), "{said}");
    assert!(refusal(node.run(&["produce", "piped", "absent.jsonl", "--openai-batch"]), 1).contains("cannot read"));

    node.run_with_input(&["produce", "plain"], chat("a").as_bytes()).success();
    assert_eq!(kafka.records("plain")[0].text(), chat("a"));
}
