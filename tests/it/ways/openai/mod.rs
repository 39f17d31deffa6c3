//! OpenAI's routes, as its own clients see them, and its batch files.

mod batch;
mod leaving;

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::support::models::{CHAT, folder, tiny};
use crate::support::python::script;
use crate::support::{Authority, Cluster, Finished, Node, project_file};

const SCENARIOS: [&str; 9] =
    ["models", "chat", "kept", "structured", "tools", "completions", "embeddings", "errors", "users"];
const CHAT_PIPELINE: &str = "pipelines.chat = { input = 'questions', output = 'answers', model = 'tiny' }\n";
const EMBED_PIPELINE: &str = "pipelines.embed = { input = 'texts', output = 'vectors', model = 'embedder' }\n";

/// The tiny Qwen, with a context that no test can fill, and the manifest's line that names it `tiny`.
fn roomy_model() -> (TempDir, String) {
    let copy = tempfile::tempdir().unwrap();
    for file in fs::read_dir(project_file("tests/references/tiny/qwen3")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    let config = copy.path().join("config.json");
    let roomy = fs::read_to_string(&config).unwrap().replace("embeddings\": 128", "embeddings\": 1000000");
    fs::write(config, roomy).unwrap();
    let line = format!("models.tiny.source = {:?}\n", copy.path());
    (copy, line)
}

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
fn drive(mut driver: Command, node: &Node, key: &str, scenarios: &[&str]) -> String {
    let authority = node.folder().join("ca.pem");
    if authority.exists() {
        driver.env("SSL_CERT_FILE", &authority).env("NODE_EXTRA_CA_CERTS", &authority);
    }
    Finished::run(driver.env("no_proxy", "*").args([&node.url(), key]).args(scenarios), b"").success()
}

#[test]
fn both_official_clients_work_with_a_key_over_tls() {
    let (_model, roomy) = roomy_model();
    let manifest = [
        &roomy,
        &tiny("twin", "qwen3"),
        &tiny("embedder", "distilbert-embedder"),
        &tiny("classifier", "bert-classifier"),
        &CHAT_PIPELINE.replace(" }", ", feedback = 'chat.feedback' }"),
        EMBED_PIPELINE,
        "pipelines.faq = { input = 'faq', output = 'replies', model = 'twin', prompt = 'Q: {{ value.question }}' }\n",
        "pipelines.twin = { input = 'in', output = 'out', model = 'twin', reject = 'result.usage.prompt_tokens > 0' }",
    ];
    let node = Node::options().admin("open sesame").tls(&Authority::new("shop")).manifest(&manifest.concat()).start();
    let key = node.run(&["user", "key", "add", "admin"]).success();
    for driver in [python(), javascript()] {
        assert_eq!(Vec::from_iter(drive(driver, &node, key.trim(), &SCENARIOS).lines()), SCENARIOS);
    }
    assert!(!node.log().contains("spokes"));
}

#[test]
fn every_node_of_three_answers_from_the_log() {
    let cluster = Cluster::start(3);
    let models = tiny("tiny", "qwen3") + &tiny("embedder", "distilbert-embedder");
    cluster.any().apply(&[&models, CHAT_PIPELINE, EMBED_PIPELINE].concat()).success();
    cluster.settle();
    let printed = Vec::from_iter(cluster.running().map(|node| drive(python(), node, "ignored", &["any_node"])));
    let results = cluster.any().run(&["consume", "answers", "--exit"]).success();
    for id in printed.iter().map(|printed| printed.lines().next().unwrap()) {
        assert_eq!(results.matches(&format!("{id:?}")).count(), 1, "{id} in {results}");
    }
}

#[test]
fn a_real_model_streams_its_answer() {
    let node = Node::with_manifest(&format!("models.tiny.source = {:?}\n{CHAT_PIPELINE}", folder(CHAT)));
    assert_eq!(drive(python(), &node, "ignored", &["real"]), "real\n");
}
