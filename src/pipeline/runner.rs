//! One pipeline on one input partition: the exactly-once protocol.
//!
//! A runner *starts* under a new epoch, *fences* its sinks and learns from them what is settled, then *settles*
//! outcomes and *advances* its watermark. It keeps nothing that the logs do not, so after any error it is simply
//! started again. It reads this node's replica of the input, and its orders go to the leaders, wherever they are.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fatwood_storage::Offset;
use fatwood_storage::batch::{self, BatchBuilder};
use futures::future::{BoxFuture, try_join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::{mpsc, watch};

use super::errand::Held;
use super::failure::Halt;
use super::intake::{Arrival, Intake, IntakeError};
use super::site::Site;
use super::stage::Stage;
use super::window::{Advance, Finished, Sink, Window};
use crate::cluster::catalog::PartitionId;
use crate::cluster::{MetadataError, now_ms};
use crate::partition::orders::{AdvanceWatermark, ClaimInput, Fence, FindEnd, Order, RetireSinks, Settle, StartRunner};
use crate::partition::{Epoch, OffsetSet, OrderError, Origin, Partition, PartitionError, Source};

/// Entries of outcomes stay within what consumers fetch from a partition by default.
const ENTRY_BYTES: usize = 1 << 20;
const ADVANCE_PAUSE: Duration = Duration::from_millis(100);
const ARRIVALS_QUEUED_MAX: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum RunnerError {
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error("cannot write to {place}: {cause}")]
    Order { place: String, cause: OrderError },
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error("the pipeline was changed while this runner started")]
    Outdated,
    #[error(transparent)]
    Intake(#[from] IntakeError),
    #[error(transparent)]
    Halted(#[from] Halt),
    #[error("the node is stopping")]
    Drained,
    #[error(
        "the input has lost records that were already answered, so new ones would be taken for them; \
         restore its folder, or delete the pipeline and apply it again"
    )]
    InputRewound,
}

impl RunnerError {
    /// Whether another runner has taken over, which is no failure.
    pub fn is_replacement(&self) -> bool {
        matches!(
            self,
            RunnerError::Outdated | RunnerError::Drained | RunnerError::Order { cause: OrderError::Fenced { .. }, .. }
        )
    }
}

pub struct Runner {
    stage: Arc<Stage>,
    site: Site,
    source: Source,
    epoch: Epoch,
    input: Partition,
    settled: Arc<OffsetSet>,
    /// The last one that the input has committed.
    watermark: watch::Sender<Offset>,
}

/// A write that has committed.
enum Written {
    Outcomes(Sink, OffsetSet),
    Watermark,
}

type Write<'a> = BoxFuture<'a, Result<Written, RunnerError>>;

impl Runner {
    /// Takes over from any earlier runner. Once this returns, that one can write nothing more.
    pub async fn start(stage: Arc<Stage>, site: &Site, source: Source) -> Result<Runner, RunnerError> {
        let Source { pipeline, input: id } = source;
        let input = site.partitions.get(id).ok_or(PartitionError::Closed)?;
        let (start, sinks) =
            (stage.pipeline.start_of(id), Vec::from_iter(stage.sinks().iter().map(|it| it.sink_for(id))));
        // If the leader's own claim came second, it would fence this runner.
        if input.progress(pipeline).is_none() {
            send(site, id, ClaimInput { pipeline, start }).await?;
        }
        let state = send(site, id, StartRunner { pipeline, start, sinks: sinks.clone() }).await?;
        let (epoch, watermark, mut settled) = (state.epoch, state.watermark, state.settled);

        // An outdated runner may have listed a topic after it was released. It wrote nothing there.
        let catalog = site.metadata.catalog();
        let listed = state.sinks.iter().filter(|sink| !catalog.has_deleted(sink.topic));
        let known = try_join_all(listed.map(|&sink| send(site, sink, Fence { source, epoch }))).await?;
        known.iter().for_each(|known| settled.union_with(&known.offsets));
        // What was learnt is whole unless the pipeline had been deleted and forgotten, and these are its sinks unless it
        // had been edited. Either was committed before now.
        site.metadata.sync().await?;
        if !stage.is_current(&site.metadata.catalog()) {
            return Err(RunnerError::Outdated);
        }

        // A sink hears only of watermarks and records that the input has committed, though this replica may not have.
        let last = settled.iter().last().filter(|&last| last >= input.end_offset());
        if known.iter().any(|known| known.floor > watermark)
            || last.is_some() && last >= Some(send(site, id, FindEnd).await?)
        {
            return Err(RunnerError::InputRewound);
        }
        let former = Vec::from_iter(state.sinks.into_iter().filter(|sink| !sinks.contains(sink)));
        if !former.is_empty() {
            send(site, id, RetireSinks { pipeline, epoch, sinks: former, settled: settled.clone() }).await?;
        }
        let (settled, watermark) = (Arc::new(settled), watch::Sender::new(watermark));
        Ok(Runner { stage, site: site.clone(), source, epoch, input, settled, watermark })
    }

