//! One pipeline on one partition of its input, or of its dead letters: the exactly-once protocol.
//!
//! A runner *starts* under a new epoch, *fences* its sinks and learns from them what is settled, then *settles*
//! outcomes and *advances* its watermark. It keeps nothing that the logs do not, so after any error it is simply
//! started again. It reads this node's replica of the input, and its orders go to the leaders, wherever they are.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fatwood_storage::Offset;
use fatwood_storage::batch::{self, BatchBuilder};
use futures::future::{BoxFuture, try_join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, TryFutureExt};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::errand::Held;
use super::failure::Halt;
use super::feed::{Feed, Lanes};
use super::intake::{Arrival, Intake, IntakeError, Parcel};
use super::pending::{Advance, Finished, Pending, Sink};
use super::quarantine::Isolation;
use super::site::Site;
use super::stage::Stage;
use crate::cluster::catalog::PartitionId;
use crate::cluster::{MetadataError, now_ms};
use crate::manifest::Start;
use crate::partition::orders::{
    AdvanceWatermark, ClaimInput, Fence, FindHeld, Order, RetireSinks, Settle, StartRunner,
};
use crate::partition::{Epoch, OffsetSet, OrderError, Origin, Partition, PartitionError, Source};

/// Entries of outcomes stay within what consumers fetch from a partition by default.
const ENTRY_BYTES: usize = 1 << 20;
/// Before a watermark is written, and after. A caller sends its next record as soon as an outcome has committed, and
/// that record would otherwise wait for the watermark's sync, in the same log.
const ADVANCE_DELAY: Duration = Duration::from_millis(25);
const ADVANCE_PAUSE: Duration = Duration::from_millis(75);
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
            RunnerError::Outdated
                | RunnerError::Drained
                | RunnerError::Order { cause: OrderError::Fenced { .. }, .. }
                | RunnerError::Intake(IntakeError::Closing(OrderError::Fenced { .. }))
                | RunnerError::Halted(Halt::Tokens(OrderError::Fenced { .. }))
        )
    }
}

/// Why a runner has made way for another in the same place.
pub enum Restart {
    /// An isolation has begun or ended.
    Quarantine,
    /// It has met a dead letter that none of its lanes is for.
    Wider,
}

pub struct Runner {
    stage: Arc<Stage>,
    feed: Feed,
    lanes: Lanes,
    epoch: Epoch,
    input: Partition,
    settled: Arc<OffsetSet>,
    /// The last one that the input has committed.
    watermark: watch::Sender<Offset>,
    /// Whether all that is left are windows that will not close.
    is_idle: AtomicBool,
}

/// A write that has committed, or the delay before one. A window has `arrived` under its first offset alone.
enum Written {
    Outcomes { lane: usize, arrived: Vec<Offset> },
    Delay,
    Watermark,
}

type Write<'a> = BoxFuture<'a, Result<Written, RunnerError>>;

impl Runner {
    /// Takes over from any earlier runner. Once this returns, that one can write nothing more.
    pub async fn start(stage: Arc<Stage>, feed: Feed) -> Result<Runner, RunnerError> {
        let (site, source @ Source { pipeline, input: id }) = (&stage.site, feed.source);
        let input = site.partitions.get(id).ok_or(PartitionError::Closed)?;
        let start = if feed.is_redrive { Start::Earliest } else { stage.pipeline.start_of(id) };
        let lanes = feed.lanes(stage.sinks());
        let sinks = Vec::from_iter(lanes.partitions.iter().map(|&(_, partition)| partition));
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
        // What was learnt is whole unless the pipeline or the redrive was gone and forgotten, and these are its sinks
        // unless it had been edited. Either was committed before now.
        site.metadata.sync().await?;
        let catalog = site.metadata.catalog();
        let is_over = feed.is_redrive && catalog.redrive(stage.pipeline.id).is_none_or(|now| now.id != pipeline);
        if is_over || !stage.is_current(&catalog) {
            return Err(RunnerError::Outdated);
        }

        // A sink hears only of watermarks and records that the input has committed, though this replica may not have.
        let last = settled.iter().last().filter(|&last| last >= input.end_offset());
        if known.iter().any(|known| known.floor > watermark)
            || last.is_some() && last >= Some(send(site, id, FindHeld).await?.end)
        {
            return Err(RunnerError::InputRewound);
        }
        let former = Vec::from_iter(state.sinks.into_iter().filter(|sink| !sinks.contains(sink)));
        if !former.is_empty() {
            send(site, id, RetireSinks { pipeline, epoch, sinks: former, settled: settled.clone() }).await?;
        }
        let (settled, watermark) = (Arc::new(settled), watch::Sender::new(watermark));
        Ok(Runner { stage, feed, lanes, epoch, input, settled, watermark, is_idle: false.into() })
    }

