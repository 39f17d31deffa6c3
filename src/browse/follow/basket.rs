//! What a leader gathers for a follower in one look: whole records, in bounded space. It does no I/O.

use std::ops::Range;

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, Header, Record};
use serde::{Deserialize, Serialize};

use crate::browse::visit::Place;

/// More than a step takes besides its contents, or a header.
const STEP_BYTES: usize = 48;
const HEADER_BYTES: usize = 8;
/// A search for a key takes on no further batch after decompressing this much.
const DECODED_BYTES_MAX: usize = 16 << 20;

/// What a follower's cursor moves over.
#[derive(Debug, Serialize, Deserialize)]
pub enum Step {
    Record(Whole),
    Gap(Range<Offset>, String),
    /// Nothing else before this offset is for the follower.
    Reach(Offset),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Whole {
    offset: Offset,
    timestamp: i64,
    key: Option<Bytes>,
    value: Option<Bytes>,
    headers: Vec<(Bytes, Option<Bytes>)>,
}

/// Steps with their partitions, encoded, so that they take the room that was counted and keep no batch in memory.
#[derive(Default)]
pub struct Steps(pub Bytes);

/// What one read of one partition gave.
pub struct Picked {
    partition: u32,
    steps: Vec<u8>,
    next: Offset,
    /// The size of the record at `next`, if there was no room for it.
    left_out: Option<usize>,
}

pub struct Basket {
    room_bytes: usize,
    steps: Vec<u8>,
    gleaning: Gleaning,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Gleaning {
    /// How many of the partitions that were asked for have had their turn. They are the first ones.
    pub served: usize,
    /// Whether any of those can be read further.
    pub has_more: bool,
    pub offline: Vec<(u32, String)>,
    /// The size of the record that the next partition begins with, if there was no room for it.
    pub wanted_bytes: Option<usize>,
    pub overshoot: Option<Overshoot>,
    #[serde(skip)]
    pub steps: Steps,
}

/// A place that lies beyond its partition's end.
#[derive(Debug, Serialize, Deserialize)]
pub struct Overshoot {
    pub partition: u32,
    pub offset: Offset,
    pub held: Range<Offset>,
}

impl Picked {
    pub fn nothing(partition: u32, at: Offset) -> Picked {
        Picked { partition, steps: Vec::new(), next: at, left_out: None }
    }

    /// Takes the records from where it stands, those with `key` if there is one, for as long as they have room.
    pub fn pick(mut self, batches: &[Batch], key: Option<&[u8]>, room_bytes: usize) -> Picked {
        let mut decoded_bytes = 0;
        for batch in batches {
            for record in batch.records() {
                let record = match record {
                    Ok(record) => record,
                    Err(error) => return self.lose(batch.next_offset(), error.to_string()),
                };
                let size_bytes = size_bytes(&record);
                decoded_bytes += size_bytes;
                if record.offset < self.next || key.is_some_and(|key| record.key.as_deref() != Some(key)) {
                    continue;
                }
                if self.steps.len() + size_bytes > room_bytes {
                    return Picked { next: record.offset, left_out: Some(size_bytes), ..self };
                }
                self.next = record.offset.next();
                put(&mut self.steps, self.partition, Step::Record(record.into()));
            }
            self.next = self.next.max(batch.next_offset());
            if decoded_bytes > DECODED_BYTES_MAX {
                break;
            }
        }
        self
    }

    /// Passes over what cannot be read, up to `end`.
    pub fn lose(mut self, end: Offset, reason: String) -> Picked {
        put(&mut self.steps, self.partition, Step::Gap(self.next..end, reason));
        Picked { next: end, ..self }
    }
}

impl Basket {
    pub fn new(room_bytes: usize) -> Basket {
        Basket { room_bytes, steps: Vec::new(), gleaning: Gleaning::default() }
    }

    /// The first partition has all of it, so that a record which was asked for by its size fits.
    pub fn room_bytes(&self) -> usize {
        self.room_bytes.saturating_sub(self.steps.len())
    }

    /// Returns false if the partition's first record had no room. It then keeps its turn, and the look is over.
    pub fn handle_picked(&mut self, mut picked: Picked, from: Place, stable: Offset) -> bool {
        let is_served = picked.left_out.is_none() || !picked.steps.is_empty();
        if from != Place::At(picked.next) {
            put(&mut picked.steps, picked.partition, Step::Reach(picked.next));
        }
        if self.steps.is_empty() {
            self.steps = picked.steps;
        } else {
            self.steps.append(&mut picked.steps);
        }
        if is_served {
            self.gleaning.served += 1;
            self.gleaning.has_more |= picked.next < stable;
        } else {
            self.gleaning.wanted_bytes = picked.left_out;
        }
        is_served
    }

    pub fn handle_offline(&mut self, partition: u32, reason: impl ToString) {
        self.gleaning.served += 1;
        self.gleaning.offline.push((partition, reason.to_string()));
    }

    pub fn finish(self) -> Gleaning {
        Gleaning { steps: Steps(self.steps.into_boxed_slice().into()), ..self.gleaning }
    }
}

impl Iterator for Steps {
    type Item = (u32, Step);

    fn next(&mut self) -> Option<(u32, Step)> {
        let steps = std::mem::take(&mut self.0);
        let (step, rest) = postcard::take_from_bytes(&steps).ok()?;
        self.0 = steps.slice_ref(rest);
        Some(step)
    }
}

impl From<Record> for Whole {
    fn from(Record { offset, timestamp, key, value, headers }: Record) -> Whole {
        Whole { offset, timestamp, key, value, headers: headers.into_iter().map(|it| (it.key, it.value)).collect() }
    }
}

impl From<Whole> for Record {
    fn from(Whole { offset, timestamp, key, value, headers }: Whole) -> Record {
        let headers = headers.into_iter().map(|(key, value)| Header { key, value }).collect();
        Record { offset, timestamp, key, value, headers }
    }
}

fn put(steps: &mut Vec<u8>, partition: u32, step: Step) {
    postcard::to_io(&(partition, step), steps).expect("a step always serialises");
}

fn size_bytes(record: &Record) -> usize {
    let length = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
    let headers = record.headers.iter().map(|header| HEADER_BYTES + header.key.len() + length(&header.value));
    STEP_BYTES + length(&record.key) + length(&record.value) + headers.sum::<usize>()
}
