//! Reads a partition's committed records for the node itself, from whichever node leads it.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchError, Record};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::orders::Order;
use super::{Courier, OrderError, Partition};
use crate::cluster::catalog::PartitionId;
use crate::cluster::unblock;

const STRETCH_BYTES: usize = 1 << 20;

/// Where a scan begins. One that lies before the partition's start is taken as the start.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Mark {
    At(Offset),
    /// At the first record of this time or later.
    Time(i64),
    /// So many offsets before the end.
    Last(u32),
}

#[derive(Clone)]
pub struct Scan {
    courier: Courier,
    partition: PartitionId,
    next: Mark,
    until: Option<Offset>,
    held_back: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ReadStretch(Mark);

#[derive(Serialize, Deserialize)]
pub(super) struct Stretch {
    /// From the first offset that was asked for, to the stable one.
    left: Range<Offset>,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    batches: Bytes,
}

impl Mark {
    pub const START: Mark = Mark::At(Offset::ZERO);
}

impl Scan {
    pub fn new(courier: &Courier, partition: PartitionId, from: Mark) -> Scan {
        Scan { courier: courier.clone(), partition, next: from, until: None, held_back: 0 }
    }

    /// Ends before this offset.
    pub fn until(self, end: Offset) -> Scan {
        Scan { until: Some(end), ..self }
    }

    /// Where another scan would carry on. It is an offset once anything has been read.
    pub fn mark(&self) -> Mark {
        self.next
    }

    /// How far short of [`Scan::until`] it stops, as it does at an open transaction.
    pub fn held_back(&self) -> u64 {
        self.held_back
    }

    /// What `pick` makes of the next stretch of records, away from the runtime's threads.
    ///
    /// `None` at the end of a pass, which is where the partition ended when the pass began. A call after that begins
    /// the next pass. After an error the scan is where it was.
    pub async fn next<T: Send + 'static>(
        &mut self,
        mut pick: impl FnMut(Record) -> Option<T> + Send + 'static,
    ) -> Result<Option<Vec<T>>, OrderError> {
        if matches!((self.next, self.until), (Mark::At(next), Some(until)) if next >= until) {
            self.until = None;
            return Ok(None);
        }
        let Stretch { left, batches } = self.courier.send(self.partition, ReadStretch(self.next)).await?;
        self.held_back += self.until.map_or(0, |until| (until.0 - left.end.0).max(0) as u64);
        let wanted = left.start..self.until.map_or(left.end, |until| until.min(left.end));
        if wanted.is_empty() {
            (self.next, self.until) = (Mark::At(wanted.start), None);
            return Ok(None);
        }
        let until = wanted.end;
        let decode = move || {
            let (mut picked, mut next) = (Vec::new(), wanted.start);
            for batch in Batch::split(batches) {
                let batch = batch?;
                for record in batch.records() {
                    picked.extend(Some(record?).filter(|it| wanted.contains(&it.offset)).and_then(&mut pick));
                }
                next = batch.next_offset().min(wanted.end);
            }
            Ok((picked, next))
        };
        let (picked, next) =
            unblock(decode).await.map_err(|error: BatchError| OrderError::Refused(error.to_string()))?;
        (self.next, self.until) = (Mark::At(next), Some(until));
        Ok(Some(picked))
    }
}

impl Courier {
    /// The leader's next batches, as [`Partition::read_committed`] gives them, and the first offset that they are for.
    /// That is later than `from` if the partition starts later.
    pub async fn read_stretch(&self, partition: PartitionId, from: Offset) -> Result<(Offset, Vec<Batch>), OrderError> {
        let Stretch { left, batches } = self.send(partition, ReadStretch(Mark::At(from))).await?;
        let batches = Batch::split(batches).collect::<Result<_, _>>();
        Ok((left.start, batches.map_err(|error| OrderError::Refused(error.to_string()))?))
    }
}

impl Partition {
    /// Below the first offset, tombstones may have been removed. Below the second, every replica is compacted.
    pub fn tombstones_at_risk(&self) -> (Offset, Offset) {
        let expired_ms = self.tombstones_expired_ms();
        let milestones = &self.state().milestones;
        (milestones.reached_by(expired_ms), milestones.reach())
    }
}

impl Order for ReadStretch {
    const NAME: &'static str = "order.read_stretch";
    type Answer = Stretch;

    async fn carry_out(self, partition: &Partition) -> Result<Stretch, OrderError> {
        let (start, stable) = (partition.start_offset(), partition.stable_offset());
        let from = match self.0 {
            Mark::At(offset) => offset,
            Mark::Time(time) => partition.find_time(time).await?.map_or(stable, |(offset, _)| offset),
            Mark::Last(count) => Offset(stable.0 - i64::from(count)),
        };
        let left = from.max(start)..stable;
        let batches =
            if left.is_empty() { Vec::new() } else { partition.read_committed(left.start, STRETCH_BYTES).await? };
        Ok(Stretch { left, batches: Vec::from_iter(batches.iter().map(|batch| &batch.bytes()[..])).concat().into() })
    }
}

fn to_base64<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Bytes::from).map_err(de::Error::custom)
}
