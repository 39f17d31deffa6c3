//! OpenAI's routes, as its own clients see them, and its batch files.

mod batch;
mod leaving;

use std::process::Command;

use serde_json::{Value, json};

use crate::api::call_by;
use crate::remote::mock::Mock;
use crate::support::models::{CHAT, folder, roomy, tiny};
use crate::support::python::script;
use crate::support::{Authority, Cluster, Finished, Node, PATIENCE, eventually, project_file};

const SCENARIOS: [&str; 10] =
    ["models", "chat", "kept", "structured", "cut", "tools", "completions", "embeddings", "errors", "users"];
const CHAT_PIPELINE: &str = "pipelines.chat = { input = 'questions', output = 'answers', model = 'tiny' }\n";
const EMBED_PIPELINE: &str = "pipelines.embed = { input = 'texts', output = 'vectors', model = 'embedder' }\n";

fn python() -> Command {
    script("with_openai/driver.py")
}

#[track_caller]
fn javascript() -> Command {
    let folder = project_file("tests/clients/with_openai");
    assert!(folder.join("node_modules").exists(), "OpenAI's Node package is missing: run tests/run once to install it");
    let mut command = Command::new("node");
    command.arg(folder.join("driver.js"));
    command
}

/// Gives what the driver printed.
#[track_caller]
fn drive(mut driver: Command, nodes: &[&Node], key: &str, scenarios: &[&str]) -> String {
    let authority = nodes[0].folder().join("ca.pem");
    if authority.exists() {
        driver.env("SSL_CERT_FILE", &authority).env("NODE_EXTRA_CA_CERTS", &authority);
    }
    let urls = Vec::from_iter(nodes.iter().map(|node| node.url())).join(",");
    Finished::run(driver.env("no_proxy", "*").args([&urls, key]).args(scenarios), b"").success()
}

#[test]
fn both_official_clients_work_with_a_key_over_tls() {
    let ((_model, roomy), mock) = (roomy("tiny", "qwen3", 1_000_000), Mock::start());
    let manifest = [
        &roomy,
        &format!("models.far.endpoint = '{}'\n", mock.url()),
        &tiny("twin", "qwen3"),
        &tiny("embedder", "distilbert-embedder"),
        &tiny("classifier", "bert-classifier"),
        &CHAT_PIPELINE.replace(" }", ", feedback = 'chat.feedback' }"),
        EMBED_PIPELINE,
        "pipelines.sloppy = { input = 'orders', output = 'receipts', model = 'far' }\n",
        "pipelines.faq = { input = 'faq', output = 'replies', model = 'twin', prompt = 'Q: {{ value.question }}' }\n",
        "pipelines.twin = { input = 'in', output = 'out', model = 'twin', reject = 'result.usage.prompt_tokens > 0' }",
    ];
    let node = Node::options().admin("open sesame").tls(&Authority::new("shop")).manifest(&manifest.concat()).start();
    let key = node.run(&["user", "key", "add", "admin"]).success();
    for (driver, own) in [(python(), &["frameworks"][..]), (javascript(), &[])] {
        let scenarios = [own, &SCENARIOS].concat();
        assert_eq!(Vec::from_iter(drive(driver, &[&node], key.trim(), &scenarios).lines()), scenarios);
    }
    assert!(!node.log().contains("spokes"));
}

/// The cluster has the model `tiny` in the pipeline `chat`, and the pipeline `embed`.
pub fn assert_every_node_answers_from_the_log(cluster: &Cluster) {
    let printed = drive(python(), &Vec::from_iter(cluster.running()), "ignored", &["every_node"]);
    let ids = Vec::from_iter(printed.lines().take_while(|&line| line != "every_node"));
    assert_eq!(ids.len(), cluster.running().count());
    let consume = || Some(cluster.any().run(&["consume", "answers", "--exit"])).filter(|it| it.code == Some(0));
    let results = eventually(PATIENCE, "the results to be read", consume).success();
    for id in ids {
        assert_eq!(results.matches(&format!("{id:?}")).count(), 1, "{id} in {results}");
    }
}

#[test]
fn a_real_model_streams_its_answer() {
    let node = Node::with_manifest(&format!("models.tiny.source = {:?}\n{CHAT_PIPELINE}", folder(CHAT)));
    let messages = json!([{"role": "user", "content": "What is the capital of France?"}]);
    let body = json!({"model": "chat", "messages": messages, "max_tokens": 12, "temperature": 0, "stream": true});
    let answer = call_by(&node.agent(), &node.url(), "POST /v1/chat/completions", &[], &body.to_string());
    let chunks = answer.body.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok());
    let text = |chunk: Value| chunk["choices"][0]["delta"]["content"].as_str().map(str::to_owned);
    assert!(String::from_iter(chunks.filter_map(text)).contains("is Paris"), "{answer:?}");
}
