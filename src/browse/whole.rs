//! One record, uncut.

use std::ops::Range;

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchError};
use serde::{Deserialize, Serialize};

use super::errand::Errand;
use super::shown::Cut;
use super::visit::visit;
use super::{BrowseError, Browser, Shown, partition_in};
use crate::cluster::catalog::PartitionId;
use crate::partition::{PartitionError, Partitions};

#[derive(Serialize, Deserialize)]
pub(super) struct Fetch {
    partition: PartitionId,
    offset: Offset,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Fetched {
    Batch {
        #[serde(skip)]
        bytes: Bytes,
    },
    Outside(Range<Offset>),
    Lost(String),
    Offline(String),
    /// By a transaction that is open from this offset.
    HeldBack(Offset),
}

/// A record that is still in its batch.
pub struct Packed {
    place: Fetch,
    batch: Bytes,
}

impl Browser {
    /// The batch may be as large as its topic allows, so the caller limits how many it holds.
    pub async fn fetch(&self, name: &str, index: u32, offset: Offset) -> Result<Packed, BrowseError> {
        let partition = partition_in(&self.topic(name).await?, index)?;
        let fetched = self.ask_leader(partition, Fetch { partition, offset }).await;
        match fetched.unwrap_or_else(|error| Fetched::Offline(error.to_string())) {
            Fetched::Batch { bytes } => Ok(Packed { place: Fetch { partition, offset }, batch: bytes }),
            Fetched::Outside(held) => Err(BrowseError::NoRecord { offset, held }),
            Fetched::HeldBack(from) => Err(BrowseError::HeldBack { offset, from }),
            Fetched::Lost(reason) => Err(BrowseError::Damaged(reason)),
            Fetched::Offline(reason) => Err(BrowseError::Offline(reason)),
        }
    }
}

impl Packed {
    /// Blocks while it decompresses.
    pub fn unpack(self) -> Result<Shown, BrowseError> {
        let damaged = |error: BatchError| BrowseError::Damaged(error.to_string());
        for batch in Batch::split(self.batch) {
            for record in batch.map_err(damaged)?.records() {
                let record = record.map_err(damaged)?;
                if record.offset == self.place.offset {
                    return Ok(Shown::new(self.place.partition.index, &record, Cut::NONE));
                }
            }
        }
        let offset = self.place.offset;
        Err(BrowseError::NoRecord { offset, held: offset..offset.next() })
    }
}

impl Fetch {
    async fn read(self, partitions: &Partitions) -> Result<Fetched, PartitionError> {
        let partition = partitions.tenure(self.partition)?.partition;
        // The end first, so that a stable offset which falls short of it is no accident of timing.
        let (held, stable) = (partition.start_offset()..partition.end_offset(), partition.stable_offset());
        if !held.contains(&self.offset) {
            return Ok(Fetched::Outside(held));
        } else if self.offset >= stable {
            return Ok(Fetched::HeldBack(stable));
        }
        let visit = visit(&partition, self.offset, |batch| Ok(batch.bytes().clone())).await?;
        Ok(visit.found.map_or_else(Fetched::Lost, |bytes| Fetched::Batch { bytes }))
    }
}

impl Errand for Fetch {
    const NAME: &'static str = "browse.fetch";
    type Answer = Fetched;

    async fn run(self, partitions: &Partitions) -> Fetched {
        self.read(partitions).await.unwrap_or_else(|error| Fetched::Offline(error.to_string()))
    }

    fn payload(answer: &mut Fetched) -> Option<&mut Bytes> {
        if let Fetched::Batch { bytes } = answer { Some(bytes) } else { None }
    }
}
