//! Idempotent producers: each one's epoch and last few batches, which tell a retry from a new batch.

use std::collections::{BTreeMap, VecDeque};

use fatwood_storage::Offset;
use fatwood_storage::batch::Batch;
use serde::{Deserialize, Serialize};

use crate::partition::PartitionError;

/// An idempotent Kafka client has at most five requests in flight.
const BATCHES_KEPT: usize = 5;
/// Past this many producers, the one that has been silent longest is forgotten.
const PRODUCERS_MAX: usize = 10_000;
/// A producer that is silent for a day is forgotten, as in Kafka.
const IDLE_MS_MAX: i64 = 24 * 60 * 60 * 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Novelty {
    New,
    /// The batch is stored already, at this base offset.
    Retry(Offset),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProducerSummary {
    pub id: i64,
    pub epoch: i16,
    pub last_sequence: i32,
    pub last_time_ms: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<i64, Producer>", into = "BTreeMap<i64, Producer>")]
pub struct Producers {
    by_id: BTreeMap<i64, Producer>,
    /// Each producer's id under the offset of its last batch, so the first has been silent longest.
    by_last_offset: BTreeMap<Offset, i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    last_time_ms: i64,
    last: Written,
    /// The batches before `last`, oldest first.
    earlier: VecDeque<Written>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Written {
    base_sequence: i32,
    next_sequence: i32,
    base_offset: Offset,
}

/// The sequence that follows a batch. Sequences wrap from `i32::MAX` to zero.
fn next_sequence(base_sequence: i32, batch: &Batch) -> i32 {
    base_sequence.wrapping_add(batch.record_count() as i32) & i32::MAX
}

impl Producers {
    pub fn check(&self, batch: &Batch) -> Result<Novelty, PartitionError> {
        let Some(stamp) = batch.producer() else { return Ok(Novelty::New) };
        // An unknown producer may only have been forgotten, so it can start anywhere.
        let Some(producer) = self.by_id.get(&stamp.id) else { return Ok(Novelty::New) };
        if stamp.epoch < producer.epoch {
            let (current, got) = (producer.epoch, stamp.epoch);
            return Err(PartitionError::StaleProducerEpoch { producer: stamp.id, current, got });
        }
        let got = stamp.base_sequence;
        let same_epoch = stamp.epoch == producer.epoch;
        if same_epoch && let Some(original) = producer.find(got, next_sequence(got, batch)) {
            return Ok(Novelty::Retry(original.base_offset));
        }
        let expected = if same_epoch { producer.last.next_sequence } else { 0 };
        if got != expected {
            return Err(PartitionError::OutOfOrderSequence { producer: stamp.id, expected, got });
        }
        Ok(Novelty::New)
    }

    pub fn summaries(&self) -> impl Iterator<Item = ProducerSummary> {
        self.by_id.iter().map(|(&id, &Producer { epoch, last_time_ms, last, .. })| ProducerSummary {
            id,
            epoch,
            last_sequence: (last.next_sequence - 1) & i32::MAX,
            last_time_ms,
        })
    }

    pub(super) fn record(&mut self, batch: &Batch, base_offset: Offset, time_ms: i64) {
        if let Some(stamp) = batch.producer() {
            let mut earlier = VecDeque::new();
            if let Some(before) = self.remove(stamp.id).filter(|before| before.epoch == stamp.epoch) {
                earlier = before.earlier;
                if earlier.len() == BATCHES_KEPT - 1 {
                    earlier.pop_front();
                }
                earlier.push_back(before.last);
            }
            let base_sequence = stamp.base_sequence;
            let last = Written { base_sequence, next_sequence: next_sequence(base_sequence, batch), base_offset };
            self.by_id.insert(stamp.id, Producer { epoch: stamp.epoch, last_time_ms: time_ms, last, earlier });
            self.by_last_offset.insert(base_offset, stamp.id);
        }
        self.expire(time_ms);
    }

    fn expire(&mut self, now_ms: i64) {
        while let Some((_, &id)) = self.by_last_offset.first_key_value()
            && (self.by_id.len() > PRODUCERS_MAX || now_ms - self.by_id[&id].last_time_ms > IDLE_MS_MAX)
        {
            self.remove(id);
        }
    }

    fn remove(&mut self, id: i64) -> Option<Producer> {
        let producer = self.by_id.remove(&id)?;
        self.by_last_offset.remove(&producer.last.base_offset);
        Some(producer)
    }
}

impl Producer {
    fn find(&self, base_sequence: i32, next_sequence: i32) -> Option<&Written> {
        let mut kept = self.earlier.iter().chain([&self.last]);
        kept.find(|written| (written.base_sequence, written.next_sequence) == (base_sequence, next_sequence))
    }
}

impl From<BTreeMap<i64, Producer>> for Producers {
    fn from(by_id: BTreeMap<i64, Producer>) -> Self {
        let by_last_offset = by_id.iter().map(|(&id, producer)| (producer.last.base_offset, id)).collect();
        Self { by_id, by_last_offset }
    }
}

impl From<Producers> for BTreeMap<i64, Producer> {
    fn from(producers: Producers) -> Self {
        producers.by_id
    }
}
