//! Transactions, as their producers, their readers and an admin see them.

use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};

use super::driver::{Client, Member};
use crate::support::python::Dialogue;
use crate::support::{Finished, Message, Node, PATIENCE, eventually};

const ID: &str = "till";
const ORDERS: &str = "topics.orders.partitions = 2";

pub fn read_committed_leaves_out_aborted_open_and_fenced_transactions(client: Client) {
    let node = Node::with_manifest(ORDERS);
    // Sarama writes no transactions, and kcat only one for its whole input.
    let writer = if matches!(client.0, "kcat" | "sarama") { Client("confluent_kafka") } else { client };
    let mut first = Producer::start(writer, &node);
    first.begin_with("committed").take(json!(["commit"]));
    first.begin_with("aborted").take(json!(["abort"]));
    first.begin_with("open");
    node.connect().produce("orders", 0, &[Message::new("behind").with_key("behind")]);

    let [careful, eager] = ["read_committed", "read_uncommitted"]
        .map(|isolation| client.join_with(&node, "orders", isolation, &[("ISOLATION_LEVEL", isolation)]));
    assert_eq!(values(&eager, 7), ["committed", "aborted", "open", "behind", "committed", "aborted", "open"]);
    assert_eq!(values(&careful, 2), ["committed"; 2]);

    let mut second = Producer::start(writer, &node);
    first.assert_fenced();
    second.begin_with("later").take(json!(["commit"]));
    assert_eq!(values(&eager, 2), ["later"; 2]);
    assert_eq!(values(&careful, 3), ["behind", "later", "later"]);
    careful.leave();
    eager.leave();
}

pub fn offsets_are_committed_or_aborted_with_their_transaction(client: Client) {
    let node = Node::with_manifest("[topics.words]\n[topics.shouts]");
    node.connect().produce("words", 0, &["a", "b", "c", "d", "e", "f"].map(Message::new));
    let mut producer = Producer::start(client, &node);

    // Each time a new member starts from the group's committed offset.
    for (count, end) in [(2, "commit"), (3, "abort"), (4, "commit")] {
        producer.take(json!(["begin"])).take(json!(["shout", "words", "shouters", "shouts", count])).take(json!([end]));
    }

    let reader = client.join(&node, "shouts", "readers");
    assert_eq!(values(&reader, 6), ["A", "B", "C", "D", "E", "F"]);
    reader.leave();
    assert_eq!(client.offsets(&node, "words", "shouters"), [6]);
}

pub fn an_admin_sees_a_transaction_and_its_end(client: Client) {
    let node = Node::with_manifest(ORDERS);
    node.connect().produce("orders", 0, &[Message::new("earlier")]);
    let described = || client.run(&node, &["transactions", "orders"]).json::<Value>();
    let mut producer = Producer::start(client, &node);

    producer.begin_with("open");
    assert_eq!(described(), json!({ ID: ["Ongoing", [0, 1], 1] }));

    producer.take(json!(["commit"]));
    let ended = json!({ ID: ["CompleteCommit", [], -1] });
    eventually(PATIENCE, "the commit to be complete", || (described() == ended).then_some(()));
}

#[test]
fn javas_admin_fences_a_producer_and_so_aborts_its_transaction() {
    let (node, java) = (Node::with_manifest(ORDERS), Client("java"));
    let mut producer = Producer::start(java, &node);
    producer.begin_with("open");
    node.connect().produce("orders", 0, &[Message::new("behind").with_key("behind")]);

    java.run(&node, &["fence", ID]).success();

    producer.assert_fenced();
    let reader = Client("kcat").join(&node, "orders", "readers");
    assert_eq!(values(&reader, 1), ["behind"]);
    reader.leave();
}

#[test]
fn kcat_sends_its_input_as_one_transaction() {
    let node = Node::with_manifest("[topics.orders]");
    let flags = ["-P", "-b", &node.kafka(), "-m", "60", "-t", "orders", "-K:", "-Xtransactional.id=till"];
    Finished::run(Command::new("kcat").args(flags), b"1:one\n2:two\n").success();

    let reader = Client("kcat").join(&node, "orders", "readers");
    assert_eq!(values(&reader, 2), ["one", "two"]);
    reader.leave();
    assert_eq!(super::ends(&node, "orders"), [3], "a marker follows the records");
}

#[track_caller]
fn values(member: &Member, count: usize) -> Vec<String> {
    member.take(count).iter().map(|record| record.text().to_owned()).collect()
}

/// A running producer with the transactional id [`ID`].
struct Producer(Dialogue<Outcome>);

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Done,
    Failed(String),
}

impl Producer {
    /// Returns once it has its epoch.
    #[track_caller]
    fn start(client: Client, node: &Node) -> Producer {
        let dialogue = Dialogue::<Outcome>::start(&mut client.command(&node.kafka(), &["transact", ID]));
        assert_eq!(dialogue.receive(), Outcome::Done);
        Producer(dialogue)
    }

    #[track_caller]
    fn take(&mut self, step: Value) -> &mut Producer {
        self.0.send(&step);
        assert_eq!(self.0.receive(), Outcome::Done, "{step}");
        self
    }

    /// Opens a transaction, and sends `value` to both partitions of `orders`.
    #[track_caller]
    fn begin_with(&mut self, value: &str) -> &mut Producer {
        self.take(json!(["begin"])).take(json!(["send", "orders", 0, value])).take(json!(["send", "orders", 1, value]))
    }

    #[track_caller]
    fn assert_fenced(mut self) {
        self.0.send(&["commit"]);
        let Outcome::Failed(reason) = self.0.receive() else { panic!("a fenced producer has committed") };
        assert!(["fenced", "old epoch"].iter().any(|words| reason.to_lowercase().contains(words)), "{reason}");
    }
}
