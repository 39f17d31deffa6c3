//! A seeded mix of good and bad records, sent by a real idempotent producer that rides out every crash.

use rand::Rng;
use rand::rngs::StdRng;
use serde::Deserialize;
use serde_json::json;

use super::{Fate, Record, fingerprint};
use crate::support::Message;
use crate::support::python::{Dialogue, script};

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
    /// It answers a null with a null, after the acknowledgements that it has had.
    producer: Dialogue<Option<Acknowledgement>>,
    /// Starts each key, so that two loads never send equal records.
    name: &'static str,
    random: StdRng,
    /// With its fingerprint, by serial number, which each record also carries in its `serial` header.
    sent: Vec<(Kind, u32)>,
    acknowledgements: Vec<Acknowledgement>,
}

impl Load {
    /// Each of the `settings` is a librdkafka `key=value`.
    pub fn start(bootstrap: &str, topic: &str, settings: &[&str], name: &'static str, random: StdRng) -> Load {
        let producer = Dialogue::start(script("steady_producer.py").args([bootstrap, topic]).args(settings));
        Load { producer, name, random, sent: Vec::new(), acknowledgements: Vec::new() }
    }

    /// Hands `count` records to the producer, without waiting for them to be acknowledged.
    pub fn send(&mut self, count: usize) {
        for _ in 0..count {
            let (serial, key) = (self.sent.len(), format!("{}-{}", self.name, self.random.random_range(0..KEYS)));
            let (kind, message) = self.invent();
            self.producer.send(&json!({ "serial": serial, "key": key, "value": message.value.as_deref() }));
            self.sent.push((kind, fingerprint(&message.with_key(key).with_header("serial", serial.to_string()))));
        }
    }

    pub fn sent(&self, kind: Kind) -> usize {
        self.sent.iter().filter(|(each, _)| *each == kind).count()
    }

    /// The serial number that the next record will get.
    pub fn next_serial(&self) -> usize {
        self.sent.len()
    }

    pub fn in_flight(&self) -> usize {
        self.sent.len() - self.acknowledgements.len()
    }

    /// Whether every record up to and including `serial` is acknowledged.
    pub fn is_acknowledged_through(&self, serial: usize) -> bool {
        self.acknowledgements.iter().filter(|each| each.serial <= serial).count() > serial
    }

    /// Takes in the acknowledgements that have come, without waiting for more.
    pub fn collect(&mut self) {
        self.producer.send(&());
        self.acknowledgements.extend(std::iter::from_fn(|| self.producer.receive()));
    }

    /// Waits until at most `count` records are unacknowledged.
    pub fn await_in_flight(&mut self, count: usize) {
        while self.in_flight() > count {
            self.acknowledgements.extend(self.producer.receive());
        }
    }

    /// Waits for every acknowledgement. Gives each record's kind, and where it should be, in the order of sending.
    pub fn finish(mut self) -> (Vec<Kind>, Vec<Record>) {
        self.await_in_flight(0);
        assert_eq!(self.producer.finish().len(), 0, "a record was acknowledged twice");
        self.acknowledgements.sort_by_key(|each| each.serial);
        assert!(self.acknowledgements.iter().map(|each| each.serial).eq(0..self.sent.len()));
        let record = |((kind, fingerprint), Acknowledgement { partition, offset, .. })| {
            (kind, Record { place: (partition, offset), fingerprint })
        };
        self.sent.into_iter().zip(self.acknowledgements).map(record).unzip()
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
