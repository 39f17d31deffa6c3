//! Adapters as models: declared beside their base, swapped, refused, saved, and carried to other nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};

use crate::support::models::{tiny, write_tiny_adapter};
use crate::support::{Cluster, Message, Node, PATIENCE, eventually};

fn adapter(name: &str, base: &str, folder: &str) -> String {
    format!("models.{name} = {{ base = '{base}', adapter = '{folder}' }}\n")
}

fn pipeline(name: &str, model: &str) -> String {
    let keys = "max_tokens = 12, temperature = 0.0";
    format!("pipelines.{name} = {{ input = 'in', output = '{name}', model = '{model}', {keys} }}\n")
}

/// All alike, and long enough for the prefix cache.
fn prompts(count: usize) -> Vec<Message> {
    vec![Message::new(json!({"prompt": "the bike has a flat tire ".repeat(3)}).to_string()); count]
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// The texts that each version has given.
fn texts(node: &Node, topics: &[&str]) -> BTreeMap<String, BTreeSet<String>> {
    let (mut kafka, mut texts) = (node.connect(), BTreeMap::<_, BTreeSet<_>>::new());
    for result in topics.iter().flat_map(|topic| kafka.records(topic)).map(|result| result.json()) {
        texts.entry(text(&result["version"])).or_default().insert(text(&result["text"]));
    }
    texts
}

#[track_caller]
fn assert_refuses(node: &Node, manifest: &str, words: &[&str]) {
    let refused = node.apply(manifest);
    assert!(refused.code != Some(0) && words.iter().all(|word| refused.stderr.contains(word)), "{refused:?}");
}

#[test]
fn an_adapter_shares_its_base_and_is_swapped_under_load() {
    let mut node = Node::start();
    let folder = node.folder().join("polite");
    let manifest = [tiny("chat", "llama"), adapter("polite", "chat", "./polite")].concat();
    let manifest = [manifest, pipeline("plain", "chat"), pipeline("adapted", "polite")].concat();
    write_tiny_adapter(&folder, 1);
    node.apply(&manifest).success();
    let mut kafka = node.connect();
    kafka.produce("in", 0, &prompts(200));
    kafka.await_records("adapted", 1);

    fs::write(folder.join("adapter_model.safetensors"), "cut short").unwrap();
    assert_refuses(&node, &manifest, &["models.polite", "adapter_model.safetensors is not valid"]);
    write_tiny_adapter(&folder, 2);
    kafka.produce("in", 0, &prompts(200));
    node.apply(&manifest).success();
    kafka.produce("in", 0, &prompts(10));
    ["plain", "adapted"].iter().for_each(|name| _ = node.drained(name));

    let [base, polite] = ["chat", "polite"].map(|name| node.status_of("models", name));
    assert_eq!(json!([polite["base"], polite["source"], polite["adapter"]]), json!(["chat", base["source"], folder]));
    assert_eq!(format!("{}{}", &text(&polite["version"])[..8], &text(&polite["version"])[17..]), base["version"]);
    assert!(base["replicas"][0]["kv_cache_tokens"] != 0 && polite["replicas"][0]["kv_cache_tokens"] == 0);
    assert!(node.get("/metrics").1.contains("fatwood_generation_tokens_total{model=\"polite\"} 0\n"));
    assert_eq!(node.log().matches("has a KV cache of").count(), 1, "the weights are loaded once");

    // What the new adapter says with an empty cache.
    node.restart();
    node.connect().produce("in", 0, &prompts(1));
    ["plain", "adapted"].iter().for_each(|name| _ = node.drained(name));
    let (said, mut kafka) = (texts(&node, &["plain", "adapted"]), node.connect());
    assert_eq!([kafka.count("adapted"), kafka.count("adapted.dlq")], [411, 0]);
    assert!(said.len() == 3 && said.values().all(|texts| texts.len() == 1), "{said:?}");
    assert_eq!(BTreeSet::from_iter(said.values()).len(), 3, "{said:?}");

    // It follows its base.
    node.apply(&format!("{}models.chat.precision = 'f32'", tiny("chat", "llama"))).success();
    assert_eq!(node.status_of("models", "polite")["version"], text(&polite["version"]).replace("bf16", "f32"));
}

#[test]
fn what_cannot_run_is_refused_and_what_runs_can_be_saved() {
    let node = Node::start();
    write_tiny_adapter(&node.folder().join("polite"), 1);
    let models = [tiny("chat", "llama"), tiny("sorter", "bert-classifier"), adapter("polite", "chat", "./polite")];
    node.apply(&models.concat()).success();
    let before = node.status_of("models", "polite");

    assert_refuses(&node, &adapter("odd", "sorter", "./polite"), &["models.odd: the adapter", "cannot run on"]);
    assert_refuses(&node, &tiny("chat", "bert-classifier"), &["models.polite: the adapter", "cannot run on"]);
    assert_refuses(&node, &adapter("odd", "chat", "./nowhere"), &["nowhere/adapter_config.json"]);
    assert_refuses(&node, "models.odd.source = './polite'", &["takes the keys base and adapter"]);
    let mixed = "pipelines.p = { input = 'a', output = 'b', variants = [{ model = 'polite' }, { model = 'sorter' }] }";
    assert_refuses(&node, mixed, &["pipelines.p: its models must have one task"]);
    let refused = node.run(&["delete", "model", "chat"]);
    assert!(refused.code == Some(1) && refused.stderr.contains("is the base of \"polite\""), "{refused:?}");
    assert_eq!(node.status_of("models", "polite"), before);

    write_tiny_adapter(&node.folder().join("dora"), 1);
    node.write("dora/adapter_config.json", r#"{"peft_type": "LORA", "r": 2, "use_dora": true}"#);
    node.write("dora.toml", [tiny("chat", "llama"), adapter("odd", "chat", "./dora")].concat());
    let refused = node.run(&["check", "dora.toml"]);
    assert!(refused.code == Some(2) && refused.stderr.contains("sets use_dora to true"), "{refused:?}");

    assert!(node.run(&["model", "save", "polite", "saved"]).success().contains("tiny/llama at revision"));
    node.apply(&adapter("again", "chat", "./saved")).success();
    assert_eq!(node.status_of("models", "again")["version"], before["version"]);
    let cases =
        [("polite", "saved", "is not empty"), ("chat", "new", "not an adapter"), ("polit", "new", "did you mean")];
    for (model, folder, words) in cases {
        let refused = node.run(&["model", "save", model, folder]);
        assert!(refused.code == Some(1) && refused.stderr.contains(words), "{refused:?}");
    }
    node.write("polite/notes.txt", "not one of its files");
    for file in ["notes.txt", "..%2Fdora.toml"] {
        assert_eq!(node.get(&format!("/api/models/polite/adapter/{file}")).0, 404);
    }
}

#[test]
fn a_node_copies_an_adapter_that_only_another_has() {
    let mut cluster = Cluster::around(Node::start());
    write_tiny_adapter(&cluster[1].folder().join("polite"), 1);
    // One path that is another folder for each node, as it would be on several boxes.
    cluster[1].apply(&[tiny("chat", "llama"), adapter("polite", "chat", "/proc/self/cwd/polite")].concat()).success();
    let loaded = format!("as version {}", text(&cluster[1].status_of("models", "polite")["version"]));
    let second = cluster.join(Node::options());
    eventually(PATIENCE, "the adapter to be loaded", || cluster[second].log().contains(&loaded).then_some(()));
    assert_eq!(fs::read_dir(cluster[second].data_folder().join("models")).unwrap().count(), 1);
}