    pub async fn run(self) -> Result<Restart, RunnerError> {
        let (quarantine, Feed { source, range, .. }) = (&self.stage.site.quarantine, &self.feed);
        let watermark = || range.start.max(*self.watermark.borrow());
        // Feedback that waits for its result holds a joiner's progress still, which says nothing of who crashed.
        let end = if self.stage.joiner.is_some() { watermark() } else { range.end.min(self.input.stable_offset()) };
        let backlog = watermark()..end;
        let Some(isolation) = quarantine.examine(*source, backlog).await.map(Arc::new) else {
            return quarantine.at_full_speed(self.work(None)).await.unwrap_or(Ok(Restart::Quarantine));
        };
        let (pipeline, partition) =
            (&self.stage.pipeline.name, self.stage.site.metadata.catalog().partition_name(source.input));
        tracing::warn!(%pipeline, %partition, "the node keeps crashing at offset {}, so records run alone", watermark());
        let is_held_up = || self.stage.outage().is_some() || self.is_idle.load(Ordering::Relaxed);
        let condemned = tokio::select! {
            stopped = self.work(Some(isolation.clone())) => return stopped,
            condemned = isolation.ended(watermark, is_held_up) => condemned,
        };
        match condemned {
            Some(offset) => tracing::warn!(%pipeline, %partition, "offset {offset} crashed it, and is a dead letter"),
            None => tracing::info!(%pipeline, %partition, "no record has crashed it alone, so full speed returns"),
        }
        Ok(Restart::Quarantine)
    }

    async fn work(&self, isolation: Option<Arc<Isolation>>) -> Result<Restart, RunnerError> {
        let (sender, arrivals) = mpsc::channel(ARRIVALS_QUEUED_MAX);
        let intake = Intake {
            stage: self.stage.clone(),
            feed: self.feed.clone(),
            input: self.input.clone(),
            epoch: self.epoch,
            settled: self.settled.clone(),
            sightings: Arc::default(),
            isolation,
        };
        let reading = self.stage.closing.run_until_cancelled(intake.run(self.watermark.subscribe(), sender));
        tokio::select! {
            Some(Err(error)) = reading => Err(error.into()),
            stopped = self.settle_all(arrivals) => stopped,
        }
    }

