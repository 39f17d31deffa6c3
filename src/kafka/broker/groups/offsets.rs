//! OffsetCommit and OffsetFetch, translated to and from the coordinator's terms.

use std::collections::{BTreeMap, BTreeSet};

use fatwood_storage::Offset;

use super::classic::caller;
use super::codes::{code, code_of};
use crate::coordinator::{CommitRequest, Coordinator, Position, TopicPartition};
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::manifest::Name;

pub async fn commit(coordinator: &Coordinator, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let mut positions = Vec::new();
    let mut topics = Vec::new();
    for CommitTopic { name, partitions } in request.topics {
        let topic = bounded(&name);
        let mut committed = Vec::new();
        for CommitPartition { index, offset, leader_epoch, metadata } in partitions {
            let position = Position { offset: Offset(offset), leader_epoch, metadata: metadata.unwrap_or_default() };
            positions.push((TopicPartition { topic: topic.to_owned(), partition: index }, position));
            committed.push(CommittedPartition { index, error: ErrorCode::NONE });
        }
        topics.push(CommittedTopic { name, partitions: committed });
    }

    let caller = caller(request.group_id, request.generation_id, request.member_id, request.instance_id);
    let outcomes = coordinator.commit(CommitRequest { caller, positions }).await;
    for (place, partition) in topics.iter_mut().flat_map(|topic| &mut topic.partitions).enumerate() {
        partition.error = outcomes.as_ref().map_or_else(code_of, |outcomes| code(&outcomes[place]));
    }
    OffsetCommitResponse { topics, ..Default::default() }
}

pub async fn fetch(coordinator: &Coordinator, request: OffsetFetchRequest, version: i16) -> OffsetFetchResponse {
    if version < 8 {
        let only = OffsetFetchGroup { group_id: request.group_id, topics: request.topics, ..Default::default() };
        let GroupPositions { topics, error, .. } = fetch_group(coordinator, only).await;
        return OffsetFetchResponse { topics, error, ..Default::default() };
    }
    let mut groups = Vec::new();
    for group in request.groups {
        groups.push(fetch_group(coordinator, group).await);
    }
    OffsetFetchResponse { groups, ..Default::default() }
}

async fn fetch_group(coordinator: &Coordinator, request: OffsetFetchGroup) -> GroupPositions {
    let outcome = coordinator.committed(&request.group_id).await;
    let error = code(&outcome);
    let mut positions = outcome.unwrap_or_default();

    // A set, because a partition named many times would multiply its metadata in the response.
    let mut wanted = BTreeMap::<String, BTreeSet<i32>>::new();
    match request.topics {
        Some(topics) => {
            topics.into_iter().for_each(|topic| wanted.entry(topic.name).or_default().extend(topic.partitions))
        }
        None => positions.keys().for_each(|key| wanted.entry(key.topic.clone()).or_default().extend([key.partition])),
    }

    let topics = wanted.into_iter().map(|(name, indexes)| {
        let topic = bounded(&name);
        let partitions = indexes.into_iter().map(|index| {
            match positions.remove(&TopicPartition { topic: topic.to_owned(), partition: index }) {
                Some(Position { offset, leader_epoch, metadata }) => {
                    PartitionPosition { index, offset: offset.0, leader_epoch, metadata, error }
                }
                None => PartitionPosition { index, error, ..Default::default() },
            }
        });
        TopicPositions { partitions: partitions.collect(), name }
    });
    GroupPositions { group_id: request.group_id, topics: topics.collect(), error }
}

/// The name is copied for each partition, so one that no topic can have is replaced by the shortest such name.
fn bounded(topic: &str) -> &str {
    if topic.parse::<Name>().is_ok() { topic } else { "" }
}
