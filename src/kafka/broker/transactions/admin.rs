//! DescribeProducers, DescribeTransactions and ListTransactions.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::auth::{Operation, Pass, Resource, ResourceKind};
use crate::cluster::catalog::TopicId;
use crate::cluster::now_ms;
use crate::coordinator::{Coordinator, TransactionSummary, compile_pattern};
use crate::kafka::broker::Broker;
use crate::kafka::broker::directory::{Directory, TopicKey, partition_id};
use crate::kafka::broker::groups::code_of;
use crate::kafka::broker::refusal::Refusal;
use crate::kafka::broker::rights::permitted_topic;
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::partition::Partition;

/// The last two are Kafka's, and no transaction here is ever in them.
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

/// As in Kafka, any replica answers.
pub fn producers(directory: &Directory, pass: &Pass, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let (listing, mut seen) = (directory.listing(), HashSet::new());
    let mut response = DescribeProducersResponse::default();
    for TxnTopic { name, partitions } in request.topics {
        let topic = permitted_topic(&listing, pass, Operation::Read, TopicKey::Name(&name));
        let mut find = |index| {
            let id = partition_id(topic.clone()?, index)?;
            // A partition named many times would multiply its producers in the response.
            if !seen.insert(id) {
                return Err(Refusal::new(ErrorCode::INVALID_REQUEST, "the partition is named twice"));
            }
            let elsewhere = || Refusal::new(ErrorCode::NOT_LEADER_OR_FOLLOWER, "this node has no replica of it");
            directory.partitions().get(id).ok_or_else(elsewhere)
        };
        let describe = |index| {
            let (producers, error, error_message) = Refusal::spread(find(index).map(|it| active_producers(&it)));
            PartitionProducers { index, error, error_message, producers }
        };
        let partitions = partitions.into_iter().map(describe).collect();
        response.topics.push(TopicProducers { name, partitions });
    }
    response
}

fn active_producers(partition: &Partition) -> Vec<ActiveProducer> {
    let producers = partition.producers().into_iter().map(|(producer, first)| ActiveProducer {
        id: producer.id,
        epoch: producer.epoch.into(),
        last_sequence: producer.last_sequence,
        last_timestamp: producer.last_time_ms,
        coordinator_epoch: -1,
        transaction_start_offset: first.map_or(-1, |first| first.0),
    });
    producers.collect()
}

pub async fn describe(
    broker: &Broker,
    pass: &Pass,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    // An id named many times would multiply its partitions in the response.
    let mut seen = HashSet::new();
    let ids = request.transactional_ids.into_iter().filter(|id| seen.insert(id.clone()));
    let (allowed, denied): (Vec<_>, Vec<_>) = ids.partition(|id| may_describe(pass, id));
    let found = match allowed.is_empty() {
        true => Ok(Vec::new()),
        false => broker.coordinator.describe_transactions(allowed.clone()).await.map_err(|error| code_of(&error)),
    };
    let catalog = broker.directory.metadata().catalog();
    let visible =
        catalog.topics.values().filter(|it| pass.allows(Operation::Describe, Resource::Topic(it.name.as_str())));
    let names = HashMap::from_iter(visible.map(|topic| (topic.id, topic.name.as_str())));

    let refuse = |transactional_id, error| DescribedTransaction { transactional_id, error, ..Default::default() };
    let answer = |(place, id): (usize, String)| match found.as_ref().map(|found| &found[place]) {
        Ok(Some(summary)) => described(summary, &names),
        Ok(None) => refuse(id, ErrorCode::TRANSACTIONAL_ID_NOT_FOUND),
        Err(&error) => refuse(id, error),
    };
    let denied = denied.into_iter().map(|id| refuse(id, ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED));
    let transactions = allowed.into_iter().enumerate().map(answer).chain(denied).collect();
    DescribeTransactionsResponse { transactions, ..Default::default() }
}

fn described(summary: &TransactionSummary, names: &HashMap<TopicId, &str>) -> DescribedTransaction {
    let mut topics = BTreeMap::<&str, Vec<i32>>::new();
    for (name, index) in summary.partitions.iter().filter_map(|id| Some((*names.get(&id.topic)?, id.index))) {
        topics.entry(name).or_default().push(index as i32);
    }
    DescribedTransaction {
        error: ErrorCode::NONE,
        transactional_id: summary.id.clone(),
        state: summary.state.name().to_owned(),
        timeout_ms: summary.timeout_ms,
        start_time_ms: summary.began_ms.unwrap_or(-1),
        producer_id: summary.producer.id,
        producer_epoch: summary.producer.epoch,
        topics: topics.into_iter().map(|(name, partitions)| TxnTopic { name: name.to_owned(), partitions }).collect(),
    }
}

pub async fn list(
    coordinator: &Coordinator,
    pass: &Pass,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let ListTransactionsRequest { states, producer_ids, duration_ms, pattern } = request;
    if !pass.allows_some(Operation::Describe, ResourceKind::TransactionalId) {
        return ListTransactionsResponse::default();
    }
    let found = async {
        let pattern =
            pattern.filter(|pattern| !pattern.is_empty()).map(|pattern| compile_pattern(&pattern)).transpose()?;
        Ok((pattern, coordinator.transaction_summaries().await?))
    };
    let (pattern, all) = match found.await {
        Ok(found) => found,
        Err(error) => return ListTransactionsResponse { error: code_of(&error), ..Default::default() },
    };
    let (states, producer_ids) = (HashSet::<String>::from_iter(states), HashSet::<i64>::from_iter(producer_ids));
    let now_ms = now_ms();
    let is_wanted = |summary: &TransactionSummary| {
        (states.is_empty() || states.contains(summary.state.name()))
            && (producer_ids.is_empty() || producer_ids.contains(&summary.producer.id))
            && (duration_ms < 0 || summary.began_ms.is_some_and(|began_ms| now_ms - began_ms > duration_ms))
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(summary.id.as_bytes()))
            && may_describe(pass, &summary.id)
    };
    let listed = |TransactionSummary { id, producer, state, .. }| ListedTransaction {
        transactional_id: id,
        producer_id: producer.id,
        state: state.name().to_owned(),
    };
    let transactions = all.into_iter().filter(is_wanted).map(listed).collect();
    let unknown_states = states.into_iter().filter(|state| !STATES.contains(&state.as_str())).collect();
    ListTransactionsResponse { transactions, unknown_states, ..Default::default() }
}

fn may_describe(pass: &Pass, id: &str) -> bool {
    pass.allows(Operation::Describe, Resource::TransactionalId(id))
}
