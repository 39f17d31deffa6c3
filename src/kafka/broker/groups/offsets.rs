//! OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete, translated to and from the coordinator's terms.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use fatwood_storage::Offset;
use futures::{StreamExt, stream};

use super::codes::{code, code_of};
use super::{caller, check_group};
use crate::auth::{Operation, Pass, Resource};
use crate::coordinator::{
    CommitRequest, Committed, Coordinator, GroupError, Outcomes, Position, Producer, TopicPartition,
};
use crate::kafka::broker::refusal::require;
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::manifest::Name;

/// How many of a request's groups are read at once. They share their question to the majority.
const GROUPS_AT_ONCE: usize = 64;

pub async fn commit(coordinator: &Coordinator, pass: &Pass, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let (mut topics, positions) = admit(pass, check_group(pass, Operation::Read, &request.group_id), request.topics);
    if !positions.is_empty() {
        let caller = caller(request.group_id, request.generation_id, request.member_id, request.instance_id);
        fill_in(&mut topics, &coordinator.commit(CommitRequest { caller, positions }).await);
    }
    OffsetCommitResponse { topics, ..Default::default() }
}

pub async fn stage(coordinator: &Coordinator, pass: &Pass, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let TxnOffsetCommitRequest { transactional_id, group_id, producer_id, producer_epoch, .. } = request;
    let admitted = require(pass, Operation::Write, Resource::TransactionalId(&transactional_id));
    let admitted = admitted.map_err(ErrorCode::from).and_then(|()| check_group(pass, Operation::Read, &group_id));
    let plain = |TxnCommitPartition { index, offset, leader_epoch, metadata }| CommitPartition {
        index,
        offset,
        leader_epoch,
        metadata,
    };
    let plain = |TxnCommitTopic { name, partitions }| CommitTopic {
        name,
        partitions: partitions.into_iter().map(plain).collect(),
    };
    let (mut topics, positions) = admit(pass, admitted, request.topics.into_iter().map(plain).collect());
    if !positions.is_empty() {
        let caller = caller(group_id, request.generation_id, request.member_id, request.instance_id);
        let producer = Producer { id: producer_id, epoch: producer_epoch };
        fill_in(&mut topics, &coordinator.stage(transactional_id, producer, CommitRequest { caller, positions }).await);
    }
    TxnOffsetCommitResponse { topics, ..Default::default() }
}

/// The response as far as rights decide it, and the positions that are left to the coordinator.
fn admit(
    pass: &Pass,
    admitted: Result<(), ErrorCode>,
    wanted: Vec<CommitTopic>,
) -> (Vec<CommittedTopic>, Vec<(TopicPartition, Position)>) {
    let (mut topics, mut positions) = (Vec::new(), Vec::new());
    for CommitTopic { name, partitions } in wanted {
        let error = admitted.and_then(|()| check_topic(pass, Operation::Read, &name)).err().unwrap_or_default();
        let topic = bounded(&name);
        let mut committed = Vec::new();
        for CommitPartition { index, offset, leader_epoch, metadata } in partitions {
            if error == ErrorCode::NONE {
                let position =
                    Position { offset: Offset(offset), leader_epoch, metadata: metadata.unwrap_or_default() };
                positions.push((TopicPartition { topic: topic.to_owned(), partition: index }, position));
            }
            committed.push(CommittedPartition { index, error });
        }
        topics.push(CommittedTopic { name, partitions: committed });
    }
    (topics, positions)
}

pub async fn delete(coordinator: &Coordinator, pass: &Pass, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    if let Err(error) = check_group(pass, Operation::Delete, &request.group_id) {
        return OffsetDeleteResponse { error, ..Default::default() };
    }
    let mut names = Vec::new();
    let mut topics = Vec::new();
    for OffsetFetchTopic { name, partitions } in request.topics {
        let error = check_topic(pass, Operation::Read, &name).err().unwrap_or_default();
        if error == ErrorCode::NONE {
            let topic = bounded(&name);
            names.extend(partitions.iter().map(|&partition| TopicPartition { topic: topic.to_owned(), partition }));
        }
        let partitions = partitions.into_iter().map(|index| CommittedPartition { index, error }).collect();
        topics.push(CommittedTopic { name, partitions });
    }
    match coordinator.delete_offsets(request.group_id, &names).await {
        Err(error) => OffsetDeleteResponse { error: code_of(&error), ..Default::default() },
        outcomes => {
            fill_in(&mut topics, &outcomes);
            OffsetDeleteResponse { topics, ..Default::default() }
        }
    }
}