    /// Each lane and the watermark have one write under way at most. What finishes meanwhile shares the next.
    /// So it does not matter that calls to another node can overtake each other.
    async fn settle_all(&self, mut arrivals: mpsc::Receiver<Arrival>) -> Result<Restart, RunnerError> {
        // Each lane counts as a sink of its own.
        let mut pending = Pending::new(*self.watermark.borrow(), self.lanes.partitions.len());
        let mut running = FuturesUnordered::new();
        let mut writes = FuturesUnordered::<Write>::new();
        let (mut settling, mut advancing) = (vec![false; self.lanes.partitions.len()], false);
        let mut has_all_cuts = false;
        let label = |offset: Offset, origin: u32| move |parcel| (offset, origin, parcel);
        loop {
            tokio::select! {
                Some(arrival) = arrivals.recv() => match arrival {
                    Arrival::Settled(offset) => pending.pass(offset),
                    Arrival::Dropped(offset) => pending.discard(offset),
                    Arrival::Held(offset) => pending.hold(offset),
                    Arrival::Idle => has_all_cuts = true,
                    Arrival::Started { origin, .. } | Arrival::Cut { origin, .. } if !self.lanes.serve(origin) => {
                        return Ok(Restart::Wider);
                    }
                    Arrival::Started { offset, origin, key, outcome } => {
                        pending.admit(offset, key);
                        let parcel = outcome.map_ok(|held| held.map(Parcel::from));
                        running.push(parcel.left_future().map(label(offset, origin)));
                    }
                    Arrival::Cut { first, origin, key, outcome } => {
                        pending.admit(first, Some(key));
                        running.push(outcome.right_future().map(label(first, origin)));
                    }
                },
                Some(first) = running.next() => {
                    let also_finished = std::iter::from_fn(|| running.next().now_or_never().flatten());
                    for (offset, origin, parcel) in [first].into_iter().chain(also_finished) {
                        let Some::<Parcel>(parcel) = parcel? else { continue };
                        let (sink, bytes) = (Sink(self.lanes.of(parcel.held.outcome.sink, origin)), parcel.bytes());
                        pending.finish(offset, Finished { sink, bytes, outcome: parcel });
                    }
                }
                Some(written) = writes.next() => match written? {
                    Written::Outcomes { lane, arrived } => {
                        pending.commit(arrived);
                        settling[lane] = false;
                    }
                    Written::Delay => writes.push(self.advance(pending.advance()).boxed()),
                    Written::Watermark => advancing = false,
                },
                else => return Err(RunnerError::Drained),
            }
            for (lane, &(sink, _)) in self.lanes.partitions.iter().enumerate() {
                if !settling[lane] {
                    let outcomes = pending.take(Sink(lane), self.entry_bytes(sink));
                    settling[lane] = !outcomes.is_empty();
                    writes.extend((!outcomes.is_empty()).then(|| self.settle(lane, outcomes).boxed()));
                }
            }
            if !advancing && pending.watermark() > *self.watermark.borrow() {
                advancing = true;
                writes.push(sleep(ADVANCE_DELAY).map(|()| Ok(Written::Delay)).boxed());
            }
            if has_all_cuts && !advancing && pending.is_idle() {
                self.is_idle.store(true, Ordering::Relaxed);
            }
        }
    }

    fn entry_bytes(&self, sink: Sink) -> usize {
        self.stage.sink(sink).settings.max_batch_bytes.min(ENTRY_BYTES).saturating_sub(batch::HEADER_BYTES)
    }

    /// Writes the outcomes and the fact that their inputs are done as one entry.
    async fn settle(&self, lane: usize, outcomes: Vec<(Offset, Parcel)>) -> Result<Written, RunnerError> {
        if let Some(indexer) = &self.stage.indexer {
            let outcomes = Vec::from_iter(outcomes.iter().map(|(_, parcel)| &parcel.held.outcome));
            let withdrawn = indexer.withdraw(&self.stage, (self.feed.source, self.epoch), outcomes).await;
            let place = || self.stage.pipeline.spec.output.to_string();
            withdrawn.map_err(|cause| RunnerError::Order { place: place(), cause })?;
        }
        let now_ms = now_ms();
        let mut batch = BatchBuilder::new();
        for Held { outcome, .. } in outcomes.iter().flat_map(|(_, parcel)| parcel.contents()) {
            batch.push(now_ms, outcome.key.as_deref(), outcome.value.as_deref(), &outcome.headers);
        }
        let arrived = Vec::from_iter(outcomes.iter().map(|&(offset, _)| offset));
        let offsets = arrived.iter().copied().chain(outcomes.iter().flat_map(|(_, parcel)| parcel.offsets())).collect();
        let watermark = *self.watermark.borrow();
        let origin = Origin { source: self.feed.source, epoch: self.epoch, offsets, watermark };
        send(&self.stage.site, self.lanes.partitions[lane].1, Settle::new(origin, &batch.finish())).await?;
        let committed = Instant::now();
        let written = outcomes.into_iter().flat_map(|(_, parcel)| parcel.into_contents());
        written.for_each(|held| held.report(&self.stage, committed));
        Ok(Written::Outcomes { lane, arrived })
    }

    async fn advance(&self, Advance { watermark, dropped }: Advance) -> Result<Written, RunnerError> {
        let Source { pipeline, input } = self.feed.source;
        send(&self.stage.site, input, AdvanceWatermark { pipeline, epoch: self.epoch, watermark, dropped }).await?;
        self.watermark.send_replace(watermark);
        sleep(ADVANCE_PAUSE).await;
        Ok(Written::Watermark)
    }
}

async fn send<O: Order>(site: &Site, to: PartitionId, order: O) -> Result<O::Answer, RunnerError> {
    site.courier
        .send(to, order)
        .await
        .map_err(|cause| RunnerError::Order { place: site.metadata.catalog().partition_name(to), cause })
}
