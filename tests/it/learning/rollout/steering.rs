//! Who answers, and the commands that change it. The models have random weights.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};

use super::{lineage, pipeline, questions};
use crate::api::text;
use crate::chronicle::await_event;
use crate::commands::refusal;
use crate::support::models::{tiny, write_tiny_embedder};
use crate::support::{Message, Node, Stored};

fn ask(node: &Node, messages: &[Message]) -> Vec<Stored> {
    let mut kafka = node.connect();
    let before = kafka.count("out");
    kafka.produce("in", 0, messages);
    kafka.await_records("out", before + messages.len()).split_off(before)
}

/// By key.
fn models(results: &[Stored]) -> BTreeMap<String, String> {
    results.iter().map(|result| (result.key().to_owned(), text(&result.json()["model"]).to_owned())).collect()
}

/// The one model that answers them all, with its version.
#[track_caller]
fn answerer(node: &Node) -> (String, String) {
    let name = |result: &Value| (text(&result["model"]).to_owned(), text(&result["version"]).to_owned());
    let mut all = BTreeSet::from_iter(ask(node, &questions(0..20)).iter().map(|result| name(&result.json())));
    assert_eq!(all.len(), 1, "{all:?}");
    all.pop_first().unwrap()
}

fn series(node: &Node, name: &str) -> Vec<String> {
    node.get("/metrics").1.lines().filter_map(|line| line.strip_prefix(name)).map(str::to_owned).collect()
}

#[test]
fn keys_stay_with_their_variant_until_a_promotion_which_only_a_rollback_undoes() {
    let manifest = |weight: u32| {
        let variants = format!("variants = [{{ model = 'a', weight = 3 }}, {{ model = 'b', weight = {weight} }}]");
        let keys = format!("{variants}\nmax_tokens = 1\ntenant = 'headers.tenant'\ntenant_models.acme = 'own'");
        [tiny("a", "qwen3"), tiny("b", "qwen3"), tiny("own", "qwen3"), pipeline(&keys)].concat()
    };
    let mut node = Node::with_manifest(&manifest(1));
    let marked = Vec::from_iter(questions(0..100).into_iter().map(|it| it.with_header("fatwood.variant", "9")));
    let results = ask(&node, &marked);
    for result in &results {
        let headers = Vec::from_iter(result.message.headers.iter().map(|header| &header.key));
        assert_eq!(headers, ["fatwood.id", "fatwood.variant"]);
        assert_eq!(result.header("fatwood.variant"), if result.json()["model"] == "a" { "1" } else { "2" });
    }
    let (first, starts) = (models(&results), series(&node, "fatwood_pipeline_runner_starts_total"));
    let count = |models: &BTreeMap<String, String>| models.values().filter(|model| *model == "b").count();
    assert!((12..=38).contains(&count(&first)), "{first:?}");
    assert_eq!(models(&ask(&node, &questions(0..100))), first);
    let keyless = ask(&node, &vec![Message::new("the same"); 60]);
    assert_eq!(BTreeSet::from_iter(keyless.iter().map(|result| result.header("fatwood.variant"))).len(), 2);
    for result in ask(&node, &Vec::from_iter(marked[..10].iter().map(|it| it.clone().with_header("tenant", "acme")))) {
        assert!(result.json()["model"] == "own" && result.message.headers.len() == 2, "{result:?}");
    }

    node.apply(&manifest(3)).success();
    let second = models(&ask(&node, &questions(0..100)));
    assert!(count(&second) > count(&first) && first.iter().all(|(key, model)| model == "a" || second[key] == "b"));
    let table = node.run(&["versions", "p"]).success();
    assert!(["candidate  50%", "OUTCOMES", "acme    own"].iter().all(|words| table.contains(words)), "{table}");

    let said = node.run(&["promote", "p"]).success();
    assert_eq!(said, "Version 1 (a) no longer answers.\nVersion 2 (b) of pipeline p is live.\n");
    assert_eq!((answerer(&node).0, &node.status_of("pipelines", "p")["model"]), ("b".to_owned(), &json!("b")));
    assert_eq!(series(&node, "fatwood_pipeline_runner_starts_total"), starts);
    await_event(&node, json!({"type": "promoted", "pipeline": "p", "model": "b", "variant": 2}));
    assert!(refusal(node.run(&["promote", "p"]), 1).contains("has no candidate"));

    node.run(&["rollback", "p"]).success();
    assert_eq!((answerer(&node).0, lineage(&node)), ("a".to_owned(), "a:live b:withdrawn".to_owned()));
    assert!(refusal(node.run(&["rollback", "p"]), 1).contains("has no version before"));

    // Back to the manifest that the node starts with. That is a change, so b is a candidate again.
    node.apply(&manifest(1)).success();
    assert_eq!(node.run(&["rollback", "p", "--json"]).json::<Value>()["retired"][0]["model"], "b");
    node.run(&["promote", "p", "--variant", "2"]).success();
    node.kill();
    node.restart();
    assert_eq!((answerer(&node).0, lineage(&node)), ("b".to_owned(), "a:former b:live".to_owned()));
    assert!(refusal(node.run(&["promote", "p", "--variant", "7"]), 1).contains("has no version 7"));
    assert!(refusal(node.run(&["rollback", "q"]), 1).contains("no pipeline \"q\""));
}

#[test]
fn weights_whose_name_has_gone_are_restored_unless_their_files_have_gone_too() {
    let node = Node::start();
    let change = |folder: &str| {
        let config = node.folder().join(folder).join("config.json");
        fs::write(&config, fs::read_to_string(&config).unwrap() + "\n").unwrap();
    };
    let apply =
        |folder: &str| node.apply(&format!("models.m.source = './{folder}'\n{}", pipeline("model = 'm'"))).success();
    ["old", "new"].into_iter().for_each(|folder| drop(write_tiny_embedder(&node.folder().join(folder))));
    change("new");
    apply("old");
    let (_, old) = answerer(&node);
    apply("new");
    assert_ne!(answerer(&node).1, old);

    node.run(&["rollback", "p"]).success();
    apply("new");
    assert_eq!((answerer(&node), lineage(&node)), (("p.v1".to_owned(), old), "p.v1:live m:withdrawn".to_owned()));

    node.run(&["promote", "p", "--variant", "2"]).success();
    change("new");
    apply("new");
    let message = refusal(node.run(&["rollback", "p"]), 1);
    assert!(message.contains("version 2 cannot be made live, so nothing has changed"), "{message}");
    assert_eq!(lineage(&node), "p.v1:former m:former m:live");
}
