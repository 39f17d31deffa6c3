//! Tuning runs on tiny models: the command, its refusals, and a run that loses its node.

use std::fs;

use serde_json::{Value, json};

use crate::backup::{back_up, restore};
use crate::commands::refusal;
use crate::support::models::tiny;
use crate::support::{Cluster, Finished, Message, Node, PATIENCE, eventually, project_file};

const WORDS: [&str; 10] = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"];
/// Random weights take larger steps than trained ones.
const BRISKLY: [&str; 4] = ["--learning-rate", "0.02", "--epochs", "8"];

fn manifest(model: &str, keys: &str) -> String {
    let pipeline = "input = 'in'\noutput = 'out'\nmodel = 'base'\nformat = 'text'\nfeedback = 'notes'";
    format!("{}[pipelines.p]\n{pipeline}\n{keys}\n", tiny("base", model))
}

pub fn runs(node: &Node, pipeline: &str) -> Vec<Value> {
    let (_, body) = node.get(&format!("/api/pipelines/{pipeline}/runs"));
    serde_json::from_str::<Value>(&body).unwrap()["runs"].as_array().expect(&body).clone()
}

/// The events of the loop's stages, in order.
pub fn milestones(node: &Node) -> Vec<Value> {
    let events = node.connect().records("fatwood.events");
    events.iter().map(|event| event.json()).filter(|event| event["serial"].is_u64()).collect()
}

fn ask(node: &Node, texts: impl Iterator<Item = String>) -> Vec<Value> {
    let (mut connection, texts) = (node.connect(), Vec::from_iter(texts.map(Message::new)));
    let before = connection.count("out");
    connection.produce("in", 0, &texts);
    connection.await_records("out", before + texts.len())[before..].iter().map(|result| result.json()).collect()
}

fn questions(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|n| format!("{} {}", WORDS[n % 10], WORDS[n / 10]))
}

fn correct(node: &Node, results: &[Value], correction: &str) {
    let note = |result: &Value| Message::new(json!({"id": result["id"], "correction": correction}).to_string());
    node.connect().produce("notes", 0, &Vec::from_iter(results.iter().map(note)));
    node.connect().await_records("p.judged", node.connect().count("notes"));
}

fn tune(node: &Node, flags: &[&str]) -> Value {
    node.run(&[&["tune", "p", "--json"], flags].concat()).json()
}

#[test]
fn a_run_makes_a_candidate_only_if_it_is_better_and_says_what_it_learnt_from() {
    let node = Node::with_manifest(&manifest("llama", "max_tokens = 3"));
    let results = ask(&node, questions(30));
    correct(&node, &results[..5], "yes");
    let Finished { code, stderr: refused, .. } = node.run(&["tune", "p"]);
    assert_eq!(code, Some(1));
    assert!(
        refused.contains("run 1 of p failed: it needs a correction") && refused.contains("has that on 5"),
        "{refused}"
    );
    assert!(
        refusal(node.run(&["tune", "p", "--method", "head"]), 2).contains("not for a model whose task is generate")
    );
    assert!(refusal(node.run(&["tune", "p", "--rank", "65"]), 2).contains("rank: the limit is 64"));
    assert!(refusal(node.run(&["tune", "p.join"]), 2).contains("no model of its own"));
    assert!(refusal(node.run(&["tune", "p", "--cancel"]), 1).contains("no run under way"));

    correct(&node, &results, "yes");
    let said = node.run(&["tune", "p", "--learning-rate", "1e-9", "--epochs", "1"]).success();
    assert!(said.contains("It is no better, so nothing has changed"), "{said}");
    assert_eq!(node.run(&["promote", "p"]).code, Some(1));

    let run = tune(&node, &BRISKLY);
    let (report, curve) = (&run["report"], run["report"]["curve"].as_array().unwrap());
    assert_eq!((&run["number"], &run["candidate"]), (&json!(3), &json!("p.v2")), "{run:#}");
    assert_eq!(report["examples"].as_u64().unwrap() + report["held_out"].as_u64().unwrap(), 30);
    assert!(curve.last().unwrap()["loss"].as_f64() < curve[0]["loss"].as_f64());
    assert!(ask(&node, questions(10)).iter().all(|result| result["model"] == "base"));

    let saved = node.folder().join("saved");
    node.run(&["model", "save", "p.v2", saved.to_str().unwrap()]).success();
    let record: Value = serde_json::from_slice(&fs::read(saved.join("training.json")).unwrap()).unwrap();
    assert_eq!((&record["topic"], &record["offsets"]), (&json!("p.judged"), &json!([{"start": 0, "end": 35}])));

    node.run(&["promote", "p"]).success();
    assert_eq!(ask(&node, questions(1))[0]["model"], "p.v2");
    // The next run begins where this one ended.
    let next = tune(&node, &["--learning-rate", "1e-9", "--epochs", "1"]);
    let [ended, began] = [&report["tuned"], &next["report"]["live"]].map(|marks| marks["loss"].as_f64().unwrap());
    assert!((ended - began).abs() < 0.02 * ended, "{ended} and then {began}");

    let preferred = tune(&node, &[&["--method", "dpo"][..], &BRISKLY].concat());
    assert_eq!(preferred["candidate"], "p.v3", "{preferred:#}");
    let edit = node.apply(&(tiny("other", "mistral") + &manifest("llama", "").replace("'base'", "'other'"))).success();
    assert!(edit.contains("live: p.v2 -> other, which undoes a promotion or a rollback"), "{edit}");
    assert!(node.get("/metrics").1.contains("fatwood_tuning_runs_total{outcome=\"no_better\"} 2"));
    eventually(PATIENCE, "the checkpoints to go", || (!node.data_folder().join("tuning").exists()).then_some(()));
}

