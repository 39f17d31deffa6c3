//! What a line asks of the leaders of its sinks and of its input. Each speaks when its log moves, while it leads.

use std::convert::Infallible;
use std::sync::Arc;

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, Compression, Record};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::calls::Parts;
use crate::calls::relay::{Cargo, Message, Query};
use crate::cluster::catalog::PartitionId;
use crate::cluster::unblock;
use crate::partition::{Incarnation, Mark, Partition, PartitionError, Source};
use crate::pipeline::{ERROR_KIND_HEADER, ERROR_MESSAGE_HEADER, own_headers, parse_id};

const READ_BYTES: usize = 1 << 20;
/// Less is searched in about the time that it takes to wake another thread.
const ON_THE_SPOT_BYTES_MAX: usize = 32 << 10;

/// Asks a sink for the outcomes of one input partition, from the input's offset `lowest` on.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FollowSink {
    pub sink: PartitionId,
    pub from: Mark,
    pub source: Source,
    pub lowest: Offset,
}

#[derive(Serialize, Deserialize)]
pub struct Heard {
    /// In the sink.
    pub next: Offset,
    pub outcomes: Vec<Found>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    /// In the input.
    pub offset: Offset,
    pub incarnation: Option<Incarnation>,
    /// A dead letter's kind and message.
    pub failure: Option<(String, String)>,
    /// Empty for a dead letter.
    pub value: Cargo,
}

#[derive(Serialize, Deserialize)]
pub struct FollowWatermark(pub Source);

impl Message for FollowSink {}
impl Message for FollowWatermark {}
impl Message for Offset {}

impl Message for Heard {
    fn cargo(&mut self) -> Vec<&mut Cargo> {
        self.outcomes.iter_mut().map(|found| &mut found.value).collect()
    }
}

impl Query for FollowSink {
    const NAME: &'static str = "calls.follow_sink";
    type Said = Heard;

    async fn run(self, parts: Arc<Parts>, asker: mpsc::Sender<Heard>) {
        let Ok(tenure) = parts.site.partitions.tenure(self.sink) else { return };
        tokio::select! {
            _ = self.follow(&tenure.partition, asker) => {}
            () = tenure.ended() => {}
        }
    }
}

impl FollowSink {
    /// An outcome is never part of a transaction, so this reads past those that are open.
    async fn follow(self, sink: &Partition, asker: mpsc::Sender<Heard>) -> Result<Infallible, PartitionError> {
        let (mut moves, end) = (sink.watch_end(), sink.end_offset());
        let mut next = match self.from {
            Mark::At(offset) => offset,
            Mark::Time(time) => sink.find_time(time).await?.map_or(end, |(offset, _)| offset),
            Mark::Last(count) => Offset(end.0 - i64::from(count)),
        };
        loop {
            let batches = sink.read(next.max(sink.start_offset()), READ_BYTES).await?;
            next = batches.last().map_or(next.max(sink.start_offset()), Batch::next_offset);
            let outcomes = match batches.iter().map(|batch| batch.bytes().len()).sum::<usize>() {
                ..=ON_THE_SPOT_BYTES_MAX => self.search(batches),
                _ => unblock(move || self.search(batches)).await,
            };
            asker.send(Heard { next, outcomes }).await.map_err(|_| PartitionError::Closed)?;
            moves.wait_for(|&end| end > next).await.map_err(|_| PartitionError::Closed)?;
        }
    }

    fn search(self, mut batches: Vec<Batch>) -> Vec<Found> {
        // A runner's batches are plain, so no other is worth unpacking.
        batches.retain(|batch| batch.producer().is_none() && batch.compression() == Compression::None);
        batches.iter().flat_map(Batch::records).flatten().filter_map(|record| self.recognise(record)).collect()
    }

    fn recognise(self, record: Record) -> Option<Found> {
        let own = own_headers(&record);
        let id = parse_id(str::from_utf8(own.first()?.value.as_deref()?).ok()?)?;
        if (id.pipeline, id.partition) != (self.source.pipeline, self.source.input.index) || id.offset < self.lowest {
            return None;
        }
        let text = |name: &str| {
            let value = own.iter().find(|header| header.key == name)?.value.as_deref()?;
            Some(String::from_utf8_lossy(value).into_owned())
        };
        let failure = text(ERROR_KIND_HEADER).map(|kind| (kind, text(ERROR_MESSAGE_HEADER).unwrap_or_default()));
        let bytes = record.value.filter(|_| failure.is_none()).unwrap_or_default();
        Some(Found { offset: id.offset, incarnation: id.incarnation, failure, value: Cargo { bytes } })
    }
}

impl Query for FollowWatermark {
    const NAME: &'static str = "calls.follow_watermark";
    type Said = Offset;

    async fn run(self, parts: Arc<Parts>, asker: mpsc::Sender<Offset>) {
        let FollowWatermark(Source { pipeline, input }) = self;
        let Ok(tenure) = parts.site.partitions.tenure(input) else { return };
        let follow = async {
            let mut moves = tenure.partition.watch_progress();
            moves.mark_unchanged();
            let watermark = || tenure.partition.progress(pipeline).map_or(Offset::ZERO, |progress| progress.watermark);
            while asker.send(watermark()).await.is_ok() && moves.changed().await.is_ok() {}
        };
        tokio::select! {
            () = follow => {}
            () = tenure.ended() => {}
        }
    }
}
