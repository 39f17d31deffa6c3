//! Reads the input of a pipeline with windows into its cutter, and closes them when it is quiet.

use std::convert::Infallible;
use std::time::Duration;

use fatwood_storage::Offset;
use fatwood_storage::batch::{BatchError, Record};
use futures::future;
use sha2::{Digest, Sha256};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::draft::{CHUNK_RECORDS, Records};
use super::reading::{READ_BYTES, Read, records_among};
use super::{Arrival, Intake, IntakeError};
use crate::cluster::now_ms;
use crate::manifest::WindowSpec;
use crate::partition::orders::Order;
use crate::partition::{CloseOnSilence, CloseWindows, Closing, FindClosings, PartitionError, Source};
use crate::pipeline::budget::size_of_record;
use crate::pipeline::failure::Failure;
use crate::pipeline::outcome::{OutcomeId, check_key, own_headers};
use crate::pipeline::pending::Sink;
use crate::pipeline::windows::{self, Cutter, Entry, Group, Nature, Place, TIMESTAMP_HEADER};
use crate::pipeline::{redrive, workshop};

/// Where reading has got to.
struct Cursor {
    next: Offset,
    /// The runner has heard of every offset before this.
    told: Offset,
    /// The catalog has every schema that was registered before a record below this was written.
    synced: Offset,
    arrivals: mpsc::Sender<Arrival>,
}

/// What follows a chunk's records.
enum Rest {
    More(Records),
    Nothing,
    /// A record that names a schema which this node may only not have heard of yet.
    UnheardOf(Offset),
}

impl Cursor {
    async fn pass(&mut self, offset: Offset, place: Place) -> Result<(), PartitionError> {
        self.next = offset.next();
        let arrival = match place {
            Place::Passed => return Ok(()),
            Place::Dropped => Arrival::Dropped(offset),
            Place::Held => Arrival::Held(offset),
        };
        self.told = self.next;
        self.send(arrival).await
    }

    /// One arrival stands for all that has passed since the last.
    async fn catch_up(&mut self) -> Result<(), PartitionError> {
        match std::mem::replace(&mut self.told, self.next) < self.next {
            true => self.send(Arrival::Settled(self.next + -1)).await,
            false => Ok(()),
        }
    }

    async fn send(&self, arrival: Arrival) -> Result<(), PartitionError> {
        self.arrivals.send(arrival).await.map_err(|_| PartitionError::Closed)
    }
}

impl Intake {
    pub(super) async fn read_windows(
        &self,
        spec: WindowSpec,
        mut watermark: watch::Receiver<Offset>,
        arrivals: mpsc::Sender<Arrival>,
    ) -> Result<Infallible, IntakeError> {
        let (Source { pipeline, .. }, epoch, told) = (self.feed.source, self.epoch, *watermark.borrow());
        let mut cutter = Cutter::new(spec, self.order(FindClosings { pipeline, epoch }).await?, self.feed.is_redrive);
        let mut cursor = Cursor { next: told.max(self.feed.range.start), told, synced: Offset::ZERO, arrivals };
        let mut share = self.stage.metrics.windows.share();
        loop {
            cursor.catch_up().await?;
            cutter.reach(cursor.next);
            let has_ended = cursor.next >= self.feed.range.end;
            if has_ended {
                cutter.cut_all();
            }
            share.set(cutter.open());
            self.report_early_closings(cutter.take_early_closings());
            let (closings, cuts) = cutter.take();
            if !closings.is_empty() {
                self.order(CloseWindows { pipeline, epoch, closings }).await?;
            }
            let goes_on = self.release(cuts, &cursor.arrivals).await?;
            // The whole node stands still for an isolation, and a window may stay open for hours.
            let has_run_dry = self.isolation.is_some() && cursor.next >= self.input.stable_offset();
            if has_ended || has_run_dry || !goes_on {
                cursor.send(Arrival::Idle).await?;
                return future::pending().await;
            }

            if let Some(oldest) = cutter.awaited() {
                drop(watermark.wait_for(|&watermark| watermark > oldest).await.map_err(|_| PartitionError::Closed)?);
            }
            cutter.note_watermark(*watermark.borrow());
            if self.await_records(&mut cutter, cursor.next).await? {
                let turn = self.stage.budget.turn_to_read().await;
                let unheard_of = self.feed_cutter(&mut cutter, &mut cursor).await?;
                drop(turn);
                if let Some(offset) = unheard_of {
                    cursor.synced = self.sync_catalog().await.max(offset.next());
                }
            }
        }
    }

    /// False if silence has closed windows first.
    async fn await_records(&self, cutter: &mut Cutter, next: Offset) -> Result<bool, IntakeError> {
        while let Some(alarm_ms) = cutter.alarm_ms() {
            tokio::select! {
                biased;
                stable = self.input.await_stable(next) => return Ok(stable.map(|()| true)?),
                () = sleep(Duration::from_millis((alarm_ms - now_ms()).max(0) as u64)) => {}
            }
            let Some(until_ms) = cutter.overdue_ms(now_ms()) else { continue };
            let (pipeline, closing) = (self.feed.source.pipeline, Closing { from: next, until_ms });
            // Records are on their way otherwise, or a transaction is open, whose records may be for these windows.
            if !self.order(CloseOnSilence { pipeline, epoch: self.epoch, closing }).await? {
                break;
            }
            cutter.close(until_ms);
            return Ok(false);
        }
        Ok(self.input.await_stable(next).await.map(|()| true)?)
    }

