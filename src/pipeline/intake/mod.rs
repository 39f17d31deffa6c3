//! The reading half of a runner: from the input's log to the gate, as far ahead as memory and the span allow.
//!
//! `reading` takes records from the log while its `lead` on the watermark is short enough. Each gets a `draft`, from
//! which `starting` makes an arrival. With windows, `windowing` reads instead, and `releasing` makes the arrivals.

mod draft;
mod lead;
mod parcel;
mod reading;
mod releasing;
mod starting;
mod windowing;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::BatchError;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

pub use self::parcel::Parcel;
use super::errand::Held;
use super::failure::Halt;
use super::feed::Feed;
use super::quarantine::Isolation;
use super::sightings::Sightings;
use super::stage::Stage;
use super::superseded;
use crate::partition::{Epoch, OffsetSet, OrderError, Partition, PartitionError};

#[derive(Debug, thiserror::Error)]
pub enum IntakeError {
    #[error("cannot read the input: {0}")]
    Read(#[from] PartitionError),
    #[error("cannot read the input: {0}")]
    Batch(#[from] BatchError),
    #[error("cannot read the input from its leader: {0}")]
    Leader(#[from] OrderError),
    #[error("cannot close windows in the input: {0}")]
    Closing(OrderError),
    #[error("records from offset {0} on have left the input since their window took them")]
    Vanished(Offset),
}

/// The next record of the input, and what became of it.
pub enum Arrival {
    /// Or the last of some offsets that need no outcome: compacted, aborted, a marker, or no part of the redrive.
    Settled(Offset),
    Dropped(Offset),
    /// The future gives no outcome if the gate closes before the record's turn.
    Started {
        offset: Offset,
        /// The partition of the pipeline's input that it first came from.
        origin: u32,
        key: Option<Bytes>,
        outcome: BoxFuture<'static, Result<Option<Held>, Halt>>,
    },
    /// It begins a window, or a cut of its own, which arrives later.
    Held(Offset),
    /// Like `Started`, for the cut that begins with a record that was held.
    Cut {
        first: Offset,
        origin: u32,
        key: Bytes,
        outcome: BoxFuture<'static, Result<Option<Parcel>, Halt>>,
    },
    /// No more cuts will come.
    Idle,
}

#[derive(Clone)]
pub struct Intake {
    pub stage: Arc<Stage>,
    pub feed: Feed,
    pub input: Partition,
    pub epoch: Epoch,
    /// What earlier runners settled above the watermark.
    pub settled: Arc<OffsetSet>,
    pub sightings: Arc<Mutex<Sightings>>,
    pub isolation: Option<Arc<Isolation>>,
}

impl Intake {
    /// Reads from the committed `watermark` onwards, for as long as the input is open. A replica that is behind it is
    /// waited for.
    pub async fn run(
        mut self,
        watermark: watch::Receiver<Offset>,
        arrivals: mpsc::Sender<Arrival>,
    ) -> Result<Infallible, IntakeError> {
        if let Some(spec) = self.stage.pipeline.spec.window {
            return self.read_windows(spec, watermark, arrivals).await;
        }
        if self.feed.is_compacted {
            let from = *watermark.borrow();
            self.settled = Arc::new(superseded::add_to(&self.settled, &self.input, from).await?);
        }
        tokio::select! {
            biased;
            closed = self.watch_input() => Ok(closed?),
            stopped = self.read_all(watermark, arrivals) => stopped,
        }
    }

    /// Goes on while reading is held back, so that a record's wait counts from when it was committed.
    async fn watch_input(&self) -> Result<Infallible, PartitionError> {
        let mut end = self.input.watch_end();
        loop {
            self.sightings.lock().note(self.input.stable_offset(), Instant::now());
            end.changed().await.map_err(|_| PartitionError::Closed)?;
        }
    }
}
