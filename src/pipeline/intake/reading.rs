//! Reads the input in turns with the pipeline's other runners. The span and the memory are where a backlog is held back.

use std::convert::Infallible;
use std::ops::Range;
use std::time::Duration;

use fatwood_storage::Offset;
use fatwood_storage::batch::Batch;
use futures::{FutureExt, future};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::draft::{CHUNK_RECORDS, Chunk, Records};
use super::lead::Lead;
use super::{Arrival, Intake, IntakeError};
use crate::partition::orders::{Expired, ReadExpired};
use crate::pipeline::budget::{Charge, Room};

pub const READ_BYTES: usize = 256 << 10;
/// How many records a runner hands on before it lets another partition have its turn to read.
const TURN_RECORDS: i64 = 256;
const EXPIRED_RETRY_DELAY: Duration = Duration::from_millis(100);
const SYNC_RETRY_DELAY: Duration = Duration::from_millis(250);

pub(super) enum Read {
    Batches(Vec<Batch>),
    GoneUntil(Offset),
}

/// How a turn ended. What is left to do may take long, and needs no turn.
enum Ending {
    Complete,
    /// No offset before this needs an outcome.
    NothingUntil(Offset),
    /// They had expired before the pipeline was made, and count as dropped.
    GoneUntil(Offset),
    /// The record here names a schema that this node's catalog lacks.
    UnheardOf(Offset),
    /// The next record has no room, and another runner wants the turn. What was in hand is read again later.
    Crowded {
        next: Charge,
        rest_bytes: u32,
    },
}

impl Intake {
    pub(super) async fn read_all(
        &self,
        watermark: watch::Receiver<Offset>,
        arrivals: mpsc::Sender<Arrival>,
    ) -> Result<Infallible, IntakeError> {
        let (mut next, budget) = (*watermark.borrow(), &self.stage.budget);
        let (mut lead, mut spare) = (Lead::new(watermark, arrivals), None);
        let mut synced = Offset(0);
        let Range { start, end } = self.feed.range;
        if next < start {
            lead.hand_on(start + -1, async { Arrival::Settled(start + -1) }).await?;
            next = start;
        }
        while next < end {
            self.input.await_stable(next).await?;
            let turn = budget.turn_to_read().await;
            let ending = self.take_turn(&mut next, &mut lead, spare.take(), synced).await?;
            drop(turn);
            match ending {
                Ending::Complete => {}
                Ending::NothingUntil(until) => {
                    lead.hand_on(until + -1, async { Arrival::Settled(until + -1) }).await?;
                    next = until;
                }
                Ending::GoneUntil(start) => {
                    while next < start.min(end) {
                        let lost = if self.settled.contains(next) { Arrival::Settled } else { Arrival::Dropped };
                        lead.hand_on(next, async { lost(next) }).await?;
                        next = next.next();
                    }
                }
                Ending::UnheardOf(offset) => synced = self.sync_catalog().await.max(offset.next()),
                // Room for many, or each record would cost a read.
                Ending::Crowded { next, rest_bytes } => {
                    lead.await_room(CHUNK_RECORDS).await?;
                    spare = Some(budget.hold_with_more(next, rest_bytes).await);
                }
            }
        }
        future::pending().await
    }

    /// Moves `next` past what it hands on. `spare` is room that it has waited for already.
    async fn take_turn(
        &self,
        next: &mut Offset,
        lead: &mut Lead,
        mut spare: Option<Room>,
        synced: Offset,
    ) -> Result<Ending, IntakeError> {
        let (from, budget) = (*next, &self.stage.budget);
        let batches = match self.read(from).await? {
            Read::Batches(batches) => batches,
            Read::GoneUntil(start) => return Ok(Ending::GoneUntil(start)),
        };
        // A batch is decoded from its start. Going at least as far again keeps the work on a huge one linear.
        let mut turn_records = batches.first().map_or(0, |batch| from - batch.base_offset()).max(TURN_RECORDS);
        let (mut records, until) = records_among(batches, from..self.feed.range.end);
        while turn_records > 0 {
            let Chunk { drafts: chunk, rest } = self.draft_chunk(records, synced).await?;
            turn_records -= chunk.len() as i64;
            if chunk.is_empty() && rest.is_ok() {
                return Ok(if *next < until { Ending::NothingUntil(until) } else { Ending::Complete });
            }
            let mut chunk = chunk.into_iter();
            while let Some((record, draft)) = chunk.next() {
                let charge = draft.charge(&record);
                let room = async {
                    lead.await_room(1).await?;
                    Ok::<_, IntakeError>(budget.hold(charge, &mut spare).await)
                };
                let room = tokio::select! {
                    biased;
                    room = room => room?,
                    () = budget.turn_is_wanted() => {
                        let rest_bytes = chunk.map(|(record, draft)| draft.charge(&record).bytes).sum();
                        return Ok(Ending::Crowded { next: charge, rest_bytes });
                    }
                };
                *next = record.offset.next();
                lead.hand_on(record.offset, self.start(record, draft, room)).await?;
            }
            records = match rest {
                Ok(rest) => rest,
                Err(offset) => return Ok(Ending::UnheardOf(offset)),
            };
        }
        Ok(Ending::Complete)
    }

    /// A producer registers its schema before it writes. So one sync answers for all that the input holds when it
    /// begins, whose end this gives. Without a majority it waits: the record may well be sound.
    pub(super) async fn sync_catalog(&self) -> Offset {
        let (end, mut has_warned) = (self.input.stable_offset(), false);
        while !self.stage.site.metadata.catch_up().await {
            if !std::mem::replace(&mut has_warned, true) {
                let pipeline = &self.stage.pipeline.name;
                tracing::warn!(%pipeline, "a record names a schema that this node lacks; waiting to look it up");
            }
            sleep(SYNC_RETRY_DELAY).await;
        }
        end
    }

    /// Retention never passes a watermark. But each replica may have let go of other old records before it heard of the
    /// pipeline, so the start that one leader fixed can lie before this replica's first record, or the next leader's.
    pub(super) async fn read(&self, from: Offset) -> Result<Read, IntakeError> {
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
}

/// Also gives the offset up to which the batches cover those that are `due`.
pub(super) fn records_among(batches: Vec<Batch>, due: Range<Offset>) -> (Records, Offset) {
    let until = batches.last().map_or(due.start, Batch::next_offset).min(due.end);
    let records = batches.into_iter().flat_map(|batch| batch.records());
    (Box::new(records.filter(move |record| !matches!(record, Ok(it) if !due.contains(&it.offset)))), until)
}
