//! The reading half of a runner: from the input's log to the gate, as far ahead as memory and the span allow.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchError, Record};
use futures::FutureExt;
use futures::future::{self, BoxFuture};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::errand::{Errand, Held};
use super::failure::{Failure, Halt};
use super::feed::Feed;
use super::gate::Claim;
use super::lead::Lead;
use super::memory::{detach, size_of_record};
use super::outcome::{OutcomeId, Product, check_key};
use super::quarantine::Isolation;
use super::sightings::Sightings;
use super::stage::Stage;
use super::timeline::Timeline;
use super::window::Sink;
use super::{journey, redrive, superseded, workshop};
use crate::partition::orders::{Expired, ReadExpired};
use crate::partition::{Epoch, OffsetSet, OrderError, Partition, PartitionError};

const READ_BYTES: usize = 256 << 10;
/// Records are decoded and sorted this many at a time.
const CHUNK_RECORDS: usize = 256;
/// How many records a runner hands on before it lets another partition have its turn to read.
const TURN_RECORDS: i64 = 256;
const EXPIRED_RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum IntakeError {
    #[error("cannot read the input: {0}")]
    Read(#[from] PartitionError),
    #[error("cannot read the input: {0}")]
    Batch(#[from] BatchError),
    #[error("cannot read the input from its leader: {0}")]
    Leader(#[from] OrderError),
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

/// A record after the steps that need only the processor.
enum Draft {
    Settled,
    Dropped,
    Due(OutcomeId, Timeline, Fate),
    /// In an isolation, even those steps wait until it is alone.
    Suspect(Arc<Isolation>, OutcomeId),
}

enum Fate {
    /// One for a compacted output.
    Tombstone,
    Failed(Failure),
    Shaped(Product),
    Waiting(Claim),
}

enum Read {
    Batches(Vec<Batch>),
    /// They had expired before the pipeline was made, and count as dropped.
    GoneUntil(Offset),
}

type Records = Box<dyn Iterator<Item = Result<Record, BatchError>> + Send>;

impl Intake {
    /// Reads from the committed `watermark` onwards, for as long as the input is open. A replica that is behind it is
    /// waited for.
    pub async fn run(
        mut self,
        watermark: watch::Receiver<Offset>,
        arrivals: mpsc::Sender<Arrival>,
    ) -> Result<Infallible, IntakeError> {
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

    async fn read_all(
        &self,
        watermark: watch::Receiver<Offset>,
        arrivals: mpsc::Sender<Arrival>,
    ) -> Result<Infallible, IntakeError> {
        let mut next = *watermark.borrow();
        let mut lead = Lead::new(watermark, arrivals);
        let Range { start, end } = self.feed.range;
        if next < start {
            lead.hand_on(start + -1, async { Arrival::Settled(start + -1) }).await?;
            next = start;
        }
        while next < end {
            self.input.await_stable(next).await?;
            let _turn = self.stage.turn_to_read().await;
            let batches = match self.read(next).await? {
                Read::Batches(batches) => batches,
                Read::GoneUntil(start) => {
                    while next < start.min(end) {
                        let lost = if self.settled.contains(next) { Arrival::Settled } else { Arrival::Dropped };
                        lead.hand_on(next, async { lost(next) }).await?;
                        next = next.next();
                    }
                    continue;
                }
            };
            let from = next;
            // A batch is decoded from its start. Going at least as far again keeps the work on a huge one linear.
            let mut turn_records = batches.first().map_or(0, |batch| from - batch.base_offset()).max(TURN_RECORDS);
            let until = batches.last().map_or(from, Batch::next_offset).min(end);
            let records = batches.into_iter().flat_map(|batch| batch.records());
            let is_due = move |offset| (from..until).contains(&offset);
            let mut records: Records = Box::new(records.filter(move |r| !matches!(r, Ok(r) if !is_due(r.offset))));
            while turn_records > 0 {
                let chunk;
                (records, chunk) = self.draft_chunk(records).await?;
                turn_records -= chunk.len() as i64;
                if chunk.is_empty() {
                    if next < until {
                        lead.hand_on(until + -1, async { Arrival::Settled(until + -1) }).await?;
                        next = until;
                    }
                    break;
                }
                for (record, draft) in chunk {
                    next = record.offset.next();
                    lead.hand_on(record.offset, self.start(record, draft)).await?;
                }
            }
        }
        future::pending().await
    }

    /// Retention never passes a watermark. But each replica may have let go of other old records before it heard of the
    /// pipeline, so the start that one leader fixed can lie before this replica's first record, or the next leader's.
    async fn read(&self, from: Offset) -> Result<Read, IntakeError> {
        if from >= self.input.start_offset() {
            return Ok(Read::Batches(self.input.read_committed(from, READ_BYTES).await?));
        }
        match self.stage.site.courier.send(self.input.id(), ReadExpired { from, max_bytes: READ_BYTES }).await? {
            // The leader holds the start of a transaction that is still open.
            Expired::Kept(bytes) if bytes.is_empty() => {
                sleep(EXPIRED_RETRY_DELAY).map(|()| Ok(Read::Batches(Vec::new()))).await
            }
            Expired::Kept(bytes) => Ok(Read::Batches(Batch::split(bytes.into()).collect::<Result<_, _>>()?)),
            Expired::GoneUntil(start) => Ok(Read::GoneUntil(start.min(self.input.start_offset()))),
        }
    }

    async fn draft_chunk(&self, mut records: Records) -> Result<(Records, Vec<(Record, Draft)>), BatchError> {
        let intake = self.clone();
        let drafting = workshop::run(move || {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            while chunk.len() < CHUNK_RECORDS && bytes < READ_BYTES {
                let Some(mut record) = records.next().transpose()? else { break };
                bytes += size_of_record(&record);
                let draft = intake.triage(&mut record);
                if matches!(draft, Draft::Due(_, _, Fate::Waiting(_))) {
                    detach(&mut record);
                }
                chunk.push((record, draft));
            }
            Ok((records, chunk))
        });
        drafting.await
    }

    /// A dead letter becomes the record that it was, but keeps its offset.
    fn triage(&self, record: &mut Record) -> Draft {
        let id =
            if self.feed.is_redrive { redrive::revive(record, self.stage.pipeline.id) } else { Some(self.id(record)) };
        match (id.filter(|_| !self.settled.contains(record.offset)), &self.isolation) {
            (None, _) => Draft::Settled,
            (Some(id), Some(isolation)) => Draft::Suspect(isolation.clone(), id),
            (Some(id), None) => self.draft(id, record),
        }
    }

    fn draft(&self, id: OutcomeId, record: &Record) -> Draft {
        let (read, output) = (Instant::now(), self.stage.sink(Sink::OUTPUT));
        if record.value.is_none() {
            let passes_on = record.key.is_some() && output.settings.cleanup.compacts();
            return if passes_on {
                Draft::Due(id, Timeline::prepared_since(read), Fate::Tombstone)
            } else {
                Draft::Dropped
            };
        }
        match workshop::contain(|| self.sort(record)).unwrap_or_else(|failure| Some(Fate::Failed(failure))) {
            Some(fate) => Draft::Due(id, Timeline::prepared_since(read), fate),
            None => Draft::Dropped,
        }
    }

    /// `None` if the filter drops it.
    fn sort(&self, record: &Record) -> Result<Option<Fate>, Failure> {
        let Stage { recipe, pipeline, .. } = &*self.stage;
        if !self.stage.takes_turns() {
            let reading = recipe.read(record)?;
            return recipe.keeps(&reading)?.then(|| recipe.shape(record, &reading).map(Fate::Shaped)).transpose();
        }
        let claim = recipe.claim(record)?;
        if claim.is_some() && pipeline.spec.routes.is_empty() {
            // Known now, so the model is spared.
            check_key(self.stage.sink(Sink::OUTPUT), record)?;
        }
        Ok(claim.map(Fate::Waiting))
    }

    /// Waits for memory. This, and the span, is where a backlog is held back.
    async fn start(&self, record: Record, draft: Draft) -> Arrival {
        let (offset, key) = (record.offset, record.key.clone());
        let sighting = self.sightings.lock().of(offset);
        let (id, mut timeline, fate) = match draft {
            Draft::Settled => return Arrival::Settled(offset),
            Draft::Dropped => return Arrival::Dropped(offset),
            Draft::Due(id, timeline, fate) => (id, timeline, fate),
            Draft::Suspect(isolation, id) => return self.run_alone(&isolation, id, record).await,
        };
        timeline.arrived = sighting.map_or(timeline.read, |seen| seen.min(timeline.read));
        let errand = Errand::begin(self.stage.clone(), id, record, timeline).await;
        let runner = (self.feed.source, self.epoch);
        let outcome = match fate {
            Fate::Tombstone => future::ok(Some(errand.pass_on())).boxed(),
            Fate::Failed(failure) => journey::refuse(errand, failure, runner).boxed(),
            Fate::Shaped(product) => future::ok(Some(errand.succeed(product))).boxed(),
            Fate::Waiting(claim) => journey::travel(errand, claim, runner, !self.feed.is_redrive).boxed(),
        };
        Arrival::Started { offset, origin: id.partition, key, outcome }
    }

    /// Arrives only once its outcome is known.
    fn run_alone<'a>(&'a self, isolation: &'a Isolation, id: OutcomeId, record: Record) -> BoxFuture<'a, Arrival> {
        Box::pin(async move {
            let solitude = match isolation.seclude(record.offset).await {
                Ok(solitude) => solitude,
                Err(verdict) => {
                    let timeline = Timeline::prepared_since(Instant::now());
                    return self.start(record, Draft::Due(id, timeline, Fate::Failed(verdict))).await;
                }
            };
            let intake = self.clone();
            let (draft, record) = workshop::run(move || (intake.draft(id, &record), record)).await;
            let mut arrival = self.start(record, draft).await;
            if let Arrival::Started { outcome, .. } = &mut arrival {
                *outcome = future::ready(outcome.as_mut().await).boxed();
            }
            solitude.finish();
            arrival
        })
    }

    fn id(&self, record: &Record) -> OutcomeId {
        let (offset, incarnation) = (record.offset, self.input.incarnation(record.offset));
        OutcomeId { pipeline: self.stage.pipeline.id, partition: self.input.id().index, offset, incarnation }
    }
}
