//! A partition takes a transaction's first batch only on the coordinator's word that it will end the transaction there.
//! Without that, a batch that came late would open one that no one ever ends.

use std::collections::HashSet;

use fatwood_storage::batch::Batch;

use crate::cluster::catalog::PartitionId;
use crate::coordinator::{Coordinator, Producer, TransactionError, Voucher};
use crate::kafka::broker::directory::{Listing, TopicKey, partition_id};
use crate::kafka::broker::refusal::Refusal;
use crate::kafka::messages::ProduceRequest;
use crate::kafka::wire::ErrorCode;
use crate::partition::{Partition, Serial};

/// One for each Produce request. The coordinator is asked once at most, about all its partitions.
#[derive(Default)]
pub struct Vouching {
    id: Option<String>,
    partitions: HashSet<PartitionId>,
    answer: Option<(Producer, Result<Voucher, TransactionError>)>,
}

impl Vouching {
    pub fn new(listing: &Listing, request: &ProduceRequest, version: i16) -> Vouching {
        let Some(id) = request.transactional_id.clone().filter(|id| !id.is_empty()) else { return Vouching::default() };
        let mut partitions = HashSet::new();
        for wanted in &request.topics {
            let Ok(topic) = listing.topic(TopicKey::in_version(version, &wanted.name, wanted.id)) else { continue };
            partitions.extend(wanted.partitions.iter().filter_map(|it| partition_id(topic, it.index).ok()));
        }
        Vouching { id: Some(id), partitions, answer: None }
    }

    /// That of the transaction which the batch belongs to.
    pub async fn serial(
        &mut self,
        coordinator: &Coordinator,
        partition: &Partition,
        batch: &Batch,
    ) -> Result<Serial, Refusal> {
        let (Some(id), Some(stamp)) = (&self.id, batch.producer()) else {
            let reason = "a transactional batch needs a producer id, and its request a transactional id";
            return Err(Refusal::new(ErrorCode::INVALID_RECORD, reason));
        };
        if let Some(serial) = partition.open_serial(stamp.id, stamp.epoch) {
            return Ok(serial);
        }
        let producer = Producer { id: stamp.id, epoch: stamp.epoch };
        let (asker, voucher) = match &mut self.answer {
            Some(answer) => answer,
            none => {
                none.insert((producer, coordinator.vouch(id, producer, std::mem::take(&mut self.partitions)).await))
            }
        };
        match voucher {
            _ if *asker != producer => {
                Err(Refusal::new(ErrorCode::INVALID_RECORD, "a request has one producer's batches"))
            }
            Ok(voucher) if voucher.partitions.contains(&partition.id()) => Ok(voucher.serial),
            Ok(_) => Err(Refusal::new(ErrorCode::INVALID_TXN_STATE, "the partition was not added to the transaction")),
            // The one code for this that every producer retries, and Kafka's choice too.
            Err(error @ TransactionError::Unavailable(_)) => Err(Refusal::new(ErrorCode::NOT_ENOUGH_REPLICAS, error)),
            Err(error) => Err(error.clone().into()),
        }
    }
}
