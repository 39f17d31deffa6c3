//! New weights under an old name, sound and broken, while records flow.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::json;

use super::sources;
use crate::support::{Message, Node, PATIENCE, eventually, project_file};

const MANIFEST: &str = "models.tiny.source = './weights'
pipelines.p = { input = 'in', output = 'out', model = 'tiny', max_tokens = 12, temperature = 0.0 }";
const TINY: &str = "tests/references/tiny/llama";

/// Fills the folder with the tiny decoder, after `edit` has had the bytes of its numbers.
pub fn write_weights(node: &Node, edit: impl FnOnce(&mut Vec<u8>)) {
    fs::create_dir_all(node.folder().join("weights")).unwrap();
    for name in ["config.json", "tokenizer.json", "tokenizer_config.json"] {
        node.write(&format!("weights/{name}"), fs::read(project_file(TINY).join(name)).unwrap());
    }
    let mut file = fs::read(project_file(TINY).join("model.safetensors")).unwrap();
    let mut numbers = file.split_off(8 + u64::from_le_bytes(file[..8].try_into().unwrap()) as usize);
    edit(&mut numbers);
    node.write("weights/model.safetensors", [file, numbers].concat());
}

/// All alike, and long enough for the prefix cache.
fn prompts(count: usize) -> Vec<Message> {
    vec![Message::new(json!({"prompt": "the bike has a flat tire ".repeat(3)}).to_string()); count]
}

#[test]
fn new_weights_take_over_under_load_and_broken_ones_change_nothing() {
    let mut node = Node::start();
    let mut kafka = node.real_client();

    // They load, and give no numbers. The backlog waits for the next version.
    write_weights(&node, |numbers| numbers.fill(0xff));
    node.apply(MANIFEST).success();
    kafka.produce("in", 0, &prompts(200));
    let failure = || node.status_of("pipelines", "p")["error"].as_str().map(str::to_owned);
    assert!(eventually(PATIENCE, "the breaker to open", failure).contains("not a finite number"));
    write_weights(&node, |_| {});
    node.apply(MANIFEST).success();
    kafka.await_records("out", 1);

    kafka.produce("in", 0, &prompts(400));
    write_weights(&node, |numbers| numbers.truncate(100));
    assert_eq!(node.apply(MANIFEST).code, Some(1));
    write_weights(&node, |numbers| numbers.fill(0xff));
    let refused = node.apply(MANIFEST);
    assert!(refused.code == Some(1) && refused.stderr.contains("did not answer a first request"), "{refused:?}");

    kafka.produce("in", 0, &prompts(400));
    write_weights(&node, |numbers| numbers.iter_mut().skip(3).step_by(12).for_each(|sign| *sign ^= 0x80));
    node.apply(MANIFEST).success();
    kafka.produce("in", 0, &prompts(10));
    node.drained("p");
    // What the new weights say with an empty cache.
    node.restart();
    kafka.produce("in", 0, &prompts(1));
    node.drained("p");

    let results = kafka.records("out");
    let mut answered = sources(&results);
    answered.sort();
    assert_eq!((answered, kafka.count("p.dlq")), (Vec::from_iter(0..1011), 0));
    let mut texts = BTreeMap::<_, BTreeSet<_>>::new();
    for result in results.iter().map(|result| result.json()) {
        texts.entry(result["version"].to_string()).or_default().insert(result["text"].to_string());
    }
    let each = Vec::from_iter(texts.values());
    assert!(matches!(each[..], [one, other] if one.len() == 1 && other.len() == 1 && one != other), "{texts:?}");
}
