//! The sequencer decides what enters a partition's log, and in which order. It does no I/O.
//!
//! A leader has one for the length of its term. It starts from the committed state and runs ahead of it: each
//! request is checked against every entry sequenced before, committed or not. So an answer, a refusal too, holds only
//! once all those entries have committed, and if one of them fails the sequencer must be thrown away.

#[cfg(test)]
mod tests;
mod windows;

use std::collections::VecDeque;

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, Verdict};

use super::state::{Bookmark, Command, Milestone, Novelty, Overlap, State};
use super::{Deletion, Epoch, OffsetSet, Origin, PartitionError, RunnerState, Serial, Settled, Source, TransactionId};
use crate::cluster::catalog::{PartitionId, PipelineId};

pub(super) struct Sequencer {
    state: State,
    /// Drained after every request, and a request adds at most one.
    entries: VecDeque<Sequenced>,
}

/// An entry to propose.
#[derive(Clone)]
pub(super) struct Sequenced {
    pub command: Command,
    /// A batch, and the base offset that it was given.
    pub records: Option<(Offset, Batch)>,
}

/// What the partition has room for. It is asked only about new batches: a retry of a stored one must succeed even if
/// the limits have tightened since, or its sender would take it for unwritten.
#[derive(Clone, Copy, Debug)]
pub(super) struct Room {
    pub batch_bytes_max: usize,
    pub disk_full: bool,
}

impl Room {
    fn check(self, batch: &Batch) -> Result<(), PartitionError> {
        let bytes = batch.bytes().len();
        if bytes > self.batch_bytes_max {
            Err(PartitionError::TooLarge { bytes, limit: self.batch_bytes_max })
        } else if self.disk_full {
            Err(PartitionError::DiskFull)
        } else {
            Ok(())
        }
    }
}

impl Sequencer {
    pub fn new(committed: State) -> Self {
        Self { state: committed, entries: VecDeque::new() }
    }

    /// The next entry to propose.
    pub fn poll_entry(&mut self) -> Option<Sequenced> {
        self.entries.pop_front()
    }

    /// Returns the batch's base offset: for a retry, that of the original.
    pub fn append(&mut self, batch: Batch, room: Room, now_ms: i64) -> Result<Offset, PartitionError> {
        if let Novelty::Retry(original) = self.state.producers.check(&batch)? {
            return Ok(original);
        }
        if let Some(open) = batch.producer().and_then(|stamp| self.state.transactions.open_of(stamp.id)) {
            return Err(PartitionError::OutsideTransaction(open.id.producer));
        }
        self.store(Command::Produced { time_ms: now_ms }, batch, room)
    }

    /// The same, for a batch of its producer's transaction `serial`.
    pub fn append_in(
        &mut self,
        serial: Serial,
        batch: Batch,
        room: Room,
        now_ms: i64,
    ) -> Result<Offset, PartitionError> {
        if let Novelty::Retry(original) = self.state.producers.check(&batch)? {
            return Ok(original);
        }
        let producer = batch.producer().ok_or(PartitionError::TransactionOver)?.id;
        self.state.transactions.check(TransactionId { producer, serial })?;
        self.store(Command::Transacted { time_ms: now_ms, serial }, batch, room)
    }

    /// The same, only if the batch would begin at `offset`.
    pub fn append_at(
        &mut self,
        offset: Offset,
        batch: Batch,
        room: Room,
        now_ms: i64,
    ) -> Result<Offset, PartitionError> {
        if offset == self.state.end { self.append(batch, room, now_ms) } else { Err(PartitionError::Overtaken) }
    }

    /// The same, for a runner, unless a later one has fenced this partition.
    pub fn append_for(
        &mut self,
        (source, epoch): (Source, Epoch),
        batch: Batch,
        room: Room,
        now_ms: i64,
    ) -> Result<Offset, PartitionError> {
        if self.state.sinks.epoch(source) > Some(epoch) {
            return Err(PartitionError::Fenced { epoch });
        }
        self.append(batch, room, now_ms)
    }

    /// Returns whether that took a marker.
    pub fn end_transaction(&mut self, id: TransactionId, epoch: i16, verdict: Verdict, now_ms: i64) -> bool {
        let Some(verdict) = self.state.transactions.marker_for(id, verdict) else { return false };
        let marker = Batch::marker(id.producer, epoch, verdict, now_ms);
        self.sequence(Command::Ended { time_ms: now_ms, id, verdict }, Some(marker));
        true
    }

    /// A pipeline that is new here begins at `from`, or else with the first record that is not committed yet.
    pub fn start_runner(&mut self, pipeline: PipelineId, from: Option<Offset>, sinks: Vec<PartitionId>) -> RunnerState {
        let watermark = from.unwrap_or(self.state.stable_below()).max(self.state.start);
        let epoch = self.state.inputs.next_epoch();
        self.sequence(Command::RunnerStarted { pipeline, epoch, watermark, sinks }, None);
        self.state.inputs.runner(pipeline).expect("the runner has just started")
    }

