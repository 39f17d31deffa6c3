//! Running a client through the commands that `tests/clients/driver.py` describes.

use std::collections::BTreeMap;
use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::python::{Dialogue, script};
use crate::support::{Finished, Message, Node, Stored, project_file};

pub const HEADERS: [(&str, &str); 3] = [("trace", "a1"), ("trace", "b2"), ("city", "Tōkyō 東京")];

#[derive(Clone, Copy)]
pub struct Client(pub &'static str);

impl Client {
    pub fn command(self, bootstrap: &str, args: &[&str]) -> Command {
        let mut command = match self.0 {
            "java with the consumer protocol" => {
                let mut command = Client("java").command(bootstrap, args);
                command.env("GROUP_PROTOCOL", "consumer");
                return command;
            }
            "java" | "kafkajs" | "sarama" => {
                let program = project_file("target/clients").join(self.0);
                assert!(program.exists(), "{} is missing: run tests/run once to build it", program.display());
                Command::new(program)
            }
            python => {
                let mut command = script("driver.py");
                command.arg(python);
                command
            }
        };
        command.arg(bootstrap).args(args);
        command
    }

    pub fn has_codec(self, codec: &str) -> bool {
        !matches!((self.0, codec), ("kafkajs", "snappy" | "lz4" | "zstd") | ("sarama", "zstd"))
    }

    pub fn run(self, node: &Node, args: &[&str]) -> Finished {
        Finished::run(&mut self.command(&node.kafka(), args), b"")
    }

    pub fn run_with_input(self, node: &Node, args: &[&str], input: &Value) -> Finished {
        Finished::run(&mut self.command(&node.kafka(), args), input.to_string().as_bytes())
    }

    #[track_caller]
    pub fn produce(self, node: &Node, topic: &str, codec: &str, records: &[(String, String)]) {
        let document = json!({ "headers": HEADERS, "records": records });
        self.run_with_input(node, &["produce", topic, codec], &document).success();
    }

    /// Starts a command that runs until its input ends.
    pub fn talk(self, bootstrap: &str, args: &[&str]) -> Dialogue<Event> {
        Dialogue::start(&mut self.command(bootstrap, args))
    }

    pub fn join(self, node: &Node, topic: &str, group: &str) -> Member {
        self.join_with(node, topic, group, &[])
    }

    pub fn join_with(self, node: &Node, topic: &str, group: &str, env: &[(&str, &str)]) -> Member {
        Member(Dialogue::start(self.command(&node.kafka(), &["consume", topic, group]).envs(env.iter().copied())))
    }

    /// Joins the group, reads exactly `count` records, commits and leaves.
    #[track_caller]
    pub fn consume(self, node: &Node, topic: &str, group: &str, count: usize) -> Vec<Stored> {
        let member = self.join(node, topic, group);
        let records = member.take(count);
        member.leave();
        records
    }

    #[track_caller]
    pub fn offsets(self, node: &Node, topic: &str, group: &str) -> Vec<i64> {
        self.run(node, &["offsets", topic, group]).json()
    }

    /// Each topic's partition count.
    #[track_caller]
    pub fn topics(self, node: &Node) -> BTreeMap<String, u32> {
        self.run(node, &["topics"]).json()
    }
}

/// A running member of a consumer group.
pub struct Member(Dialogue<Event>);

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Sent(usize),
    Assigned(Vec<u32>),
    Consumed { partition: u32, offset: i64, key: String, value: String, headers: Vec<(String, String)> },
}

impl Member {
    /// Waits until the member owns `count` partitions. It must be given no record meanwhile.
    #[track_caller]
    pub fn await_partitions(&self, count: usize) -> Vec<u32> {
        loop {
            match self.0.receive() {
                Event::Assigned(partitions) if partitions.len() == count => return partitions,
                Event::Assigned(_) => {}
                record => panic!("unexpected {record:?}"),
            }
        }
    }

    /// The next `count` records, sorted by partition and otherwise in the order they came.
    #[track_caller]
    pub fn take(&self, count: usize) -> Vec<Stored> {
        let mut records = Vec::new();
        while records.len() < count {
            if let Event::Consumed { partition, offset, key, value, headers } = self.0.receive() {
                records.push(Stored { partition, offset, message: message(&key, &value, headers) });
            }
        }
        records.sort_by_key(|record| record.partition);
        records
    }

    /// Leaves the group, whatever else it has been given.
    #[track_caller]
    pub fn finish(self) {
        self.0.finish();
    }

    /// Commits and leaves the group. The member must have been given no record beyond those taken.
    #[track_caller]
    pub fn leave(self) {
        let surplus = self.0.finish().into_iter().find(|event| matches!(event, Event::Consumed { .. }));
        assert!(surplus.is_none(), "unexpected {surplus:?}");
    }
}

pub fn message<S: AsRef<str>>(key: &str, value: &str, headers: impl IntoIterator<Item = (S, S)>) -> Message {
    let bare = Message::new(value).with_key(key);
    headers.into_iter().fold(bare, |message, (name, value)| message.with_header(name.as_ref(), value.as_ref()))
}
