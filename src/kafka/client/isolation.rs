//! How much of transactions a client reads, and leaving the rest out of a fetch.

use std::cmp::Reverse;
use std::collections::HashSet;

use fatwood_storage::batch::Batch;

use crate::kafka::messages::AbortedTransaction;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    /// A partition ends where its oldest open transaction begins. Markers and aborted batches have no records.
    #[default]
    Committed,
    /// Every batch, as it is stored.
    Uncommitted,
}

/// Empties the markers, and the batches of `aborted`. They still span their offsets, so a reader knows where to go on.
pub fn sift(batches: &mut [Batch], mut aborted: Vec<AbortedTransaction>) {
    aborted.sort_by_key(|transaction| Reverse(transaction.first_offset));
    let mut aborting = HashSet::new();
    for batch in batches {
        while let Some(begun) = aborted.pop_if(|transaction| transaction.first_offset < batch.next_offset().0) {
            aborting.insert(begun.producer_id);
        }
        let Some(producer) = batch.producer().filter(|_| batch.is_transactional()) else { continue };
        if batch.is_control() {
            aborting.remove(&producer.id);
        }
        if batch.is_control() || aborting.contains(&producer.id) {
            *batch = batch.emptied();
        }
    }
}

#[cfg(test)]
mod tests {
    use fatwood_storage::batch::{BatchBuilder, ProducerStamp, Verdict};

    use super::*;

    fn record_of(id: i64) -> BatchBuilder {
        let mut builder = BatchBuilder::new();
        builder.producer(ProducerStamp { id, epoch: 0, base_sequence: 0 });
        builder.push(0, None, None, &[]);
        builder
    }

    #[test]
    fn an_abort_hides_its_producers_records_from_its_first_offset_to_its_marker() {
        let within = |id| record_of(id).finish_transactional();
        let end = |id, verdict| Batch::marker(id, 0, verdict, 0);
        let log = [
            (within(1), false),
            (within(2), true),
            (record_of(3).finish(), true),
            (end(1, Verdict::Abort), false),
            (within(1), true),
            (end(1, Verdict::Commit), false),
            (end(2, Verdict::Commit), false),
            (within(2), false),
            (within(1), false),
        ];
        let mut batches = Vec::from_iter((10_i64..).zip(&log).map(|(offset, (batch, _))| {
            let stamped = [&offset.to_be_bytes(), &batch.bytes()[8..]].concat();
            Batch::split(stamped.into()).next().unwrap().unwrap()
        }));
        let aborted = [(1, 18), (1, 4), (2, 17)];
        sift(
            &mut batches,
            aborted.map(|(producer_id, first_offset)| AbortedTransaction { producer_id, first_offset }).into(),
        );
        assert!(batches.iter().map(|batch| batch.record_count() == 1).eq(log.map(|(_, is_read)| is_read)));
        assert!(batches.iter().map(|batch| batch.base_offset().0).eq(10..19));
    }
}
