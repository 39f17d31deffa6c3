//! A real model gives the same answers, whatever befalls the nodes in mid-conversation.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::{figure, from, pipeline, prompt};
use crate::pipelines::CHAT;
use crate::protocol::connection::metric;
use crate::support::{Cluster, Node, PATIENCE, RealClient, Stored, eventually};

const SCRIPT: [&str; 5] = ["My name is Ada.", "I live in Oslo.", "What is my name?", "Where do I live?", "Thank you."];

fn manifest(pipelines: &[&str]) -> String {
    let keys = "format = 'text', max_tokens = 4, temperature = 0, memory = { turns = 3, ttl = '1d' }";
    format!("{CHAT}{}", String::from_iter(pipelines.iter().map(|name| pipeline(name, "chat", keys))))
}

/// What the model was asked and what it answered, turn by turn.
fn conversation(kafka: &mut RealClient, name: &str, key: &str) -> Vec<(Value, Value)> {
    let results = kafka.records(&format!("{name}.out")).into_iter().filter(|it| it.key() == key);
    results.map(|it| it.json()).map(|it| (it["request"]["messages"].clone(), it["text"].clone())).collect()
}

/// The whole script under the key `calm`.
fn rehearse(kafka: &mut RealClient) {
    kafka.produce("chat", 0, &SCRIPT.map(|text| from("calm", text)));
    let results = Vec::from_iter(kafka.await_records("chat.out", SCRIPT.len()).iter().map(Stored::json));
    let said = SCRIPT.iter().zip(&results).flat_map(|(text, result)| [*text, result["text"].as_str().unwrap()]);
    assert_eq!(prompt(&results[4]), Vec::from_iter(said)[2..9]);
}

fn garble(path: &Path) {
    match fs::read_dir(path) {
        Ok(entries) => entries.for_each(|entry| garble(&entry.unwrap().path())),
        Err(_) => {
            let mut bytes = fs::read(path).unwrap();
            bytes.iter_mut().step_by(97).for_each(|byte| *byte ^= 0x5a);
            fs::write(path, bytes).unwrap();
        }
    }
}

#[test]
fn a_conversation_goes_on_alike_after_a_kill_and_a_deleted_or_corrupted_folder() {
    // A pipeline for each mishap, so that the model loads only twice.
    let rough = ["kept", "deleted", "corrupted"];
    let mut node = Node::with_manifest(&manifest(&[&["chat"][..], &rough].concat()));
    let mut kafka = node.real_client();
    rehearse(&mut kafka);
    // The second to fourth turns each find all whole pages of the one before.
    let results = kafka.records("chat.out");
    let pages = results[..3].iter().map(|it| it.json()["usage"]["prompt_tokens"].as_u64().unwrap() / 16);
    let hits = || metric(&node, "fatwood_prefix_cache_hits_total{model=\"chat\"}").unwrap();
    let least = 16 * pages.sum::<u64>();
    eventually(PATIENCE, "the prefix cache's hits", || (hits() >= least).then_some(()));

    let say = |kafka: &mut RealClient, turn: usize| {
        for name in rough {
            kafka.produce(name, 0, &[from("rough", SCRIPT[turn])]);
        }
    };
    let await_turns = |kafka: &mut RealClient, count: usize| {
        for name in rough {
            kafka.await_records(&format!("{name}.out"), count);
        }
    };
    say(&mut kafka, 0);
    await_turns(&mut kafka, 1);
    say(&mut kafka, 1);
    node.kill();
    let folder = node.data_folder().join("context/memory");
    fs::remove_dir_all(folder.join("deleted")).unwrap();
    garble(&folder.join("corrupted"));
    node.restart();
    say(&mut kafka, 2);
    await_turns(&mut kafka, 3);
    let calm = conversation(&mut kafka, "chat", "calm");
    for name in rough {
        assert_eq!(conversation(&mut kafka, name, "rough"), calm[..3], "{name}");
    }
}

#[test]
fn a_conversation_goes_on_alike_on_the_node_that_takes_over() {
    let mut cluster = Cluster::start(3);
    cluster.any().apply(&manifest(&["chat"])).success();
    cluster.settle();
    let mut kafka = cluster.real_client();
    rehearse(&mut kafka);
    kafka.produce("chat", 0, &SCRIPT.map(|text| from("rough", text)));
    kafka.await_records("chat.out", SCRIPT.len() + 1);
    let runner = eventually(PATIENCE, "a runner", || {
        cluster.any().status_of("pipelines", "chat")["runners"][0]["node"].as_u64()
    });
    cluster[runner].kill();
    kafka.await_records("chat.out", 2 * SCRIPT.len());
    assert_eq!(conversation(&mut kafka, "chat", "rough"), conversation(&mut kafka, "chat", "calm"));
    for node in cluster.running() {
        eventually(PATIENCE, "each node to hold all turns", || {
            (figure(node, "turns", "chat") == Some(6)).then_some(())
        });
    }
}