    pub fn advance(
        &mut self,
        pipeline: PipelineId,
        epoch: Epoch,
        watermark: Offset,
        dropped: u64,
    ) -> Result<(), PartitionError> {
        let current = self.state.inputs.check(pipeline, epoch)?;
        if watermark > self.state.end {
            return Err(PartitionError::OffsetOutOfRange { offset: watermark, start: current, end: self.state.end });
        }
        if watermark > current {
            self.sequence(Command::Advanced { pipeline, watermark, dropped }, None);
        }
        Ok(())
    }

    pub fn retire_sinks(
        &mut self,
        pipeline: PipelineId,
        epoch: Epoch,
        sinks: Vec<PartitionId>,
        settled: OffsetSet,
    ) -> Result<(), PartitionError> {
        self.state.inputs.check(pipeline, epoch)?;
        self.sequence(Command::SinksRetired { pipeline, sinks, settled }, None);
        Ok(())
    }

    pub fn fence(&mut self, source: Source, epoch: Epoch) -> Result<Settled, PartitionError> {
        match self.state.sinks.epoch(source) {
            Some(current) if current > epoch => return Err(PartitionError::Fenced { epoch }),
            Some(current) if current == epoch => {}
            _ => self.sequence(Command::Fenced { source, epoch }, None),
        }
        Ok(self.state.sinks.settled(source))
    }

    pub fn settle(&mut self, origin: Origin, batch: Batch, room: Room) -> Result<(), PartitionError> {
        match self.state.sinks.check(&origin)? {
            // The duplicate check: these outcomes are in the log already.
            Overlap::Complete => return Ok(()),
            Overlap::Partial => return Err(PartitionError::PartlySettled),
            Overlap::None => room.check(&batch)?,
        }
        self.sequence(Command::Settled(origin), Some(batch));
        Ok(())
    }

    pub fn note_pushed(&mut self, push: PipelineId, watermark: Offset, dropped: u64) -> Result<(), PartitionError> {
        let epoch = self.state.inputs.runner(push).map(|runner| runner.epoch).unwrap_or_default();
        self.advance(push, epoch, watermark, dropped)
    }

    /// Of two writers that have read the same records, only the first finds the bookmark at `from`.
    pub fn append_pulled(
        &mut self,
        pull: PipelineId,
        from: Option<Bookmark>,
        to: Bookmark,
        batch: Option<Batch>,
        room: Room,
    ) -> Result<(), PartitionError> {
        if self.state.bookmarks.get(&pull) != from.as_ref() {
            return Err(PartitionError::Overtaken);
        }
        batch.iter().try_for_each(|batch| room.check(batch))?;
        self.sequence(Command::Pulled { pull, bookmark: to }, batch);
        Ok(())
    }

    pub fn forget(&mut self, pipeline: PipelineId) {
        if self.state.pipelines().contains(&pipeline) {
            self.sequence(Command::Forgotten { pipeline }, None);
        }
    }

    /// Deletes the records before `start`, or else all of them.
    pub fn delete_before(&mut self, start: Option<Offset>) -> Result<Deletion, PartitionError> {
        let (end, needed_from) = (self.state.end, self.state.needed_from());
        let start = start.unwrap_or(end);
        if !(Offset::ZERO..=end).contains(&start) {
            return Err(PartitionError::OffsetOutOfRange { offset: start, start: self.state.start, end });
        }
        if start > self.state.start {
            if start > needed_from {
                return Ok(Deletion::Refused { needed_from });
            }
            self.sequence(Command::Deleted { start }, None);
        }
        Ok(Deletion::Done)
    }

    pub fn note_compacted(&mut self, milestone: Milestone, expired_ms: i64) {
        if milestone.below > self.state.milestones.reach() {
            self.sequence(Command::Compacted { milestone, expired_ms }, None);
        }
    }

    pub fn note_expired(&mut self, start: Offset) {
        self.sequence(Command::Expired { start: start.min(self.state.needed_from()) }, None);
    }

    fn store(&mut self, command: Command, batch: Batch, room: Room) -> Result<Offset, PartitionError> {
        room.check(&batch)?;
        let base_offset = self.state.end;
        self.sequence(command, Some(batch));
        Ok(base_offset)
    }

    fn sequence(&mut self, command: Command, batch: Option<Batch>) {
        let base_offset = self.state.end;
        self.state.apply(&command, batch.as_ref());
        self.entries.push_back(Sequenced { command, records: batch.map(|batch| (base_offset, batch)) });
    }
}
