//! A seeded mix of good and bad records, sent by a real idempotent producer that rides out every crash.

use std::collections::BTreeMap;

use rand::Rng;
use rand::rngs::StdRng;
use serde::Deserialize;
use serde_json::json;

use super::history::Fate;
use crate::support::python::{Dialogue, script};
use crate::support::{Message, Node, Stored};

const KEYS: u32 = 12;
const REVIEWS: [&str; 4] =
    ["Great.", "A poor saddle.", "It broke on the second day.", "The best bell that I have owned."];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Both pipelines answer it.
    Complete,
    /// The first pipeline answers it, and the second misses a field in that answer.
    Anonymous,
    BrokenJson,
    InvalidUtf8,
    Tombstone,
}

impl Kind {
    /// What the first and the second pipeline should do with it.
    pub fn fates(self) -> [Option<Fate>; 2] {
        match self {
            Kind::Complete => [Some(Fate::Answered), Some(Fate::Answered)],
            Kind::Anonymous => [Some(Fate::Answered), Some(Fate::DeadLettered)],
            Kind::BrokenJson | Kind::InvalidUtf8 => [Some(Fate::DeadLettered), None],
            Kind::Tombstone => [Some(Fate::Dropped), None],
        }
    }
}

#[derive(Deserialize)]
struct Acknowledgement {
    serial: usize,
    partition: u32,
    offset: i64,
}

pub struct Load {
    producer: Dialogue<Acknowledgement>,
    random: StdRng,
    /// By serial number, which each record also carries in its `serial` header.
    sent: Vec<(Kind, Message)>,
    acknowledgements: Vec<Acknowledgement>,
}

impl Load {
    pub fn start(node: &Node, topic: &str, random: StdRng) -> Load {
        let producer = Dialogue::start(script("steady_producer.py").args([&node.kafka(), topic]));
        Load { producer, random, sent: Vec::new(), acknowledgements: Vec::new() }
    }

    /// Hands `count` records to the producer, without waiting for them to be acknowledged.
    pub fn send(&mut self, count: usize) {
        for _ in 0..count {
            let (serial, key) = (self.sent.len(), format!("customer-{}", self.random.random_range(0..KEYS)));
            let (kind, message) = self.invent();
            self.producer.send(&json!({ "serial": serial, "key": key, "value": message.value.as_deref() }));
            self.sent.push((kind, message.with_key(key).with_header("serial", serial.to_string())));
        }
    }

    pub fn sent(&self, kind: Kind) -> usize {
        self.sent.iter().filter(|(each, _)| *each == kind).count()
    }

    /// Waits until at most `count` records are unacknowledged.
    pub fn await_in_flight(&mut self, count: usize) {
        while self.sent.len() - self.acknowledgements.len() > count {
            self.acknowledgements.push(self.producer.receive());
        }
    }

    /// Waits for every acknowledgement. Gives each record's kind, and where it should be, in the order of sending.
    pub fn finish(mut self) -> (Vec<Kind>, Vec<Stored>) {
        self.await_in_flight(0);
        assert_eq!(self.producer.finish().len(), 0, "a record was acknowledged twice");
        let places: BTreeMap<usize, _> = self.acknowledgements.iter().map(|each| (each.serial, each)).collect();
        let stored = |(serial, (kind, message))| {
            let Acknowledgement { partition, offset, .. } = *places[&serial];
            (kind, Stored { partition, offset, message })
        };
        self.sent.into_iter().enumerate().map(stored).unzip()
    }

    fn invent(&mut self) -> (Kind, Message) {
        let text = REVIEWS[self.random.random_range(0..REVIEWS.len())];
        match self.random.random_range(0..10) {
            0..4 => (Kind::Complete, Message::new(json!({ "text": text, "shop": "North Street" }).to_string())),
            4 => (Kind::Anonymous, Message::new(json!({ "text": text }).to_string())),
            5 | 6 => (Kind::BrokenJson, Message::new("{")),
            7 => (Kind::InvalidUtf8, Message::new(b"{\"text\": \"\xff\xfe\"}")),
            _ => (Kind::Tombstone, Message::tombstone()),
        }
    }
}
