//! Producing and consuming through the node's Kafka port, with any bytes in keys, values and headers.

use std::ops::Range;
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use fatwood::kafka::client::{Client, Isolation};
use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchBuilder, Header};
use serde_json::Value;
use tokio::runtime::{self, Runtime};

use super::node::Node;
use super::wait::{PATIENCE, eventually};

/// What a record carries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<Header>,
}

impl Message {
    pub fn new(value: impl AsRef<[u8]>) -> Message {
        Message { value: Some(copy(value)), ..Message::default() }
    }

    pub fn tombstone() -> Message {
        Message::default()
    }

    pub fn with_key(self, key: impl AsRef<[u8]>) -> Message {
        Message { key: Some(copy(key)), ..self }
    }

    pub fn with_header(mut self, name: &str, value: impl AsRef<[u8]>) -> Message {
        self.headers.push(Header { key: copy(name), value: Some(copy(value)) });
        self
    }
}

/// A record as a topic holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub partition: u32,
    pub offset: i64,
    pub message: Message,
}

impl Stored {
    #[track_caller]
    pub fn key(&self) -> &str {
        text(self.message.key.as_ref().expect("the record has no key"))
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        text(self.message.value.as_ref().expect("the record is a tombstone"))
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self.text()).unwrap()
    }

    /// The last header of this name.
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let value = self.message.headers.iter().rfind(|header| header.key == name).and_then(|it| it.value.as_ref());
        text(value.unwrap_or_else(|| panic!("no header {name:?} in {self:?}")))
    }
}

/// A blocking Kafka connection. It ends with the node's process, so connect again after a restart.
pub struct Connection {
    client: Client,
    runtime: Runtime,
}

impl Node {
    #[track_caller]
    pub fn connect(&self) -> Connection {
        let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Connection { client: runtime.block_on(Client::connect(&self.kafka())).unwrap(), runtime }
    }
}

impl Connection {
    /// Sends one batch, creating the topic if need be, and gives its first offset.
    #[track_caller]
    pub fn produce(&mut self, topic: &str, partition: u32, messages: &[Message]) -> i64 {
        let now_ms = UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        self.produce_at(topic, partition, &Vec::from_iter(messages.iter().map(|message| (now_ms, message.clone()))))
    }

    /// The same, each with its timestamp.
    #[track_caller]
    pub fn produce_at(&mut self, topic: &str, partition: u32, messages: &[(i64, Message)]) -> i64 {
        let mut batch = BatchBuilder::new();
        for (time_ms, message) in messages {
            batch.push(*time_ms, message.key.as_deref(), message.value.as_deref(), &message.headers);
        }
        self.runtime.block_on(self.client.partitions(topic, true)).unwrap();
        self.runtime.block_on(self.client.produce(topic, partition, batch.finish())).unwrap().0
    }

    /// The offsets that each partition holds, with those of open transactions.
    #[track_caller]
    pub fn bounds(&mut self, topic: &str) -> Vec<Range<Offset>> {
        self.bounds_in(Isolation::Uncommitted, topic)
    }

    /// How many offsets the topic holds. Without compaction and transactions, each is a record.
    #[track_caller]
    pub fn count(&mut self, topic: &str) -> usize {
        self.bounds(topic).iter().map(|bounds| (bounds.end - bounds.start) as usize).sum()
    }

    /// Every batch of the topic as it is stored, with its partition.
    #[track_caller]
    pub fn batches(&mut self, topic: &str) -> Vec<(u32, Batch)> {
        self.batches_in(Isolation::Uncommitted, topic)
    }

    /// Every committed record of the topic up to its open transactions, by partition and then by offset.
    #[track_caller]
    pub fn records(&mut self, topic: &str) -> Vec<Stored> {
        let unpack = |(partition, batch): (u32, Batch)| {
            batch.records().map(Result::unwrap).map(move |record| Stored {
                partition,
                offset: record.offset.0,
                message: Message { key: record.key, value: record.value, headers: record.headers },
            })
        };
        self.batches_in(Isolation::Committed, topic).into_iter().flat_map(unpack).collect()
    }

    /// The same, once there are at least `count`.
    #[track_caller]
    pub fn await_records(&mut self, topic: &str, count: usize) -> Vec<Stored> {
        eventually(PATIENCE, &format!("{count} records in {topic:?}"), || {
            (self.count(topic) >= count).then(|| self.records(topic)).filter(|records| records.len() >= count)
        })
    }

    #[track_caller]
    fn bounds_in(&mut self, isolation: Isolation, topic: &str) -> Vec<Range<Offset>> {
        self.client.set_isolation(isolation);
        let partitions = self.runtime.block_on(self.client.partitions(topic, false)).unwrap();
        (0..partitions).map(|index| self.runtime.block_on(self.client.bounds(topic, index)).unwrap()).collect()
    }

    #[track_caller]
    fn batches_in(&mut self, isolation: Isolation, topic: &str) -> Vec<(u32, Batch)> {
        let mut batches = Vec::new();
        for (partition, mut unread) in (0..).zip(self.bounds_in(isolation, topic)) {
            while !unread.is_empty() {
                let from = [(partition, unread.start)];
                let fetched = self.runtime.block_on(self.client.fetch(topic, &from, PATIENCE)).unwrap();
                let fetched: Vec<Batch> = fetched.into_iter().flat_map(|(_, batches)| batches).collect();
                unread.start = fetched.last().expect("a fetch below the end gave nothing").next_offset();
                batches.extend(fetched.into_iter().map(|batch| (partition, batch)));
            }
        }
        batches
    }
}

fn copy(bytes: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(bytes.as_ref())
}

#[track_caller]
fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}
