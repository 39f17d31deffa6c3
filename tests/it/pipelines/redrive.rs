//! `fatwood pipeline redrive`.

use std::collections::BTreeSet;
use std::fs;

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::streaming::{rebuilt, streams};
use crate::chronicle::await_event;
use crate::commands::refusal;
use crate::protocol::connection::{Connection, name};
use crate::support::models::tiny;
use crate::support::{Cluster, Message, Node, PATIENCE, Stored, eventually};

impl Node {
    /// Gives how many dead letters that has added.
    #[track_caller]
    pub fn redrive(&self, pipeline: &str) -> usize {
        let said = self.run(&["pipeline", "redrive", pipeline]).success();
        said.split(' ').find_map(|word| word.parse().ok()).unwrap_or(0)
    }

    /// Waits until the pipeline has no redrive, and gives its status.
    #[track_caller]
    pub fn redriven(&self, pipeline: &str) -> Value {
        eventually(PATIENCE, &format!("the redrive of {pipeline:?} to finish"), || {
            Some(self.status_of("pipelines", pipeline)).filter(|status| status["redrive"].is_null())
        })
    }
}

fn ids(records: &[Stored]) -> Vec<&str> {
    let mut ids = Vec::from_iter(records.iter().map(|record| record.header("fatwood.id")));
    ids.sort();
    ids
}

/// Whether the first partition lets go of all that it holds.
fn empties(node: &Node, topic: &str) -> bool {
    let all = DeleteRecordsPartition::default().with_offset(-1);
    let topic = DeleteRecordsTopic::default().with_name(name(topic)).with_partitions(vec![all]);
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000);
    Connection::open(node).call(1, &request).topics[0].partitions[0].error_code == 0
}

