//! Replicated partitions: a Raft group each, with a sequencer in front and the committed state behind.
//!
//! A write goes from a [`Partition`] handle to that partition's `writer` task, where the `sequencer` checks it and
//! gives it offsets. Raft stores and commits it, the `replica` applies it to the committed `state`, and only then is
//! it answered and readable. [`Partitions`] keeps this node's replicas in step with the catalog.

mod backup;
mod compaction;
mod courier;
mod duty;
mod error;
#[cfg(test)]
pub mod fixture;
mod folders;
mod handle;
mod keeper;
mod offset_set;
pub mod orders;
mod partitioner;
mod policy;
mod replica;
mod salvage;
mod scan;
mod scribe;
mod sequencer;
mod set;
mod space;
mod state;
mod stock;
mod tenure;
#[cfg(test)]
mod tests;
mod traffic;
mod transactions;
mod trim;
mod windows;
mod writer;

pub use backup::{MakeCut, Rebuild, Replay, TakeBaseline};
pub use courier::Courier;
pub use error::{OrderError, PartitionError, PartitionsError};
pub use handle::Partition;
pub use offset_set::OffsetSet;
pub use partitioner::partition_of;
pub use salvage::{Holding, Salvage, SalvageError};
pub use scan::{Mark, Scan};
pub use scribe::{Enlist, Scribe};
pub use set::Partitions;
pub use space::Usage;
pub use state::{Aborted, Bookmark, OpenTransaction, ProducerSummary, Serial, TransactionId};
pub use state::{Closing, Cut, Epoch, Incarnation, Origin, Progress, RunnerState, Settled, Source, Standing};
pub use stock::{Label, Stock};
pub use tenure::Tenure;
pub use traffic::Traffic;
pub use transactions::Stable;
pub use trim::Deletion;
pub use windows::{CloseOnSilence, CloseWindows, FindClosings};
pub use writer::Ticket;
