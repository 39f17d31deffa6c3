//! The transactions that are open in a partition, and those whose records must not be read.

use std::collections::{BTreeMap, BTreeSet};

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, Verdict};
use serde::{Deserialize, Serialize};

use crate::partition::PartitionError;

/// A transaction's end is remembered for at least this long, against a batch that was let in just before it.
const ENDED_MS_MIN: i64 = 15 * 60 * 1000;
/// Each takes about 50 bytes of memory for as long as its records are kept.
pub const ABORTED_MAX: usize = 1_000_000;

/// Tells one producer's transactions apart, which Kafka's epoch does not. A later one has a greater serial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Serial(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TransactionId {
    pub producer: i64,
    pub serial: Serial,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub id: TransactionId,
    pub epoch: i16,
    /// Of its first record here.
    pub first: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Aborted {
    pub first: Offset,
    pub producer: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transactions {
    open: BTreeMap<i64, OpenTransaction>,
    firsts: BTreeSet<Offset>,
    /// Each producer's last to have ended: since `turned_ms`, and in the period before.
    ended: [BTreeMap<i64, Serial>; 2],
    turned_ms: i64,
    /// Each one's first offset, under its producer and the offset of its marker.
    aborted: BTreeMap<(i64, Offset), Offset>,
    /// The lowest of those markers.
    oldest_abort: Option<Offset>,
}

impl Transactions {
    pub fn open(&self) -> impl Iterator<Item = OpenTransaction> {
        self.open.values().copied()
    }

    pub fn open_of(&self, producer: i64) -> Option<OpenTransaction> {
        self.open.get(&producer).copied()
    }

    /// Where the oldest that is open begins.
    pub fn first_open(&self) -> Option<Offset> {
        self.firsts.first().copied()
    }

    /// Changes whenever any are forgotten.
    pub fn oldest_abort(&self) -> Option<Offset> {
        self.oldest_abort
    }

    /// The aborted transaction that a stored batch belongs to, or ends.
    pub fn aborted(&self, batch: &Batch) -> Option<Aborted> {
        let (producer, offset) = (batch.producer().filter(|_| batch.is_transactional())?.id, batch.base_offset());
        let (&(owner, _), &first) = self.aborted.range((producer, offset)..).next()?;
        (owner == producer && first <= offset).then_some(Aborted { first, producer })
    }

    /// Whether a new batch may join the transaction.
    pub fn check(&self, id: TransactionId) -> Result<(), PartitionError> {
        match self.open_of(id.producer) {
            Some(open) if open.id == id => Ok(()),
            None if self.has_ended(id) => Err(PartitionError::TransactionOver),
            None if self.aborted.len() >= ABORTED_MAX => Err(PartitionError::TooManyAborts),
            None => Ok(()),
            Some(_) => Err(PartitionError::TransactionOver),
        }
    }

    /// The marker to write for a verdict. None if it comes again, so that a late copy never ends a later transaction.
    pub fn marker_for(&self, id: TransactionId, verdict: Verdict) -> Option<Verdict> {
        match self.open_of(id.producer) {
            Some(open) if open.id == id => Some(verdict),
            // Its own marker was lost when the log was rewound.
            Some(open) if open.id < id => Some(Verdict::Abort),
            Some(_) => None,
            None => (!self.has_ended(id)).then_some(verdict),
        }
    }

    pub(super) fn join(&mut self, id: TransactionId, epoch: i16, offset: Offset) {
        let open = self.open.entry(id.producer).or_insert(OpenTransaction { id, epoch, first: offset });
        self.firsts.insert(open.first);
    }

    pub(super) fn end(&mut self, id: TransactionId, verdict: Verdict, marker: Offset, time_ms: i64) {
        if let Some(open) = self.open.remove(&id.producer) {
            self.firsts.remove(&open.first);
            if verdict == Verdict::Abort {
                self.aborted.insert((id.producer, marker), open.first);
                self.oldest_abort.get_or_insert(marker);
            }
        }
        if time_ms.abs_diff(self.turned_ms) > ENDED_MS_MIN as u64 {
            (self.ended[1], self.turned_ms) = (std::mem::take(&mut self.ended[0]), time_ms);
        }
        self.ended[0].insert(id.producer, id.serial);
    }

    /// For those whose records no replica serves any more.
    pub(super) fn forget_aborts(&mut self, below: Offset) {
        if self.oldest_abort.is_some_and(|oldest| oldest < below) {
            self.aborted.retain(|&(_, marker), _| marker >= below);
            self.oldest_abort = self.aborted.keys().map(|&(_, marker)| marker).min();
        }
    }

    fn has_ended(&self, id: TransactionId) -> bool {
        self.ended.iter().any(|ended| ended.get(&id.producer) >= Some(&id.serial))
    }
}
