//! One look at some partitions for a follower, on the node that leads them.

use bytes::Bytes;
use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::basket::{Basket, Gleaning, Overshoot, Picked};
use crate::browse::errand::Errand;
use crate::browse::page::stand;
use crate::browse::visit::{Place, loss};
use crate::cluster::catalog::PartitionId;
use crate::cluster::unblock;
use crate::partition::{Partition, PartitionError, Partitions};

/// Of one read that searches for a key.
const SEARCH_BYTES: usize = 1 << 20;
/// A look takes on no further partition after reading this much.
const LOOK_BYTES_MAX: usize = 4 << 20;

/// Each holds one read, and one decompressed record. They are not those of pages, which followers could crowd out.
static READERS: Semaphore = Semaphore::const_new(4);

#[derive(Serialize, Deserialize)]
pub struct Glean {
    pub places: Vec<(PartitionId, Place)>,
    pub key: Option<Bytes>,
    /// With none, it only finds the places.
    pub room_bytes: usize,
}

impl Errand for Glean {
    const NAME: &'static str = "browse.glean";
    type Answer = Gleaning;

    async fn run(self, partitions: &Partitions) -> Gleaning {
        let (mut basket, mut read_bytes) = (Basket::new(self.room_bytes), 0);
        for &(id, place) in &self.places {
            match self.look_at(partitions, id, place, basket.room_bytes()).await {
                Ok((picked, stored_bytes, stable)) => {
                    read_bytes += stored_bytes;
                    if !basket.handle_picked(picked, place, stable) || read_bytes > LOOK_BYTES_MAX {
                        break;
                    }
                }
                Err(error) => match overshoot(partitions, id, &error).await {
                    Some(overshoot) => return Gleaning { overshoot: Some(overshoot), ..Gleaning::default() },
                    None => basket.handle_offline(id.index, error),
                },
            }
        }
        basket.finish()
    }

    fn payload(answer: &mut Gleaning) -> Option<&mut Bytes> {
        Some(&mut answer.steps.0)
    }
}

impl Glean {
    /// Also gives how much it has read, and the stable offset.
    async fn look_at(
        &self,
        partitions: &Partitions,
        id: PartitionId,
        place: Place,
        room_bytes: usize,
    ) -> Result<(Picked, usize, Offset), PartitionError> {
        let (partition, footing) = stand(partitions, id, place).await?;
        let (from, stable, key) = (footing.at, footing.held.end, self.key.clone());
        if self.room_bytes == 0 || from >= stable {
            return Ok((Picked::nothing(id.index, from), 0, stable));
        }
        let turn = READERS.acquire().await;
        // A task of its own, because the disk's work goes on when a follower leaves, and must keep the turn.
        let reading = tokio::spawn(async move {
            let _turn = turn;
            read(partition, id.index, from, key, room_bytes).await
        });
        let (picked, stored_bytes) = reading.await.unwrap_or(Err(PartitionError::Closed))?;
        Ok((picked, stored_bytes, stable))
    }
}

async fn read(
    partition: Partition,
    index: u32,
    from: Offset,
    key: Option<Bytes>,
    room_bytes: usize,
) -> Result<(Picked, usize), PartitionError> {
    let start = Picked::nothing(index, from);
    let batches = match partition.read_committed(from, if key.is_some() { SEARCH_BYTES } else { room_bytes }).await {
        // The damage may lie beyond the first batch.
        Err(PartitionError::Damaged(_)) => partition.read_committed(from, 1).await,
        read => read,
    };
    match batches {
        Ok(batches) if batches.is_empty() => Err(PartitionError::Closed),
        Ok(batches) => {
            let stored_bytes = batches.iter().map(|batch| batch.bytes().len()).sum();
            Ok((unblock(move || start.pick(&batches, key.as_deref(), room_bytes)).await, stored_bytes))
        }
        Err(error) => loss(from, error).map(|(offsets, reason)| (start.lose(offsets.end, reason), 0)),
    }
}

/// A leader that was deposed unawares may be behind the follower, so a majority must confirm where the log ends.
async fn overshoot(partitions: &Partitions, id: PartitionId, error: &PartitionError) -> Option<Overshoot> {
    let &PartitionError::OffsetOutOfRange { offset, start, .. } = error else { return None };
    let end = partitions.tenure(id).ok()?.confirm().await.ok()?;
    (!(Offset::ZERO..=end).contains(&offset)).then_some(Overshoot { partition: id.index, offset, held: start..end })
}