#[test]
fn what_a_tenant_asks_of_its_own_model_teaches_no_other() {
    let keys = "max_tokens = 1\ntenant = \"'acme'\"\ntenant_models.acme = 'own'";
    let node = Node::with_manifest(&(tiny("own", "mistral") + &manifest("llama", keys)));
    correct(&node, &ask(&node, questions(10)), "yes");
    assert!(node.run(&["tune", "p"]).stderr.contains("has that on 0"));
}

#[test]
fn a_classifier_learns_a_label_that_it_did_not_have_and_keeps_it_through_a_backup() {
    let mut node = Node::with_manifest(&manifest("bert-classifier", "tune = { every_examples = 20 }"));
    let misfit = refusal(node.apply(&manifest("bert-classifier", "tune.method = 'dpo'")), 2);
    assert!(misfit.contains("pipelines.p.tune: the method dpo is not for a model whose task is classify"), "{misfit}");
    correct(&node, &ask(&node, questions(20)), "number");
    let ended = eventually(PATIENCE, "the run to end", || {
        runs(&node, "p").pop().filter(|run| run["report"].is_object() || run["error"].is_string())
    });
    assert_eq!((&ended["syllabus"]["method"], &ended["candidate"]), (&json!("head"), &json!("p.v2")), "{ended:#}");
    assert_eq!(ended["report"]["new_labels"], 1);
    node.run(&["promote", "p"]).success();
    assert_eq!(ask(&node, questions(100).skip(99))[0]["label"], "number");

    let backup = back_up(&node, "backup");
    restore(&mut node, &backup);
    assert_eq!(ask(&node, questions(1))[0]["label"], "number");
    node.run(&["delete", "pipeline", "p"]).success();
    eventually(PATIENCE, "the tuned model and its copy to go with their pipeline", || {
        let copies = fs::read_dir(node.data_folder().join("models")).unwrap().count();
        (node.status()["models"].as_array().unwrap().len() == 1 && copies == 0).then_some(())
    });
}

#[test]
fn a_reward_model_learns_scores_that_are_too_low_for_anything_else() {
    let head = project_file("tests/references/tuning/bert-scores");
    let reward = format!("models.reward = {{ base = 'base', adapter = '{}' }}\n", head.display());
    let node = Node::with_manifest(&(reward + &manifest("bert-classifier", "").replace("'base'", "'reward'")));
    let note = |result: &Value| Message::new(json!({"id": result["id"], "score": 0.1}).to_string());
    node.connect().produce("notes", 0, &Vec::from_iter(ask(&node, questions(20)).iter().map(note)));
    node.connect().await_records("p.judged", 20);
    let miss = || {
        let result = ask(&node, questions(100).skip(99)).remove(0);
        (result["scores"][result["label"].as_str().unwrap()].as_f64().unwrap() - 0.1).abs()
    };
    let before = miss();
    assert_eq!(tune(&node, &[])["candidate"], "p.v2");
    node.run(&["promote", "p"]).success();
    let after = miss();
    assert!(after < before / 2.0, "{before} and then {after}");
}

#[test]
fn another_node_takes_over_a_run_and_an_adapter_reaches_every_node() {
    let mut cluster = Cluster::start(3);
    cluster[1].apply(&manifest("llama", "max_tokens = 3")).success();
    correct(&cluster[2], &ask(&cluster[1], questions(100)), &"yes ".repeat(8));
    cluster[3].run(&["tune", "p", "--epochs", "1000", "--detach"]).success();
    assert!(refusal(cluster[1].run(&["tune", "p"]), 1).contains("run 1 of pipeline \"p\" has not ended"));
    let await_worker = |cluster: &Cluster| {
        eventually(PATIENCE, "a node to be training", || {
            let run = runs(cluster.any(), "p").pop().filter(|run| run["progress"]["steps_done"].as_u64() > Some(0))?;
            run["worker"].as_u64().filter(|&worker| cluster[worker].is_running())
        })
    };
    let lost = await_worker(&cluster);
    cluster[lost].kill();
    let heir = await_worker(&cluster);
    cluster[heir].run(&["tune", "p", "--cancel"]).success();
    assert_eq!(tune(&cluster[heir], &["--learning-rate", "0.02", "--epochs", "2"])["candidate"], "p.v2");

    cluster[lost].restart();
    cluster.settle();
    cluster[heir].kill();
    let loaded = |event: &Value| event["type"] == "model_loaded" && event["model"] == "p.v2" && event["node"] == lost;
    eventually(PATIENCE, "the node that missed the run to load its adapter", || {
        cluster[lost].connect().records("fatwood.events").iter().map(|event| event.json()).find(loaded)
    });
    let told = eventually(PATIENCE, "the last stage to be told", || {
        Some(milestones(&cluster[lost])).filter(|told| told.iter().any(|event| event["type"] == "candidate_added"))
    });
    let mut stages =
        Vec::from_iter(told.iter().map(|event| event["type"].as_str().unwrap().trim_start_matches("tuning_")));
    stages.dedup();
    assert_eq!(stages, ["queued", "started", "cancelled", "queued", "started", "done", "candidate_added"]);
}
