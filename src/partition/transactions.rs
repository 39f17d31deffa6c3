//! A partition's part in transactions: writing their batches and markers, and reading only what they have committed.

use std::collections::BTreeSet;

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, Verdict};

use super::{Aborted, OpenTransaction, Partition, PartitionError, ProducerSummary, Serial, Ticket, TransactionId};
use crate::cluster::now_ms;

/// Batches from before the last stable offset, as they are stored.
#[derive(Default)]
pub struct Stable {
    pub batches: Vec<Batch>,
    /// Those that any of the batches belongs to.
    pub aborted: BTreeSet<Aborted>,
}

impl Partition {
    /// Kafka's last stable offset: where the oldest open transaction begins, or else the end. It moves only with the end.
    pub fn stable_offset(&self) -> Offset {
        // The end first: a transaction that opens in between begins at or after it.
        let end = self.end_offset();
        let first_open = self.state().transactions.first_open();
        first_open.map_or(end, |first| first.max(self.start_offset()).min(end))
    }

    /// Waits until the stable offset is past `offset`.
    pub async fn await_stable(&self, offset: Offset) -> Result<(), PartitionError> {
        let mut end = self.watch_end();
        while self.stable_offset() <= offset {
            end.changed().await.map_err(|_| PartitionError::Closed)?;
        }
        Ok(())
    }

    /// Like [`Partition::read`], but stops at the stable offset.
    pub async fn read_stable(&self, from: Offset, max_bytes: usize) -> Result<Stable, PartitionError> {
        let (batches, verdicts) = self.read_judged(from, max_bytes).await?;
        Ok(Stable { batches, aborted: verdicts.into_iter().flatten().collect() })
    }

    /// The same, for readers in this process. A marker or an aborted batch spans its offsets and has no records.
    pub async fn read_committed(&self, from: Offset, max_bytes: usize) -> Result<Vec<Batch>, PartitionError> {
        let (batches, verdicts) = self.read_judged(from, max_bytes).await?;
        let show = |(batch, aborted): (Batch, Option<Aborted>)| match batch.is_control() || aborted.is_some() {
            true => batch.emptied(),
            false => batch,
        };
        Ok(batches.into_iter().zip(verdicts).map(show).collect())
    }

    pub fn open_transactions(&self) -> Vec<OpenTransaction> {
        self.state().transactions.open().collect()
    }

    /// The transaction that the producer has open here in that epoch.
    pub fn open_serial(&self, producer: i64, epoch: i16) -> Option<Serial> {
        self.state().transactions.open_of(producer).filter(|open| open.epoch == epoch).map(|open| open.id.serial)
    }

    /// Those that it remembers, each with the first offset of its open transaction.
    pub fn producers(&self) -> Vec<(ProducerSummary, Option<Offset>)> {
        let state = self.state();
        let first_of = |id| state.transactions.open_of(id).map(|open| open.first);
        state.producers.summaries().map(|producer| (producer, first_of(producer.id))).collect()
    }

    /// Like [`Partition::append`], for a batch of a transaction that the coordinator is known to end here.
    pub async fn append_in(&self, serial: Serial, batch: Batch) -> Ticket {
        let (bytes, room) = (batch.bytes().len(), self.room_for(&batch));
        self.writer().submit(bytes, move |sequencer| sequencer.append_in(serial, batch, room, now_ms())).await
    }

    /// Writes the marker, even on a full disk. Returns false if the transaction had ended here already.
    pub async fn end_transaction(
        &self,
        id: TransactionId,
        epoch: i16,
        verdict: Verdict,
    ) -> Result<bool, PartitionError> {
        self.writer().decide(move |sequencer| Ok(sequencer.end_transaction(id, epoch, verdict, now_ms()))).await
    }

    /// On the leader, lets every replica forget the aborted transactions that retention has removed.
    pub(super) async fn forget_expired_aborts(&self) {
        let start = self.group().log().start_offset().min(self.state().needed_from());
        let oldest = self.state().transactions.oldest_abort();
        if self.serving().is_some() && oldest.is_some_and(|oldest| oldest < start) {
            let note = self.writer().submit(0, move |sequencer| {
                sequencer.note_expired(start);
                Ok(())
            });
            // If it does not commit, it is tried again.
            drop(note.await);
        }
    }

    async fn read_judged(
        &self,
        from: Offset,
        max_bytes: usize,
    ) -> Result<(Vec<Batch>, Vec<Option<Aborted>>), PartitionError> {
        loop {
            let stable = self.stable_offset();
            let oldest_abort = self.state().transactions.oldest_abort();
            let batches = self.read_before(from, stable, max_bytes).await?;
            let transactions = &self.state().transactions;
            // Otherwise the read may have been just in time for records whose abort has now been forgotten.
            if oldest_abort.is_none() || transactions.oldest_abort() == oldest_abort {
                let verdicts = batches.iter().map(|batch| transactions.aborted(batch)).collect();
                return Ok((batches, verdicts));
            }
        }
    }
}
