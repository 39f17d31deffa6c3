//! Writes records for the node itself, to a partition that any node may lead, once however often the courier tries.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchBuilder, ProducerStamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::orders::{Append, Order};
use super::{Courier, Epoch, Incarnation, OrderError, Partition, Source};
use crate::cluster::Metadata;
use crate::cluster::catalog::PartitionId;

#[derive(Clone)]
pub struct Scribe {
    metadata: Metadata,
    courier: Courier,
    /// Those with no write under way. One whose write fails has its sequence in doubt, and is not put back.
    idle: Arc<Mutex<Vec<Producer>>>,
}

struct Producer {
    id: i64,
    sequences: HashMap<PartitionId, i32>,
}

impl Scribe {
    pub fn new(metadata: Metadata, courier: Courier) -> Scribe {
        Scribe { metadata, courier, idle: Arc::default() }
    }

    /// Gives the offset of the first record, once it is committed.
    pub async fn write(&self, partition: PartitionId, records: BatchBuilder) -> Result<Offset, OrderError> {
        self.write_for(None, partition, records).await
    }

    /// The same, but it is refused once a later runner than this one has fenced the partition.
    pub async fn write_for(
        &self,
        runner: Option<(Source, Epoch)>,
        partition: PartitionId,
        records: BatchBuilder,
    ) -> Result<Offset, OrderError> {
        self.stamp_and_send(partition, records, |batch| Append::new(batch, runner)).await
    }

    /// Like [`Scribe::write`], and gives the rest of what the ids of the records' outcomes are made of.
    pub async fn enlist(
        &self,
        input: PartitionId,
        records: BatchBuilder,
    ) -> Result<(Offset, Option<Incarnation>), OrderError> {
        self.stamp_and_send(input, records, |batch| Enlist(Append::new(batch, None))).await
    }

    async fn stamp_and_send<O: Order>(
        &self,
        partition: PartitionId,
        mut records: BatchBuilder,
        order: impl FnOnce(&Batch) -> O,
    ) -> Result<O::Answer, OrderError> {
        let idle = self.idle.lock().pop();
        let mut producer = match idle {
            Some(producer) => producer,
            None => {
                let id = self.metadata.next_producer_id().await;
                Producer { id: id.map_err(|error| OrderError::Unknown(error.to_string()))?, sequences: HashMap::new() }
            }
        };
        let sequence = producer.sequences.entry(partition).or_default();
        records.producer(ProducerStamp { id: producer.id, epoch: 0, base_sequence: *sequence });
        let batch = records.finish();
        *sequence = sequence.wrapping_add(batch.record_count() as i32) & i32::MAX;
        let answer = self.courier.send(partition, order(&batch)).await?;
        self.idle.lock().push(producer);
        Ok(answer)
    }
}

/// The order behind [`Scribe::enlist`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Enlist(Append);

impl Order for Enlist {
    const NAME: &'static str = "order.enlist";
    type Answer = (Offset, Option<Incarnation>);

    async fn carry_out(self, input: &Partition) -> Result<Self::Answer, OrderError> {
        let offset = self.0.carry_out(input).await?;
        Ok((offset, input.incarnation(offset)))
    }

    fn payload(&mut self) -> Option<&mut Bytes> {
        self.0.payload()
    }
}