    /// Reads once. Gives the offset of a record whose schema must be looked up first.
    async fn feed_cutter(&self, cutter: &mut Cutter, cursor: &mut Cursor) -> Result<Option<Offset>, IntakeError> {
        let (mut records, until) = match self.read(cursor.next).await? {
            Read::Batches(batches) => records_among(batches, cursor.next..self.feed.range.end),
            Read::GoneUntil(start) => {
                for offset in (cursor.next.0..start.min(self.feed.range.end).0).map(Offset) {
                    cursor
                        .pass(offset, if self.settled.contains(offset) { Place::Passed } else { Place::Dropped })
                        .await?;
                }
                return Ok(None);
            }
        };
        loop {
            let (intake, synced) = (self.clone(), cursor.synced);
            let (entries, rest) = workshop::run(move || intake.survey_chunk(records, synced)).await?;
            let now_ms = now_ms();
            for entry in entries {
                if cutter.is_full() {
                    return Ok(None);
                }
                cursor.pass(entry.offset, cutter.read(entry, now_ms)).await?;
            }
            match rest {
                Rest::More(rest) => records = rest,
                Rest::UnheardOf(offset) => return Ok(Some(offset)),
                Rest::Nothing => break,
            }
        }
        cursor.next = until;
        Ok(None)
    }

    fn survey_chunk(&self, mut records: Records, synced: Offset) -> Result<(Vec<Entry>, Rest), BatchError> {
        let (mut entries, mut chunk_bytes) = (Vec::new(), 0);
        while entries.len() < CHUNK_RECORDS && chunk_bytes < READ_BYTES {
            let Some(mut record) = records.next().transpose()? else { return Ok((entries, Rest::Nothing)) };
            if record.offset >= synced && self.stage.recipe.lacks_schema_of(&record) {
                return Ok((entries, Rest::UnheardOf(record.offset)));
            }
            let nature = match self.identify(&mut record) {
                None => Nature::Settled,
                Some(_) if record.value.is_none() => Nature::Dropped,
                Some(id) => workshop::contain(|| self.nature(id, &record)).unwrap_or_else(Nature::Failed),
            };
            let is_member = matches!(nature, Nature::Member { .. });
            let bytes =
                size_of_record(&record).max(if is_member { self.stage.recipe.unframed_bytes(&record) } else { 0 });
            chunk_bytes += bytes;
            let nature = if self.settled.contains(record.offset) { nature.once_settled() } else { nature };
            entries.push(Entry { offset: record.offset, time_ms: record.timestamp, bytes, nature });
        }
        Ok((entries, Rest::More(records)))
    }

    /// All that can be wrong with one record is found here, so that it does not fail its window.
    fn nature(&self, id: OutcomeId, record: &Record) -> Result<Nature, Failure> {
        let Some(claim) = self.stage.recipe.claim(record)? else { return Ok(Nature::Dropped) };
        let values = windows::count_values(&self.stage.recipe, record)?;
        if self.stage.pipeline.spec.routes.is_empty() {
            check_key(self.stage.sink(Sink::OUTPUT), record)?;
        }
        Ok(Nature::Member { group: group(id.partition, record.key.as_deref(), claim.tenant.as_deref()), values, claim })
    }

    /// A dead letter becomes the record that it was, with its time, but keeps its offset.
    pub(super) fn identify(&self, record: &mut Record) -> Option<OutcomeId> {
        if !self.feed.is_redrive {
            return Some(self.id(record));
        }
        let stated = own_headers(record).iter().find(|header| header.key == TIMESTAMP_HEADER);
        let stated = stated.and_then(|header| str::from_utf8(header.value.as_deref()?).ok()?.parse::<i64>().ok());
        record.timestamp = stated.filter(|&time_ms| time_ms >= 0).unwrap_or(record.timestamp);
        redrive::revive(record, self.stage.pipeline.id)
    }

    fn report_early_closings(&self, count: u64) {
        if count > 0 {
            self.stage.metrics.windows.count_early_closings(count);
            let (pipeline, partition) = (&self.stage.pipeline.name, self.input.id().index);
            tracing::warn!(%pipeline, partition, "windows end early, for too many records; shorten them or add partitions");
        }
    }

    async fn order<O: Order>(&self, order: O) -> Result<O::Answer, IntakeError> {
        self.stage.site.courier.send(self.input.id(), order).await.map_err(IntakeError::Closing)
    }
}

/// In a redrive, records of several partitions may meet.
fn group(partition: u32, key: Option<&[u8]>, tenant: Option<&str>) -> Group {
    let mut digest = Sha256::new_with_prefix(partition.to_le_bytes());
    for part in [key, tenant.map(str::as_bytes)] {
        digest.update(part.map_or(u64::MAX, |bytes| bytes.len() as u64).to_le_bytes());
        digest.update(part.unwrap_or_default());
    }
    digest.finalize().into()
}
