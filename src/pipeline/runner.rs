//! One pipeline on one input partition: the exactly-once protocol.
//!
//! A runner *starts* under a new epoch, *fences* its sinks and learns from them what is settled, then *settles*
//! outcomes and *advances* its watermark. It keeps nothing that the logs do not, so after any error it is simply
//! started again.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use fatwood_engine::ModelError;
use fatwood_storage::Offset;
use fatwood_storage::batch::{self, BatchBuilder};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::{mpsc, watch};

use super::intake::{Arrival, Held, Intake, IntakeError};
use super::stage::Stage;
use super::window::{Advance, Finished, Sink, Window};
use crate::cluster::catalog::PartitionId;
use crate::cluster::now_ms;
use crate::partition::{Epoch, OffsetSet, Origin, Partition, PartitionError, Partitions, Source};

/// Entries of outcomes stay within what consumers fetch from a partition by default.
const ENTRY_BYTES: usize = 1 << 20;
const ADVANCE_PAUSE: Duration = Duration::from_millis(100);
const ARRIVALS_QUEUED_MAX: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum RunnerError {
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Intake(#[from] IntakeError),
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(
        "the input has lost records that were already answered, so new ones would be taken for them; \
         restore its folder, or delete the pipeline and apply it again"
    )]
    InputRewound,
}

pub struct Runner {
    stage: Arc<Stage>,
    source: Source,
    epoch: Epoch,
    input: Partition,
    sinks: [Partition; 2],
    settled: Arc<OffsetSet>,
    /// The last one that the input has committed.
    watermark: watch::Sender<Offset>,
}

/// A write that has committed.
enum Written {
    Outcomes(Sink, OffsetSet),
    Watermark,
}

type Write<'a> = BoxFuture<'a, Result<Written, PartitionError>>;

impl Runner {
    /// Takes over from any earlier runner. Once this returns, that one can write nothing more.
    pub async fn start(stage: Arc<Stage>, partitions: &Partitions, id: PartitionId) -> Result<Runner, RunnerError> {
        let open = |id| partitions.get(id).ok_or(PartitionError::Closed);
        let source = Source { pipeline: stage.pipeline.id, input: id };
        let input = open(id)?;
        let sinks = Sink::ALL.map(|sink| stage.sink(sink).sink_for(id));
        let state = input.start_runner(source.pipeline, stage.pipeline.start_of(id), sinks.to_vec()).await?;

        let (mut settled, watermark) = (state.settled, state.watermark);
        for &sink in &state.sinks {
            let known = open(sink)?.fence(source, state.epoch).await?;
            // A sink hears only of watermarks and records that the input has committed.
            if known.floor > watermark || known.offsets.iter().any(|offset| offset >= input.end_offset()) {
                return Err(RunnerError::InputRewound);
            }
            settled.union_with(&known.offsets);
        }
        let former: Vec<_> = state.sinks.into_iter().filter(|sink| !sinks.contains(sink)).collect();
        if !former.is_empty() {
            input.retire_sinks(source.pipeline, state.epoch, former, settled.clone()).await?;
        }
        let sinks = [open(sinks[0])?, open(sinks[1])?];
        let (settled, watermark) = (Arc::new(settled), watch::Sender::new(watermark));
        Ok(Runner { stage, source, epoch: state.epoch, input, sinks, settled, watermark })
    }

    pub async fn run(self) -> Result<Infallible, RunnerError> {
        let (sender, arrivals) = mpsc::channel(ARRIVALS_QUEUED_MAX);
        let intake = Intake { stage: self.stage.clone(), input: self.input.clone(), settled: self.settled.clone() };
        tokio::select! {
            stopped = intake.run(self.watermark.subscribe(), sender) => Ok(stopped?),
            stopped = self.settle_all(arrivals) => stopped,
        }
    }

    /// Each sink and the watermark have one write under way at most. What finishes meanwhile shares the next.
    async fn settle_all(&self, mut arrivals: mpsc::Receiver<Arrival>) -> Result<Infallible, RunnerError> {
        let mut window = Window::new(*self.watermark.borrow());
        let mut running = FuturesUnordered::new();
        let mut writes = FuturesUnordered::<Write>::new();
        let (mut settling, mut advancing) = ([false; 2], false);
        loop {
            tokio::select! {
                Some(arrival) = arrivals.recv() => match arrival {
                    Arrival::Settled(offset) => window.pass(offset),
                    Arrival::Dropped(offset) => window.discard(offset),
                    Arrival::Started { offset, key, outcome } => {
                        window.admit(offset, key);
                        running.push(outcome.map(move |outcome| (offset, outcome)));
                    }
                },
                Some(first) = running.next() => {
                    let also_finished = std::iter::from_fn(|| running.next().now_or_never().flatten());
                    for (offset, held) in [first].into_iter().chain(also_finished) {
                        let held: Held = held?;
                        let (sink, bytes) = (held.outcome.sink(), held.outcome.bytes());
                        window.finish(offset, Finished { sink, bytes, outcome: held });
                    }
                }
                Some(written) = writes.next() => match written? {
                    Written::Outcomes(sink, offsets) => {
                        window.commit(offsets.iter());
                        settling[sink as usize] = false;
                    }
                    Written::Watermark => advancing = false,
                },
            }
            for sink in Sink::ALL {
                if !settling[sink as usize] {
                    let outcomes = window.take(sink, self.entry_bytes(sink));
                    settling[sink as usize] = !outcomes.is_empty();
                    writes.extend((!outcomes.is_empty()).then(|| self.settle(sink, outcomes).boxed()));
                }
            }
            if !advancing && window.watermark() > *self.watermark.borrow() {
                advancing = true;
                writes.push(self.advance(window.advance()).boxed());
            }
        }
    }

    fn entry_bytes(&self, sink: Sink) -> usize {
        self.stage.sink(sink).settings.max_batch_bytes.min(ENTRY_BYTES).saturating_sub(batch::HEADER_BYTES)
    }

    /// Writes the outcomes and the fact that their inputs are done as one entry.
    async fn settle(&self, sink: Sink, outcomes: Vec<(Offset, Held)>) -> Result<Written, PartitionError> {
        let now_ms = now_ms();
        let mut batch = BatchBuilder::new();
        for (_, Held { outcome, .. }) in &outcomes {
            batch.push(now_ms, outcome.key.as_deref(), outcome.value.as_deref(), &outcome.headers);
        }
        let offsets: OffsetSet = outcomes.iter().map(|&(offset, _)| offset).collect();
        let watermark = *self.watermark.borrow();
        let origin = Origin { source: self.source, epoch: self.epoch, offsets: offsets.clone(), watermark };
        self.sinks[sink as usize].settle(origin, batch.finish()).await?;
        outcomes.iter().for_each(|(_, held)| self.stage.metrics.count(held.outcome.failure));
        Ok(Written::Outcomes(sink, offsets))
    }

    async fn advance(&self, Advance { watermark, dropped }: Advance) -> Result<Written, PartitionError> {
        self.input.advance(self.source.pipeline, self.epoch, watermark, dropped).await?;
        self.watermark.send_replace(watermark);
        tokio::time::sleep(ADVANCE_PAUSE).await;
        Ok(Written::Watermark)
    }
}
