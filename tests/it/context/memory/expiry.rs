//! How long turns last, in prompts and on disk.

use std::fs;
use std::time::UNIX_EPOCH;

use fatwood_storage::batch::BatchBuilder;

use super::{figure, from, pipeline, prompt_of, shouter};
use crate::admin::configs::{SET, TOPIC, editing};
use crate::protocol::connection::Connection;
use crate::remote::mock::Mock;
use crate::support::{Node, PATIENCE, eventually};

/// One batch under the key `ann`, each text stamped so many seconds ago.
pub fn produce_aged(node: &Node, topic: &str, texts: &[(i64, &str)]) {
    let (now_ms, mut batch) = (UNIX_EPOCH.elapsed().unwrap().as_millis() as i64, BatchBuilder::new());
    for (age_s, text) in texts {
        batch.push(now_ms - 1000 * age_s, Some(b"ann"), Some(text.as_bytes()), &[]);
    }
    Connection::open(node).produce(topic, 0, batch.finish().bytes().clone()).unwrap();
}

#[test]
fn turns_expire_by_their_records_times_and_leave_the_disk_once_no_record_can_want_them() {
    let mock = Mock::start();
    let lasting =
        |name, ttl| pipeline(name, "shouter", &format!("format = 'text', memory = {{ turns = 9, ttl = '{ttl}' }}"));
    let pipelines = [lasting("hourly", "1h"), lasting("brief", "200ms"), lasting("held", "200ms")];
    let mut node = Node::with_manifest(&(shouter(&mock) + &pipelines.concat()));
    let mut kafka = node.connect();
    produce_aged(&node, "held", &[(0, "before"), (0, "hold")]);
    kafka.await_records("held.out", 1);

    // They are answered within a moment, long after they were said. One from the future counts as said now.
    produce_aged(&node, "hourly", &[(9000, "a"), (7200, "b"), (3600, "c"), (3599, "d"), (-9000, "e")]);
    let results = kafka.await_records("hourly.out", 5);
    assert_eq!(["b", "c", "d"].map(|last| prompt_of(&results, last)), ["a A b", "b B c", "c C d"]);
    produce_aged(&node, "hourly", &[(-9000, "f")]);
    assert!(prompt_of(&kafka.await_records("hourly.out", 6), "f").ends_with("e E f"));

    // Its turn is younger than that of "held", and no record waits that could want it.
    produce_aged(&node, "brief", &[(0, "one"), (0, "two")]);
    assert_eq!(prompt_of(&kafka.await_records("brief.out", 2), "two"), "one ONE two");
    let is_empty = |node: &Node| ["conversations", "turns"].map(|it| figure(node, it, "brief")) == [Some(0); 2];
    eventually(PATIENCE, "the conversation to leave the disk", || is_empty(&node).then_some(()));
    assert_eq!(figure(&node, "turns", "held"), Some(1));

    node.kill();
    fs::remove_dir_all(node.data_folder().join("context")).unwrap();
    mock.books().releases = true;
    node.restart();
    let mut kafka = node.connect();
    assert_eq!(prompt_of(&kafka.await_records("held.out", 2), "hold"), "before BEFORE hold");
    kafka.produce("brief", 0, &[from("ann", "three")]);
    assert_eq!(prompt_of(&kafka.await_records("brief.out", 3), "three"), "three");
}

#[test]
fn neither_a_manifest_nor_a_client_can_have_the_results_lose_turns() {
    let mock = Mock::start();
    let chat = |keys: &str| pipeline("chat", "shouter", &format!("memory = {{ turns = 2, ttl = '1d' }}{keys}"));
    let node = Node::with_manifest(&(shouter(&mock) + &chat("")));
    for (manifest, cause) in [
        (chat(", include = ['input']"), "pipelines.chat.memory: it is rebuilt from each result's request"),
        (chat("").replace("turns = 2", "turns = 0"), "pipelines.chat.memory.turns: this is from 1 to 1000"),
        ("topics.'chat.out'.retention = '1h'".to_owned(), "its retention of 1h is less than the ttl of 1day"),
    ] {
        let refusal = node.apply(&manifest);
        assert!(refusal.code == Some(2) && refusal.stderr.contains(cause), "{refusal:?}");
    }
    let mut connection = Connection::open(&node);
    let mut alter =
        |key, value| connection.call(1, &editing(TOPIC, "chat.out", &[(SET, key, value)])).responses.remove(0);
    for (key, value) in [("cleanup.policy", "compact"), ("retention.ms", "86399999"), ("retention.bytes", "1000000")] {
        let refusal = alter(key, value);
        assert_eq!(refusal.error_code, 40);
        assert!(refusal.error_message.unwrap().starts_with("the memory of pipeline \"chat\""));
    }
    assert_eq!(alter("retention.ms", "86400000").error_code, 0);
}
