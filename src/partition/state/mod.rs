//! What a partition knows besides its records, and the commands in its log that change it.
//!
//! Every replica applies the same commands to reach the same [`State`], and applying never refuses one: the
//! sequencer has checked it already.
//!
//! Commands and checkpoints are stored with postcard, which writes positions and no names. So a type in this folder
//! never changes once released: a new shape is a new variant at the end of [`Command`] or [`Checkpoint`].

mod bookmarks;
mod closings;
mod inputs;
mod milestones;
mod producers;
mod restore;
mod rewind;
mod sinks;
mod transactions;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, Verdict};
use serde::{Deserialize, Serialize};

pub use self::bookmarks::Bookmark;
pub use self::closings::Closing;
pub(super) use self::closings::Closings;
pub use self::inputs::{Epoch, Progress, RunnerState};
pub(super) use self::milestones::{Milestone, Milestones};
pub(super) use self::producers::Novelty;
pub use self::producers::ProducerSummary;
pub(super) use self::restore::Trace;
pub use self::restore::{Cut, Standing};
pub use self::rewind::Incarnation;
pub(super) use self::rewind::{Plan, Remnant, Rewind};
pub(super) use self::sinks::Overlap;
pub use self::sinks::{Origin, Settled, Source};
pub(super) use self::transactions::ABORTED_MAX;
pub use self::transactions::{Aborted, OpenTransaction, Serial, TransactionId};
use self::{bookmarks::Bookmarks, inputs::Inputs, producers::Producers, sinks::Sinks, transactions::Transactions};
use super::OffsetSet;
use crate::cluster::catalog::{PartitionId, PipelineId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Command {
    /// A producer's batch. The time is the leader's, so that every replica expires the same producers.
    Produced {
        time_ms: i64,
    },
    /// A batch of a pipeline's outcomes: the result and the progress in one write.
    Settled(Origin),
    Fenced {
        source: Source,
        epoch: Epoch,
    },
    RunnerStarted {
        pipeline: PipelineId,
        epoch: Epoch,
        watermark: Offset,
        sinks: Vec<PartitionId>,
    },
    Advanced {
        pipeline: PipelineId,
        watermark: Offset,
        dropped: u64,
    },
    SinksRetired {
        pipeline: PipelineId,
        sinks: Vec<PartitionId>,
        settled: OffsetSet,
    },
    Forgotten {
        pipeline: PipelineId,
    },
    /// Recovery has found the log to end here, though it may have gone further.
    Rewound(Rewind),
    /// A backup ended the log here. No runner from before may be alive, since their fences are lifted.
    Restored {
        incarnation: Incarnation,
        standing: Standing,
    },
    /// The records before `start` are deleted.
    Deleted {
        start: Offset,
    },
    /// Every replica has been compacted this far. Tombstones that were passed by `expired_ms` may go.
    Compacted {
        milestone: Milestone,
        expired_ms: i64,
    },
    /// A producer's batch in a transaction.
    Transacted {
        time_ms: i64,
        serial: Serial,
    },
    /// With the transaction's marker as its batch.
    Ended {
        time_ms: i64,
        id: TransactionId,
        verdict: Verdict,
    },
    /// The leader's retention has removed the records before `start`, and aborted transactions with them.
    Expired {
        start: Offset,
    },
    /// With the records that a mirror has copied on its way to the bookmark, if there are any.
    Pulled {
        pull: PipelineId,
        bookmark: Bookmark,
    },
    WindowsClosed {
        pipeline: PipelineId,
        closings: Vec<Closing>,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Checkpoint<'a> {
    V1(Cow<'a, State>),
    /// With the state's incarnations. Only a log that was rewound needs it.
    V2(Cow<'a, State>, BTreeMap<Offset, Incarnation>),
    /// With its start and its milestones too, if it has either.
    V3(Cow<'a, State>, BTreeMap<Offset, Incarnation>, Offset, Milestones),
    /// With its transactions too, if it has had any.
    V4(Cow<'a, State>, BTreeMap<Offset, Incarnation>, Offset, Milestones, Cow<'a, Transactions>),
    /// With its bookmarks too, if a mirror pulls into it.
    V5(Cow<'a, State>, BTreeMap<Offset, Incarnation>, Offset, Milestones, Cow<'a, Transactions>, Bookmarks),
    /// One of the above, with its closings too, if a pipeline with windows reads it.
    V6(Box<Checkpoint<'a>>, Cow<'a, BTreeMap<PipelineId, Closings>>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    /// The offset that the next record gets.
    pub end: Offset,
    pub producers: Producers,
    pub inputs: Inputs,
    pub sinks: Sinks,
    /// Each under the offset at which it begins.
    #[serde(skip)]
    incarnations: BTreeMap<Offset, Incarnation>,
    /// Records before this were deleted on request. Retention may have taken more.
    #[serde(skip)]
    pub start: Offset,
    #[serde(skip)]
    pub milestones: Milestones,
    #[serde(skip)]
    pub transactions: Transactions,
    #[serde(skip)]
    pub bookmarks: Bookmarks,
    #[serde(skip)]
    pub closings: BTreeMap<PipelineId, Closings>,
}

impl<'a> From<&'a State> for Checkpoint<'a> {
    fn from(state: &'a State) -> Checkpoint<'a> {
        let (core, incarnations, milestones) =
            (Cow::Borrowed(state), state.incarnations.clone(), state.milestones.clone());
        let transactions = Cow::Borrowed(&state.transactions);
        let checkpoint = if !state.bookmarks.is_empty() {
            Checkpoint::V5(core, incarnations, state.start, milestones, transactions, state.bookmarks.clone())
        } else if state.transactions != Transactions::default() {
            Checkpoint::V4(core, incarnations, state.start, milestones, transactions)
        } else if state.start > Offset::ZERO || milestones.reach() > Offset::ZERO {
            Checkpoint::V3(core, incarnations, state.start, milestones)
        } else if incarnations.is_empty() {
            Checkpoint::V1(core)
        } else {
            Checkpoint::V2(core, incarnations)
        };
        match state.closings.is_empty() {
            true => checkpoint,
            false => Checkpoint::V6(Box::new(checkpoint), Cow::Borrowed(&state.closings)),
        }
    }
}

impl From<Checkpoint<'_>> for State {
    fn from(checkpoint: Checkpoint) -> State {
        match checkpoint {
            Checkpoint::V1(state) => state.into_owned(),
            Checkpoint::V2(state, incarnations) => State { incarnations, ..state.into_owned() },
            Checkpoint::V3(state, incarnations, start, milestones) => {
                State { incarnations, start, milestones, ..state.into_owned() }
            }
            Checkpoint::V4(state, incarnations, start, milestones, transactions) => {
                State { incarnations, start, milestones, transactions: transactions.into_owned(), ..state.into_owned() }
            }
            Checkpoint::V5(state, incarnations, start, milestones, transactions, bookmarks) => {
                State { bookmarks, ..Checkpoint::V4(state, incarnations, start, milestones, transactions).into() }
            }
            Checkpoint::V6(rest, closings) => State { closings: closings.into_owned(), ..(*rest).into() },
        }
    }
}

impl State {
    /// Applies one entry. Its batch, if it has one, takes the offsets from `end` on.
    pub fn apply(&mut self, command: &Command, batch: Option<&Batch>) {
        match command {
            Command::Produced { time_ms } => {
                if let Some(batch) = batch {
                    self.producers.record(batch, self.end, *time_ms);
                }
            }
            Command::Settled(origin) => self.sinks.settle(origin),
            Command::Fenced { source, epoch } => self.sinks.fence(*source, *epoch),
            Command::RunnerStarted { pipeline, epoch, watermark, sinks } => {
                self.inputs.start(*pipeline, *epoch, *watermark, sinks);
            }
            Command::Advanced { pipeline, watermark, dropped } => {
                self.inputs.advance(*pipeline, *watermark, *dropped);
                self.closings.entry(*pipeline).and_modify(|closings| closings.forget_below(*watermark));
            }
            Command::SinksRetired { pipeline, sinks, settled } => self.inputs.retire(*pipeline, sinks, settled),
            Command::Forgotten { pipeline } => {
                self.inputs.forget(*pipeline);
                self.sinks.forget(*pipeline);
                self.bookmarks.remove(pipeline);
                self.closings.remove(pipeline);
            }
            Command::Rewound(Rewind { incarnation, readers, ends }) => {
                self.incarnations.insert(self.end, *incarnation);
                readers.iter().for_each(|(pipeline, settled)| self.inputs.resume(*pipeline, settled));
                self.sinks.rewind(ends);
            }
            Command::Restored { incarnation, standing } => {
                self.incarnations.insert(self.end, *incarnation);
                standing.readers.iter().for_each(|(pipeline, resume)| self.inputs.restore(*pipeline, resume.clone()));
                // A deletion during the backup may have passed records whose outcomes it lacks.
                self.start = standing.readers.values().map(|resume| resume.watermark).fold(self.start, Ord::min);
                self.sinks = Sinks::unfenced(&standing.sinks);
            }
            Command::Deleted { start } => self.start = *start,
            Command::Compacted { milestone, expired_ms } => {
                self.milestones.add(*milestone, *expired_ms);
                self.transactions.forget_aborts(milestone.below);
            }
            Command::Transacted { time_ms, serial } => {
                if let Some((batch, stamp)) = batch.and_then(|batch| Some((batch, batch.producer()?))) {
                    self.producers.record(batch, self.end, *time_ms);
                    self.transactions.join(
                        TransactionId { producer: stamp.id, serial: *serial },
                        stamp.epoch,
                        self.end,
                    );
                }
            }
            Command::Ended { time_ms, id, verdict } => self.transactions.end(*id, *verdict, self.end, *time_ms),
            Command::Expired { start } => {
                // A replica that still holds those records must not serve them as committed.
                self.start = self.start.max(*start);
                self.transactions.forget_aborts(*start);
            }
            Command::Pulled { pull, bookmark } => _ = self.bookmarks.insert(*pull, *bookmark),
            Command::WindowsClosed { pipeline, closings } => {
                self.closings.entry(*pipeline).or_default().extend(closings.iter().copied());
            }
        }
        if let Some(batch) = batch {
            self.end = self.end + i64::from(batch.record_count());
        }
    }

    /// The limit on deleting: from here on, a pipeline still needs every record.
    pub fn needed_from(&self) -> Offset {
        self.inputs.lowest_watermark().unwrap_or(self.end)
    }

    /// From here on, records may yet be aborted.
    pub fn stable_below(&self) -> Offset {
        self.transactions.first_open().unwrap_or(self.end)
    }

    /// The limit on compaction: from here on, every record must stay as it is.
    pub fn final_below(&self) -> Offset {
        self.needed_from().min(self.stable_below())
    }

    pub fn incarnation(&self, offset: Offset) -> Option<Incarnation> {
        self.incarnations.range(..=offset).next_back().map(|(_, &incarnation)| incarnation)
    }

    /// The pipelines that read from this partition.
    pub fn readers(&self) -> BTreeSet<PipelineId> {
        self.inputs.pipelines().collect()
    }

    /// The pipelines and the mirrors' flows that read from this partition or write to it.
    pub fn pipelines(&self) -> BTreeSet<PipelineId> {
        self.inputs.pipelines().chain(self.sinks.pipelines()).chain(self.bookmarks.keys().copied()).collect()
    }
}
