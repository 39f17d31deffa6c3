//! AlterReplicaLogDirs, AlterPartitionReassignments and DescribeQuorum. A cluster places its replicas by itself, so a
//! request to move one succeeds only if it is there already.

use std::collections::BTreeSet;
use std::path::Path;

use super::leaders::locate;
use crate::auth::{Operation, Pass, Resource};
use crate::cluster::{GroupId, NodeId};
use crate::kafka::broker::directory::{Directory, broker_id, leader_epoch};
use crate::kafka::broker::refusal::{Refusal, require};
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;

/// What Kafka calls the log of its metadata.
const METADATA_TOPIC: &str = "__cluster_metadata";

pub fn move_to_folder(
    directory: &Directory,
    pass: &Pass,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    let (catalog, allowed) = (directory.metadata().catalog(), require(pass, Operation::Alter, Resource::Cluster));
    let mut response = AlterReplicaLogDirsResponse::default();
    for WantedLogDir { path, topics } in request.folders {
        let is_ours = Path::new(&path) == directory.partitions().folder();
        for NamedPartitions { topic, indexes } in topics {
            let verdict = |index| match allowed.clone().and_then(|()| locate(&catalog, pass, &topic, index)) {
                Err(refusal) => refusal.code,
                Ok(_) if !is_ours => ErrorCode::LOG_DIR_NOT_FOUND,
                Ok(id) if !directory.has_replica(id) => ErrorCode::REPLICA_NOT_AVAILABLE,
                Ok(_) => ErrorCode::NONE,
            };
            let partitions = indexes.into_iter().map(|index| CommittedPartition { index, error: verdict(index) });
            response.topics.push(CommittedTopic { partitions: partitions.collect(), name: topic });
        }
    }
    response
}

pub fn reassign(
    directory: &Directory,
    pass: &Pass,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let mut response = AlterPartitionReassignmentsResponse::default();
    if let Err(Refusal { code, message }) = require(pass, Operation::Alter, Resource::Cluster) {
        return AlterPartitionReassignmentsResponse { error: code, error_message: Some(message), ..response };
    }
    let catalog = directory.metadata().catalog();
    let check = |topic: &str, index, replicas: Option<Vec<i32>>| {
        let placement = catalog.placement(locate(&catalog, pass, topic, index)?);
        let placed = Vec::from_iter(placement.into_iter().flat_map(|placement| placement.members()).map(broker_id));
        let code = match replicas {
            Some(replicas) if replicas == placed => return Ok(()),
            Some(_) => ErrorCode::INVALID_REPLICA_ASSIGNMENT,
            None => ErrorCode::NO_REASSIGNMENT_IN_PROGRESS,
        };
        Err(Refusal::new(code, format!("the cluster places replicas by itself, and has chosen {placed:?}")))
    };
    for ReassignedTopic { name, partitions } in request.topics {
        let answer = |ReassignedPartition { index, replicas }| {
            let ((), error, error_message) = Refusal::spread(check(&name, index, replicas));
            ElectedPartition { index, error, error_message }
        };
        response.topics.push(ElectedTopic { partitions: partitions.into_iter().map(answer).collect(), name });
    }
    response
}

/// Offsets are versions of the catalog, as each node last reported them.
pub fn describe_quorum(directory: &Directory, pass: &Pass, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let refuse = |error| DescribeQuorumResponse { error, ..Default::default() };
    if let Err(refusal) = require(pass, Operation::Describe, Resource::Cluster) {
        return refuse(refusal.code);
    }
    let only = vec![QuorumWantedPartition { index: 0 }];
    if request.topics != [QuorumWantedTopic { name: METADATA_TOPIC.to_owned(), partitions: only }] {
        return refuse(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    }
    let picture = directory.metadata().view().picture();
    let version_of = |node| picture.last_report(node).map_or(-1, |report| report.catalog as i64);
    let member =
        |&node: &NodeId| QuorumMember { id: broker_id(node), log_end_offset: version_of(node), ..Default::default() };
    let members = |nodes: &BTreeSet<NodeId>| nodes.iter().map(member).collect();
    let quorum = match picture.leader(GroupId::Metadata) {
        Some((leader, claim)) => Quorum {
            leader_id: broker_id(leader),
            leader_epoch: leader_epoch(claim.term),
            high_watermark: version_of(leader),
            voters: members(&claim.voters),
            observers: members(&claim.learners),
            ..Default::default()
        },
        None => Quorum { error: ErrorCode::NOT_LEADER_OR_FOLLOWER, ..Default::default() },
    };
    let topics = vec![QuorumTopic { name: METADATA_TOPIC.to_owned(), partitions: vec![quorum] }];
    DescribeQuorumResponse { topics, ..Default::default() }
}
