//! Requests to move replicas, and DescribeQuorum.

use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::*;

use crate::protocol::connection::*;
use crate::support::{PATIENCE, eventually};

pub const METADATA: &str = "__cluster_metadata";

/// Of partition 0, like the next two. `None` cancels a move.
pub fn reassigning(topic: &str, nodes: Option<&[i32]>) -> AlterPartitionReassignmentsRequest {
    let replicas = nodes.map(|nodes| nodes.iter().copied().map(BrokerId).collect());
    let partitions = vec![ReassignablePartition::default().with_replicas(replicas)];
    let topic = ReassignableTopic::default().with_name(name(topic)).with_partitions(partitions);
    AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])
}

pub fn moving(topic: &str, folder: &str) -> AlterReplicaLogDirsRequest {
    let topics = vec![AlterReplicaLogDirTopic::default().with_name(name(topic)).with_partitions(vec![0])];
    let folder = AlterReplicaLogDir::default().with_path(text(folder)).with_topics(topics);
    AlterReplicaLogDirsRequest::default().with_dirs(vec![folder])
}

pub fn quorum_of(topic: &str) -> DescribeQuorumRequest {
    let topic = TopicData::default().with_topic_name(name(topic)).with_partitions(vec![PartitionData::default()]);
    DescribeQuorumRequest::default().with_topics(vec![topic])
}

#[test]
fn a_replica_moves_only_to_where_it_is_and_the_quorum_is_described_in_every_version() {
    let (_node, mut connection) = node_with_topic(1);
    for version in connection.versions::<AlterPartitionReassignmentsRequest>() {
        let asked = [("t", Some(&[1][..])), ("t", Some(&[2])), ("t", None), ("missing", Some(&[1]))];
        let answers = asked.map(|(topic, nodes)| connection.call(version, &reassigning(topic, nodes)));
        assert_eq!(answers.map(|it| it.responses[0].partitions[0].error_code), [0, 39, 85, 3]);
    }
    let own = connection.call(4, &DescribeLogDirsRequest::default()).results.remove(0).log_dir;
    for version in connection.versions::<AlterReplicaLogDirsRequest>() {
        let asked = [("t", own.as_str()), ("t", "/elsewhere"), ("missing", own.as_str())];
        let answers = asked.map(|(topic, folder)| connection.call(version, &moving(topic, folder)));
        assert_eq!(answers.map(|it| it.results[0].partitions[0].error_code), [0, 57, 3]);
    }
    for version in connection.versions::<DescribeQuorumRequest>() {
        let quorum = eventually(PATIENCE, "the node to report on itself", || {
            let quorum = connection.call(version, &quorum_of(METADATA)).topics.remove(0).partitions.remove(0);
            (quorum.high_watermark > 0).then_some(quorum)
        });
        let voters = Vec::from_iter(quorum.current_voters.iter().map(|it| (it.replica_id.0, it.log_end_offset)));
        assert_eq!((quorum.error_code, quorum.leader_id.0, voters), (0, 1, vec![(1, quorum.high_watermark)]));
        assert_eq!(connection.call(version, &quorum_of("t")).error_code, 3);
    }
}
