//! When a record may begin.

use super::expiry::produce_aged;
use super::{from, pipeline, prompt_of, shouter};
use crate::remote::mock::Mock;
use crate::support::{Message, Node, PATIENCE, eventually};
use crate::transactions::Producer;

const KEYS: &str = "format = 'text', memory = { turns = 20, ttl = '1h' }";

#[test]
fn a_key_waits_for_its_last_outcome_and_holds_up_no_other() {
    let mock = Mock::start();
    let mut node = Node::with_manifest(&format!("{}{}", shouter(&mock), pipeline("chat", "shouter", KEYS)));
    let mut kafka = node.connect();
    // The gate has two turns, so one record that waited with a turn would stop all.
    let urgent = from("ann", "a3").with_header("fatwood.priority", "9");
    let others = [from("bob", "b1"), Message::new("n1"), from("bob", "b2"), Message::new("n2")];
    kafka.produce("chat", 0, &[&[from("ann", "hold"), from("ann", "a2"), urgent][..], &others].concat());
    let early = kafka.await_records("chat.out", 4);
    assert_eq!(["b2", "n2"].map(|last| prompt_of(&early, last)), ["b1 B1 b2", "n2"]);
    assert!(mock.asked("a2").is_empty() && mock.asked("a3").is_empty());

    // A stop in the middle of a line lets none of it overtake.
    let texts = Vec::from_iter((4..=20).map(|number| format!("a{number}")));
    kafka.produce("chat", 0, &Vec::from_iter(texts.iter().map(|text| from("ann", text))));
    mock.books().releases = true;
    node.restart();
    let mut kafka = node.connect();
    let said = String::from_iter((2..20).map(|number| format!("a{number} A{number} ")));
    assert_eq!(prompt_of(&kafka.await_records("chat.out", 24), "a20"), format!("hold HOLD {said}a20"));

    // Another writer's open transaction keeps a result from those who read only what is committed.
    mock.books().releases = false;
    kafka.produce("chat", 0, &[from("bob", "hold on"), from("bob", "b4")]);
    eventually(PATIENCE, "the model to be asked", || mock.asked("hold on").pop());
    let mut stranger = Producer::start(&node.kafka(), "stranger");
    stranger.send("chat.out", 0, &["bob=aborted"]);
    mock.books().releases = true;
    eventually(PATIENCE, "a result behind the transaction", || (kafka.count("chat.out") >= 26).then_some(()));
    stranger.abort();
    assert_eq!(prompt_of(&kafka.await_records("chat.out", 26), "b4"), "b1 B1 b2 B2 hold on HOLD ON b4");
}

#[test]
fn a_record_that_expires_lets_no_later_one_overtake_and_its_redrive_makes_the_latest_turn() {
    let mock = Mock::start();
    let node =
        Node::with_manifest(&(shouter(&mock) + &pipeline("chat", "shouter", &format!("{KEYS}, deadline = '1h'"))));
    let mut kafka = node.connect();
    kafka.produce("chat", 0, &[from("ann", "first")]);
    kafka.await_records("chat.out", 1);
    produce_aged(&node, "chat", &[(0, "hold"), (2 * 3600, "stale"), (0, "last")]);
    eventually(PATIENCE, "the model to be asked", || mock.asked("hold").pop());
    mock.books().releases = true;
    assert_eq!(prompt_of(&kafka.await_records("chat.out", 3), "last"), "first FIRST hold HOLD last");
    assert_eq!(kafka.await_records("chat.dlq", 1)[0].header("fatwood.error.kind"), "expired");

    node.run(&["pipeline", "redrive", "chat"]).success();
    kafka.await_records("chat.out", 4);
    kafka.produce("chat", 0, &[from("ann", "then")]);
    let said = "first FIRST hold HOLD last LAST stale STALE then";
    assert_eq!(prompt_of(&kafka.await_records("chat.out", 5), "then"), said);
}
