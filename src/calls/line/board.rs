//! Who waits for which records of one input partition, and how far each of its sinks has been read. It does no I/O.
//!
//! An outcome can be read before its record's append has been answered, when no one waits for it yet. So each sink
//! remembers where it stood when that append began, and goes back there if it may have passed one.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use fatwood_storage::Offset;
use tokio::sync::oneshot;

use super::queries::{Found, Heard};
use crate::calls::CallError;
use crate::calls::ledger::Share;
use crate::cluster::catalog::PartitionId;
use crate::partition::Mark;
use crate::pipeline::OutcomeId;

/// The results' values, or the first failure.
pub type Ending = Result<Vec<Bytes>, CallError>;

/// One stretch of reading a sink. What an earlier one reports is passed over.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shift(u64);

#[derive(Default)]
pub struct Board {
    /// By their first offsets.
    waiters: BTreeMap<Offset, Waiter>,
    /// The first offset of the last to come. All that follow it are greater.
    newest: Option<Offset>,
    sinks: BTreeMap<PartitionId, Reading>,
    watermark: Offset,
    audit: Option<Audit>,
}

/// One call, whose records lie side by side.
pub struct Waiter {
    first: OutcomeId,
    sent_ms: i64,
    results: Vec<Option<Bytes>>,
    /// The place of the first result that it lacks.
    lacking: usize,
    share: Arc<Share>,
    ending: oneshot::Sender<Ending>,
}

struct Reading {
    shift: Shift,
    next: Mark,
    before_append: Mark,
    /// Of the input's offsets whose outcomes it has read.
    highest: Option<Offset>,
}

/// A dropped record leaves no trace. But outcomes commit before the watermark passes their records, so one that is
/// below it has none if the sinks have been read to where they ended afterwards.
pub struct Audit {
    pub watermark: Offset,
    pub ends: Vec<(PartitionId, Offset)>,
    pub verdict: CallError,
}

impl Waiter {
    pub fn new(first: OutcomeId, count: usize, sent_ms: i64, share: Arc<Share>) -> (Waiter, oneshot::Receiver<Ending>) {
        let (ending, ended) = oneshot::channel();
        (Waiter { first, sent_ms, results: vec![None; count], lacking: 0, share, ending }, ended)
    }

    fn lacks(&self) -> Offset {
        self.first.offset + self.lacking as i64
    }

    fn fail(self, offset: Offset, error: CallError) {
        let id = Some(OutcomeId { offset, ..self.first }.to_string());
        drop(self.ending.send(Err(CallError { id, ..error })));
    }
}

impl Board {
    pub fn sinks(&self) -> Vec<PartitionId> {
        self.sinks.keys().copied().collect()
    }

    /// No outcome that is waited for, now or later, may lie before `from`.
    pub fn add_sink(&mut self, sink: PartitionId, from: Mark) {
        let reading = Reading { shift: Shift::default(), next: from, before_append: from, highest: None };
        self.sinks.entry(sink).or_insert(reading);
    }

    pub fn retain_sinks(&mut self, exists: impl Fn(PartitionId) -> bool) {
        self.sinks.retain(|&sink, _| exists(sink));
        self.sweep();
    }

    /// When the record that has waited longest was sent.
    pub fn since_ms(&self) -> Option<i64> {
        self.waiters.values().next().map(|waiter| waiter.sent_ms)
    }

    /// Appends go one at a time.
    pub fn begin_append(&mut self) {
        self.sinks.values_mut().for_each(|reading| reading.before_append = reading.next);
    }

    pub fn enrol(&mut self, waiter: Waiter) {
        let first = waiter.first.offset;
        for reading in self.sinks.values_mut().filter(|reading| reading.highest >= Some(first)) {
            (reading.shift, reading.next, reading.highest) = (Shift(reading.shift.0 + 1), reading.before_append, None);
        }
        self.newest = Some(first);
        self.waiters.insert(first, waiter);
    }

    pub fn leave(&mut self, first: Offset) {
        self.waiters.remove(&first);
    }

    /// Those that are to be at work. There are none before the first waiter.
    pub fn shifts(&self) -> Vec<(PartitionId, Shift)> {
        self.sinks.iter().filter(|_| self.newest.is_some()).map(|(&sink, reading)| (sink, reading.shift)).collect()
    }

    /// Where to read on in a sink, and the lowest of the input's offsets that can be of use.
    pub fn place(&self, sink: PartitionId) -> Option<(Mark, Offset)> {
        Some((self.sinks.get(&sink)?.next, self.waiters.keys().next().copied().or(self.newest)?))
    }

    pub fn hear(&mut self, sink: PartitionId, shift: Shift, Heard { next, outcomes }: Heard) {
        let Some(reading) = self.sinks.get_mut(&sink).filter(|reading| reading.shift == shift) else { return };
        reading.next = Mark::At(next);
        reading.highest = reading.highest.max(outcomes.iter().map(|found| found.offset).max());
        outcomes.into_iter().for_each(|found| self.deliver(found));
        self.sweep();
    }

    pub fn hear_watermark(&mut self, watermark: Offset) {
        self.watermark = self.watermark.max(watermark);
    }

    /// The watermark, if it has passed a record that is waited for, and no audit is under way.
    pub fn overdue(&self) -> Option<Offset> {
        let lacking = self.waiters.values().next()?.lacks();
        (lacking < self.watermark && self.audit.is_none()).then_some(self.watermark)
    }

    pub fn begin_audit(&mut self, audit: Audit) {
        self.audit = Some(audit);
        self.sweep();
    }

    pub fn fail_all(&mut self, error: &CallError) {
        self.fail_below(Offset(i64::MAX), error);
    }

    fn deliver(&mut self, Found { offset, incarnation, failure, value }: Found) {
        let Some((&first, waiter)) = self.waiters.range_mut(..=offset).next_back() else { return };
        let is_its_own = waiter.first.incarnation == incarnation;
        let Some(result @ None) = waiter.results.get_mut((offset - first) as usize).filter(|_| is_its_own) else {
            return;
        };
        let taken = match failure {
            Some((kind, message)) => Err(CallError::of_failure(&kind, message)),
            // A copy, since the value would keep its whole batch in memory.
            None => waiter.share.grow(value.bytes.len()).map(|()| *result = Some(Bytes::copy_from_slice(&value.bytes))),
        };
        waiter.lacking += waiter.results[waiter.lacking..].iter().take_while(|result| result.is_some()).count();
        if taken.is_err() || waiter.lacking == waiter.results.len() {
            let waiter = self.waiters.remove(&first).expect("it has just been found");
            match taken {
                Ok(()) => drop(waiter.ending.send(Ok(waiter.results.into_iter().flatten().collect()))),
                Err(error) => waiter.fail(offset, error),
            }
        }
    }

    fn sweep(&mut self) {
        let is_read = |&(sink, end): &(PartitionId, Offset)| {
            self.sinks.get(&sink).is_none_or(|reading| matches!(reading.next, Mark::At(next) if next >= end))
        };
        if let Some(audit) = self.audit.take_if(|audit| audit.ends.iter().all(is_read)) {
            self.fail_below(audit.watermark, &audit.verdict);
        }
    }

    fn fail_below(&mut self, bound: Offset, error: &CallError) {
        while let Some(entry) = self.waiters.first_entry().filter(|entry| entry.get().lacks() < bound) {
            let (lacking, waiter) = (entry.get().lacks(), entry.remove());
            waiter.fail(lacking, error.clone());
        }
    }
}