pub async fn fetch(
    coordinator: &Coordinator,
    pass: &Pass,
    request: OffsetFetchRequest,
    version: i16,
) -> OffsetFetchResponse {
    let stable = request.require_stable;
    if version < 8 {
        let only = OffsetFetchGroup { group_id: request.group_id, topics: request.topics, ..Default::default() };
        let GroupPositions { topics, error, .. } = fetch_group(coordinator, pass, only, true, stable).await;
        return OffsetFetchResponse { topics, error, ..Default::default() };
    }
    // A group named many times would multiply its offsets in the response.
    let mut seen = HashSet::new();
    let fetches = Vec::from_iter(request.groups.into_iter().map(|group| (seen.insert(group.group_id.clone()), group)));
    let fetches =
        stream::iter(fetches).map(|(is_first, group)| fetch_group(coordinator, pass, group, is_first, stable));
    let mut groups: Vec<GroupPositions> = fetches.buffered(GROUPS_AT_ONCE).collect().await;
    groups.iter_mut().filter(|group| group.error != ErrorCode::NONE).for_each(|group| group.topics.clear());
    OffsetFetchResponse { groups, ..Default::default() }
}

/// The group's error is also each partition's, since version 1 has no other place for it.
async fn fetch_group(
    coordinator: &Coordinator,
    pass: &Pass,
    request: OffsetFetchGroup,
    is_first: bool,
    must_be_stable: bool,
) -> GroupPositions {
    let outcome = if is_first { committed(coordinator, pass, &request).await } else { Err(ErrorCode::INVALID_REQUEST) };
    let group_error = outcome.as_ref().err().copied();
    let Committed { mut positions, mut unstable } = outcome.unwrap_or_default();
    unstable.retain(|_| must_be_stable);

    // A set, because a partition named many times would multiply its metadata in the response.
    let mut wanted = BTreeMap::<String, BTreeSet<i32>>::new();
    match request.topics {
        Some(topics) => {
            topics.into_iter().for_each(|topic| wanted.entry(topic.name).or_default().extend(topic.partitions))
        }
        None => {
            let known = positions.keys().chain(&unstable);
            known.for_each(|key| wanted.entry(key.topic.clone()).or_default().extend([key.partition]));
            wanted.retain(|name, _| check_topic(pass, Operation::Describe, name).is_ok());
        }
    }

    let topics = wanted.into_iter().map(|(name, indexes)| {
        let refusal = group_error.or_else(|| check_topic(pass, Operation::Describe, &name).err());
        let (topic, error) = (bounded(&name), refusal.unwrap_or_default());
        let partitions = indexes.into_iter().map(|index| {
            let key = TopicPartition { topic: topic.to_owned(), partition: index };
            match positions.remove(&key) {
                _ if refusal.is_none() && unstable.contains(&key) => {
                    PartitionPosition { index, error: ErrorCode::UNSTABLE_OFFSET_COMMIT, ..Default::default() }
                }
                Some(Position { offset, leader_epoch, metadata }) if refusal.is_none() => {
                    PartitionPosition { index, offset: offset.0, leader_epoch, metadata, error }
                }
                _ => PartitionPosition { index, error, ..Default::default() },
            }
        });
        TopicPositions { partitions: partitions.collect(), name }
    });
    GroupPositions { group_id: request.group_id, topics: topics.collect(), error: group_error.unwrap_or_default() }
}

async fn committed(coordinator: &Coordinator, pass: &Pass, request: &OffsetFetchGroup) -> Result<Committed, ErrorCode> {
    check_group(pass, Operation::Describe, &request.group_id)?;
    if let Some(member) = request.member_id.clone().filter(|member| !member.is_empty()) {
        let caller = caller(request.group_id.clone(), request.member_epoch, member, None);
        coordinator.check_fetch(&caller).await.map_err(|error| code_of(&error))?;
    }
    coordinator.committed(&request.group_id).await.map_err(|error| code_of(&error))
}

/// Gives the coordinator's outcomes, in order, to the partitions that were not refused before it was asked.
fn fill_in(topics: &mut [CommittedTopic], outcomes: &Result<Outcomes, GroupError>) {
    let asked = topics.iter_mut().flat_map(|topic| &mut topic.partitions).filter(|it| it.error == ErrorCode::NONE);
    for (place, partition) in asked.enumerate() {
        partition.error = outcomes.as_ref().map_or_else(code_of, |outcomes| code(&outcomes[place]));
    }
}

fn check_topic(pass: &Pass, operation: Operation, name: &str) -> Result<(), ErrorCode> {
    Ok(require(pass, operation, Resource::Topic(name))?)
}

/// The name is copied for each partition, so one that no topic can have is replaced by the shortest such name.
fn bounded(topic: &str) -> &str {
    if topic.parse::<Name>().is_ok() { topic } else { "" }
}