    pub async fn run(self) -> Result<Infallible, RunnerError> {
        let (sender, arrivals) = mpsc::channel(ARRIVALS_QUEUED_MAX);
        let (stage, input, courier) = (self.stage.clone(), self.input.clone(), self.site.courier.clone());
        let intake = Intake {
            stage,
            input,
            courier,
            epoch: self.epoch,
            settled: self.settled.clone(),
            sightings: Arc::default(),
        };
        tokio::select! {
            Some(stopped) = self.stage.closing.run_until_cancelled(intake.run(self.watermark.subscribe(), sender)) => Ok(stopped?),
            stopped = self.settle_all(arrivals) => stopped,
        }
    }

    /// Each sink and the watermark have one write under way at most. What finishes meanwhile shares the next.
    /// So it does not matter that calls to another node can overtake each other.
    async fn settle_all(&self, mut arrivals: mpsc::Receiver<Arrival>) -> Result<Infallible, RunnerError> {
        let mut window = Window::new(*self.watermark.borrow(), self.stage.sinks().len());
        let mut running = FuturesUnordered::new();
        let mut writes = FuturesUnordered::<Write>::new();
        let (mut settling, mut advancing) = (vec![false; self.stage.sinks().len()], false);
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
                        let Some::<Held>(held) = held? else { continue };
                        let (sink, bytes) = (held.outcome.sink, held.outcome.bytes());
                        window.finish(offset, Finished { sink, bytes, outcome: held });
                    }
                }
                Some(written) = writes.next() => match written? {
                    Written::Outcomes(sink, offsets) => {
                        window.commit(offsets.iter());
                        settling[sink.0] = false;
                    }
                    Written::Watermark => advancing = false,
                },
                else => return Err(RunnerError::Drained),
            }
            for sink in (0..settling.len()).map(Sink) {
                if !settling[sink.0] {
                    let outcomes = window.take(sink, self.entry_bytes(sink));
                    settling[sink.0] = !outcomes.is_empty();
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
    async fn settle(&self, sink: Sink, outcomes: Vec<(Offset, Held)>) -> Result<Written, RunnerError> {
        let now_ms = now_ms();
        let mut batch = BatchBuilder::new();
        for (_, Held { outcome, .. }) in &outcomes {
            batch.push(now_ms, outcome.key.as_deref(), outcome.value.as_deref(), &outcome.headers);
        }
        let offsets: OffsetSet = outcomes.iter().map(|&(offset, _)| offset).collect();
        let watermark = *self.watermark.borrow();
        let origin = Origin { source: self.source, epoch: self.epoch, offsets: offsets.clone(), watermark };
        send(&self.site, self.stage.sink(sink).sink_for(self.source.input), Settle::new(origin, &batch.finish()))
            .await?;
        let committed = Instant::now();
        outcomes.into_iter().for_each(|(_, held)| held.report(&self.stage, committed));
        Ok(Written::Outcomes(sink, offsets))
    }

    async fn advance(&self, Advance { watermark, dropped }: Advance) -> Result<Written, RunnerError> {
        let Source { pipeline, input } = self.source;
        send(&self.site, input, AdvanceWatermark { pipeline, epoch: self.epoch, watermark, dropped }).await?;
        self.watermark.send_replace(watermark);
        tokio::time::sleep(ADVANCE_PAUSE).await;
        Ok(Written::Watermark)
    }
}

async fn send<O: Order>(site: &Site, to: PartitionId, order: O) -> Result<O::Answer, RunnerError> {
    site.courier
        .send(to, order)
        .await
        .map_err(|cause| RunnerError::Order { place: site.metadata.catalog().partition_name(to), cause })
}
