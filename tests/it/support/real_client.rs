//! Producing and consuming with confluent-kafka, for tests that must show a feature through a real client.

use bytes::Bytes;
use fatwood_storage::batch::Header;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::node::Node;
use super::python::{Dialogue, script};
use super::records::{Message, Stored};
use super::wait::{PATIENCE, eventually};

/// A key, a value and headers, as `tests/clients/records.py` spells them.
type Spelt = (Option<String>, Option<String>, Vec<(String, Option<String>)>);

/// It finds leaders and reconnects by itself, so one lasts through restarts and failovers.
pub struct RealClient(Dialogue<Value>);

impl Node {
    #[track_caller]
    pub fn real_client(&self) -> RealClient {
        RealClient::start(&self.kafka())
    }
}

impl Cluster {
    #[track_caller]
    pub fn real_client(&self) -> RealClient {
        RealClient::start(&self.bootstrap())
    }
}

impl RealClient {
    #[track_caller]
    fn start(bootstrap: &str) -> RealClient {
        RealClient(Dialogue::start(script("records.py").arg(bootstrap)))
    }

    /// Sends them together, creating the topic if need be, and gives the first one's offset.
    #[track_caller]
    pub fn produce(&mut self, topic: &str, partition: u32, messages: &[Message]) -> i64 {
        self.call(json!(["produce", topic, partition, Vec::from_iter(messages.iter().map(spell))]))
    }

    /// How many offsets the topic holds. Without compaction and transactions, each is a record.
    #[track_caller]
    pub fn count(&mut self, topic: &str) -> usize {
        self.call(json!(["count", topic]))
    }

    /// Every committed record of the topic up to its open transactions, by partition and then by offset.
    #[track_caller]
    pub fn records(&mut self, topic: &str) -> Vec<Stored> {
        let found: Vec<(u32, i64, Spelt)> = self.call(json!(["records", topic]));
        found.into_iter().map(|(partition, offset, spelt)| Stored { partition, offset, message: read(spelt) }).collect()
    }

    /// The same, once there are at least `count`.
    #[track_caller]
    pub fn await_records(&mut self, topic: &str, count: usize) -> Vec<Stored> {
        eventually(PATIENCE, &format!("{count} records in {topic:?}"), || {
            (self.count(topic) >= count).then(|| self.records(topic)).filter(|records| records.len() >= count)
        })
    }

    #[track_caller]
    fn call<T: DeserializeOwned>(&mut self, command: Value) -> T {
        self.0.send(&command);
        serde_json::from_value(self.0.receive()).unwrap()
    }
}

fn spell(Message { key, value, headers }: &Message) -> Spelt {
    let latin = |bytes: &Option<Bytes>| bytes.as_ref().map(|it| String::from_iter(it.iter().copied().map(char::from)));
    let header = |it: &Header| (String::from_utf8(it.key.to_vec()).unwrap(), latin(&it.value));
    (latin(key), latin(value), headers.iter().map(header).collect())
}

fn read((key, value, headers): Spelt) -> Message {
    let bytes = |latin: Option<String>| latin.map(|it| Bytes::from_iter(it.chars().map(|letter| letter as u8)));
    let header = |(name, value): (String, Option<String>)| Header { key: name.into(), value: bytes(value) };
    Message { key: bytes(key), value: bytes(value), headers: headers.into_iter().map(header).collect() }
}
