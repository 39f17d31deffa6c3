//! AlterReplicaLogDirs, AlterPartitionReassignments and DescribeQuorum.

use uuid::Uuid;

use super::{CommittedTopic, ElectedTopic, NamedPartitions};
use crate::kafka::wire::{ErrorCode, messages};

messages! {
    struct AlterReplicaLogDirsRequest {
        folders: Vec<WantedLogDir>,
    }

    struct WantedLogDir {
        path: String,
        topics: Vec<NamedPartitions>,
    }

    struct AlterReplicaLogDirsResponse {
        throttle_time_ms: i32,
        topics: Vec<CommittedTopic>,
    }

    struct AlterPartitionReassignmentsRequest {
        timeout_ms: i32,
        topics: Vec<ReassignedTopic>,
    }

    struct ReassignedTopic {
        name: String,
        partitions: Vec<ReassignedPartition>,
    }

    struct ReassignedPartition {
        index: i32,
        /// Null calls a reassignment off.
        replicas: Option<Vec<i32>>,
    }

    struct AlterPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        error_message: Option<String>,
        topics: Vec<ElectedTopic>,
    }

    struct DescribeQuorumRequest {
        topics: Vec<QuorumWantedTopic>,
    }

    struct QuorumWantedTopic {
        name: String,
        partitions: Vec<QuorumWantedPartition>,
    }

    struct QuorumWantedPartition {
        index: i32,
    }

    struct DescribeQuorumResponse {
        error: ErrorCode,
        error_message: Option<String> [2..],
        topics: Vec<QuorumTopic>,
        /// Kafka's controllers, of which there are none.
        nodes: Vec<QuorumNode> [2..],
    }

    struct QuorumNode {
        id: i32,
        listeners: Vec<QuorumListener>,
    }

    struct QuorumListener {
        name: String,
        host: String,
        port: i16,
    }

    struct QuorumTopic {
        name: String,
        partitions: Vec<Quorum>,
    }

    struct Quorum {
        index: i32,
        error: ErrorCode,
        error_message: Option<String> [2..],
        leader_id: i32 = -1,
        leader_epoch: i32 = -1,
        high_watermark: i64 = -1,
        voters: Vec<QuorumMember>,
        observers: Vec<QuorumMember>,
    }

    struct QuorumMember {
        id: i32,
        folder_id: Uuid [2..],
        log_end_offset: i64 = -1,
        last_fetch_timestamp: i64 [1..] = -1,
        last_caught_up_timestamp: i64 [1..] = -1,
    }
}