#[test]
fn a_redrive_answers_its_own_dead_letters_as_the_records_that_they_were() {
    let manifest = |letters: u32, keys: &str| {
        let keys = format!("max_tokens = 2, token_output = 'tokens', {keys}");
        format!(
            "{}topics = {{ in.partitions = 4, letters.partitions = {letters} }}
            pipelines.other = {{ input = 'in', output = 'seen', dead_letter = 'letters', value = 'value.absent.x' }}
            pipelines.p = {{ input = 'in', output = 'out', dead_letter = 'letters', model = 'chat', {keys} }}",
            tiny("chat", "qwen2")
        )
    };
    let node = Node::start();
    node.apply(&manifest(1, "prompt = '{{ value.txet }}'")).success();
    assert_eq!(node.run(&["pipeline", "redrive", "p"]).success(), "Pipeline p has no new dead letters.\n");
    let values = [r#"{"text": "the hat"}"#, "{", r#"{"text": "spam"}"#, r#"{"text": "the tin"}"#];
    let input = values.map(|value| Message::new(value).with_key("k").with_header("correlation", b"\xff"));
    let mut kafka = node.real_client();
    kafka.produce("letters", 0, &[Message::new(values[0]), Message::new(values[0]).with_header("fatwood.id", "x")]);
    (0..4).for_each(|partition| _ = kafka.produce("in", partition, &input));
    let before = kafka.await_records("letters", 2 + 2 * 16);

    // The dead letters are all in the first partition, and from before the deadline.
    let mended = "prompt = '{{ value.text }}', filter = \"value.text != 'spam'\", deadline = '1ms'";
    node.apply(&manifest(2, mended)).success();
    assert_eq!(node.run(&["pipeline", "redrive", "p"]).success(), "Pipeline p will run up to 34 dead letters again.\n");
    assert_eq!(node.redriven("p")["dropped"], 4);
    let results = kafka.records("out");
    let places = results.iter().map(|it| (it.partition, it.json()["source"].clone()));
    let source = |partition, offset| (partition, json!({"topic": "in", "partition": partition, "offset": offset}));
    assert_eq!(Vec::from_iter(places), Vec::from_iter((0..4).flat_map(|it| [source(it, 0), source(it, 3)])));
    for kind in ["redrive_started", "redrive_finished"] {
        await_event(&node, json!({"type": kind, "pipeline": "p"}));
    }
    let chunks = kafka.records("tokens");
    let streams = streams(&chunks);
    for result in &results {
        rebuilt(&streams, result);
        let id = result.header("fatwood.id");
        let own = Vec::from_iter(chunks.iter().filter(|chunk| chunk.header("fatwood.id") == id));
        assert!(own[0].json()["error"] == "template" && own.iter().all(|it| it.partition == result.partition));
        assert!(ids(&before[2..]).contains(&id) && result.json()["id"] == id);
        assert_eq!(result.message.headers, input[0].clone().with_header("fatwood.id", id).headers);
        let seed = u32::from_le_bytes(Sha256::digest(id)[..4].try_into().unwrap());
        assert_eq!(result.json()["request"]["seed"], seed);
    }

    // What fails again is as it was the first time, and the next redrive has only that.
    assert_eq!(node.redrive("p"), 4);
    node.redriven("p");
    let again = Vec::from_iter(kafka.records("letters").into_iter().filter(|letter| !before.contains(letter)));
    assert_eq!((again.len(), BTreeSet::from_iter(ids(&again)).len(), kafka.count("out")), (8, 4, 8));
    for letter in &again {
        assert!(before.iter().any(|first| first.message == letter.message), "{letter:?}");
        assert_eq!(letter.partition, letter.header("__connect.errors.partition").parse::<u32>().unwrap() % 2);
    }
    eventually(PATIENCE, "the dead letters to be let go", || empties(&node, "letters").then_some(()));
    assert!(refusal(node.run(&["pipeline", "redrive", "othe"]), 1).contains(r#"did you mean "other"?"#));
}

const LETTERS: usize = 400;

fn sorter(keys: &str) -> String {
    let pipeline = format!("pipelines.p = {{ input = 'in', model = 'judge', include = [], {keys} }}");
    format!("{}topics.in.partitions = 3\n{pipeline}", tiny("judge", "bert-classifier"))
}

/// Gives the dead letters.
fn fail_all(node: &Node) -> Vec<Stored> {
    node.apply(&sorter("output = 'out', prompt = '{{ value.txet }}'")).success();
    let note =
        |n: usize| Message::new(json!({"text": "hat ".repeat(n % 30)}).to_string()).with_key(format!("{}", n % 5));
    let mut kafka = node.connect();
    (0..3).for_each(|partition| _ = kafka.produce("in", partition, &Vec::from_iter((0..LETTERS).map(note))));
    kafka.await_records("p.dlq", 3 * LETTERS)
}

#[track_caller]
fn assert_answered_once(node: &Node, letters: &[Stored], outputs: &[&str]) {
    node.redriven("p");
    let mut kafka = node.connect();
    let results = Vec::from_iter(outputs.iter().flat_map(|output| kafka.await_records(output, 0)));
    assert_eq!((ids(&results), kafka.count("p.dlq")), (ids(letters), letters.len()));
}

#[test]
fn a_redrive_carries_on_through_a_pause_an_edit_a_kill_and_a_restore() {
    let mut node = Node::options().flags(&["--threads", "1"]).start();
    let letters = fail_all(&node);
    node.apply(&sorter("output = 'out', prompt = '{{ value.text }}'")).success();
    node.run(&["pipeline", "pause", "p"]).success();
    assert_eq!((node.redrive("p"), node.redrive("p")), (letters.len(), 0));
    assert_eq!(node.status_of("pipelines", "p")["redrive"], json!({"total": letters.len(), "left": letters.len()}));

    node.run(&["pipeline", "resume", "p"]).success();
    node.connect().await_records("out", 1);
    node.run(&["backup", "running"]).success();
    node.run(&["pipeline", "pause", "p"]).success();
    let answered = node.connect().count("out");
    node.apply(&sorter("output = 'new', prompt = '{{ value.text }}'")).success();
    node.run(&["pipeline", "resume", "p"]).success();
    node.kill();
    node.restart();
    assert_answered_once(&node, &letters, &["out", "new"]);
    assert_eq!(node.connect().count("out"), answered);
    eventually(PATIENCE, "the former output to be released", || {
        (node.run(&["delete", "topic", "out"]).code == Some(0)).then_some(())
    });

    node.kill();
    fs::remove_dir_all(node.data_folder()).unwrap();
    node.run(&["restore", "running", "--data", "data"]).success();
    node.restart();
    assert_answered_once(&node, &letters, &["out"]);
    assert_eq!(node.redrive("p"), 0);
}

#[test]
fn a_redrive_fails_over_and_reaches_the_nodes_that_may_run_it() {
    let options = || Node::options().flags(&["--threads", "1"]);
    let mut cluster = Cluster::around(options().start());
    let letters = fail_all(&cluster[1]);
    (0..2).for_each(|_| _ = cluster.join(options().flags(&["--label", "gpu"])));
    let mended = sorter("output = 'out', prompt = '{{ value.text }}', nodes = ['gpu']");
    cluster.settle();
    cluster[1].apply(&mended).success();
    cluster.settle();
    eventually(PATIENCE, "a redrive", || (cluster[1].run(&["pipeline", "redrive", "p"]).code == Some(0)).then_some(()));
    cluster[1].connect().await_records("out", 1);
    cluster[2].kill();
    cluster[1].connect().await_records("out", letters.len());
    assert_answered_once(&cluster[1], &letters, &["out"]);
}
