//! Reads and decodes one batch. All browsing but following does it here, which bounds its memory and its threads.

use std::ops::Range;

use fatwood_storage::batch::{Batch, BatchError};
use fatwood_storage::{LogError, Offset};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::cluster::unblock;
use crate::partition::{Partition, PartitionError};

/// Each holds one stored batch, and one decompressed record.
static VISITORS: Semaphore = Semaphore::const_new(2);

/// A point between two records of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Place {
    /// Just before the record with this offset.
    At(Offset),
    /// The same, brought within what can be read.
    Near(Offset),
    /// Before the first record of this time or later. It stands in for an end that could not be asked for.
    Time(i64),
    End,
}

pub struct Visit<T> {
    /// Those of the batch, or those that are lost. They include the one that was asked for.
    pub offsets: Range<Offset>,
    pub stored_bytes: usize,
    /// Or why they are lost.
    pub found: Result<T, String>,
}

impl Place {
    pub async fn find_in(self, partition: &Partition) -> Result<Offset, PartitionError> {
        let (start, stable, end) = (partition.start_offset(), partition.stable_offset(), partition.end_offset());
        match self {
            Place::At(offset) if (Offset::ZERO..=end).contains(&offset) => Ok(offset),
            Place::At(offset) => Err(PartitionError::OffsetOutOfRange { offset, start, end }),
            Place::Near(offset) => Ok(offset.max(start).min(stable)),
            Place::Time(time) => {
                let _turn = VISITORS.acquire().await;
                Ok(partition.find_time(time).await?.map_or(stable, |(offset, _)| offset.min(stable)))
            }
            Place::End => Ok(stable),
        }
    }
}

/// Gives `decode` the batch that holds `offset`, away from the runtime's threads. An error here may pass.
pub async fn visit<T: Send + 'static>(
    partition: &Partition,
    offset: Offset,
    decode: impl FnOnce(Batch) -> Result<T, BatchError> + Send + 'static,
) -> Result<Visit<T>, PartitionError> {
    let (turn, partition) = (VISITORS.acquire().await, partition.clone());
    // A task of its own, because the disk's work goes on when a caller leaves, and must keep the turn until it ends.
    let visiting = tokio::spawn(async move {
        let _turn = turn;
        let batch = match partition.read_committed(offset, 1).await {
            Ok(batches) => batches.into_iter().next().ok_or(PartitionError::Closed)?,
            Err(error) => {
                let (offsets, reason) = loss(offset, error)?;
                return Ok(Visit { offsets, stored_bytes: 0, found: Err(reason) });
            }
        };
        let (offsets, stored_bytes) = (batch.base_offset()..batch.next_offset(), batch.bytes().len());
        let found = unblock(move || decode(batch)).await.map_err(|error| error.to_string());
        Ok(Visit { offsets, stored_bytes, found })
    });
    visiting.await.unwrap_or(Err(PartitionError::Closed))
}

/// The offsets that `error` says are gone for good, and why. Any other error is given back.
pub fn loss(offset: Offset, error: PartitionError) -> Result<(Range<Offset>, String), PartitionError> {
    match &error {
        PartitionError::OffsetOutOfRange { start, .. } if offset < *start => {
            Ok((Offset::ZERO..*start, "retention has deleted them".to_owned()))
        }
        PartitionError::Damaged(cause) => match &**cause {
            LogError::Damaged(damage) if damage.offsets.contains(&offset) => {
                Ok((damage.offsets.clone(), error.to_string()))
            }
            _ => Err(error),
        },
        _ => Err(error),
    }
}
