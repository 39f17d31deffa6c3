//! InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.

use fatwood_storage::batch::Verdict;

use crate::auth::{Operation, Pass, Resource, ResourceKind};
use crate::cluster::catalog::PartitionId;
use crate::coordinator::{Producer, TransactionError};
use crate::kafka::broker::directory::{Directory, Listing, TopicKey, partition_id};
use crate::kafka::broker::refusal::{Refusal, require};
use crate::kafka::broker::{Broker, Visit};
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;

pub async fn init(
    broker: &Broker,
    pass: &Pass,
    request: InitProducerIdRequest,
    version: i16,
) -> InitProducerIdResponse {
    let InitProducerIdRequest { transactional_id, transaction_timeout_ms, producer_id, producer_epoch } = request;
    let producer = async {
        let Some(id) = transactional_id else { return idempotent(&broker.directory, pass).await };
        check_id(pass, &id)?;
        let claimed = (producer_id >= 0).then_some(Producer { id: producer_id, epoch: producer_epoch });
        let producer = broker.coordinator.init_producer(&id, transaction_timeout_ms, claimed).await;
        producer.map_err(|error| code_of(error, version >= 4))
    };
    match producer.await {
        Ok(Producer { id, epoch }) => {
            InitProducerIdResponse { producer_id: id, producer_epoch: epoch, ..Default::default() }
        }
        Err(error) => InitProducerIdResponse { error, ..Default::default() },
    }
}

/// Always a new id at epoch 0, even for a producer that names its last one, as in Kafka.
async fn idempotent(directory: &Directory, pass: &Pass) -> Result<Producer, ErrorCode> {
    if !pass.allows_some(Operation::Write, ResourceKind::Topic) {
        require(pass, Operation::IdempotentWrite, Resource::Cluster)?;
    }
    Ok(Producer { id: directory.next_producer_id().await?, epoch: 0 })
}

/// All or none are added.
pub async fn add_partitions(
    Broker { directory, coordinator, .. }: &Broker,
    Visit { pass, line, .. }: &Visit,
    request: AddPartitionsToTxnRequest,
    version: i16,
) -> AddPartitionsToTxnResponse {
    let AddPartitionsToTxnRequest { transactional_id: id, producer_id, producer_epoch, topics } = request;
    let admitted = check_id(pass, &id);
    let mut found = resolve(&directory.listing(), pass, admitted, &topics);
    // The topic may be newer than this node's catalog.
    if found.contains(&Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)) && directory.metadata().catch_up().await {
        found = resolve(&directory.listing(), pass, admitted, &topics);
    }
    let shared = match admitted.and_then(|()| found.iter().copied().collect()) {
        Ok(partitions) => {
            let producer = Producer { id: producer_id, epoch: producer_epoch };
            code(coordinator.add_partitions(line, &id, producer, partitions).await, version)
        }
        Err(_) => ErrorCode::OPERATION_NOT_ATTEMPTED,
    };
    let mut errors = found.into_iter().map(|found| found.err().unwrap_or(shared));
    let answer = |TxnTopic { name, partitions }| {
        let partitions =
            partitions.into_iter().zip(&mut errors).map(|(index, error)| CommittedPartition { index, error });
        CommittedTopic { name, partitions: partitions.collect() }
    };
    AddPartitionsToTxnResponse { topics: topics.into_iter().map(answer).collect(), ..Default::default() }
}

/// One for each partition, in the request's order.
fn resolve(
    listing: &Listing,
    pass: &Pass,
    admitted: Result<(), ErrorCode>,
    topics: &[TxnTopic],
) -> Vec<Result<PartitionId, ErrorCode>> {
    let mut found = Vec::new();
    for TxnTopic { name, partitions } in topics {
        let topic = admitted.and_then(|()| {
            require(pass, Operation::Write, Resource::Topic(name))?;
            let topic = listing.topic(TopicKey::Name(name))?;
            // Clients know no better code here.
            if topic.name.is_internal() { Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED) } else { Ok(topic) }
        });
        found.extend(partitions.iter().map(|&index| Ok(partition_id(topic?, index)?)));
    }
    found
}

/// Offsets are kept with their transaction, so this has only to open one.
pub async fn add_offsets(broker: &Broker, visit: &Visit, request: AddOffsetsToTxnRequest, version: i16) -> TxnResponse {
    let AddOffsetsToTxnRequest { transactional_id: id, producer_id, producer_epoch, group_id } = request;
    let producer = Producer { id: producer_id, epoch: producer_epoch };
    let may_commit = || Ok(require(&visit.pass, Operation::Read, Resource::Group(&group_id))?);
    let error = match check_id(&visit.pass, &id).and_then(|()| may_commit()) {
        Ok(()) => code(broker.coordinator.add_partitions(&visit.line, &id, producer, Vec::new()).await, version),
        Err(error) => error,
    };
    TxnResponse { error, ..Default::default() }
}

pub async fn end(broker: &Broker, visit: &Visit, request: EndTxnRequest, version: i16) -> TxnResponse {
    let EndTxnRequest { transactional_id: id, producer_id, producer_epoch, committed } = request;
    let producer = Producer { id: producer_id, epoch: producer_epoch };
    let verdict = if committed { Verdict::Commit } else { Verdict::Abort };
    let error = match check_id(&visit.pass, &id) {
        Ok(()) => code(broker.coordinator.end_transaction(&visit.line, &id, producer, verdict).await, version),
        Err(error) => error,
    };
    TxnResponse { error, ..Default::default() }
}

fn check_id(pass: &Pass, id: &str) -> Result<(), ErrorCode> {
    Ok(require(pass, Operation::Write, Resource::TransactionalId(id))?)
}

/// For the three APIs that learnt of `PRODUCER_FENCED` in version 2.
fn code(outcome: Result<(), TransactionError>, version: i16) -> ErrorCode {
    outcome.err().map_or(ErrorCode::NONE, |error| code_of(error, version >= 2))
}

fn code_of(error: TransactionError, knows_fenced: bool) -> ErrorCode {
    if error == TransactionError::Fenced && knows_fenced {
        ErrorCode::PRODUCER_FENCED
    } else {
        Refusal::from(error).code
    }
}
