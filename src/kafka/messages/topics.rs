//! CreateTopics, DeleteTopics, CreatePartitions, ElectLeaders and ListPartitionReassignments.

use uuid::Uuid;

use crate::kafka::wire::{ErrorCode, messages};

messages! {
    struct CreateTopicsRequest {
        topics: Vec<NewTopic>,
        timeout_ms: i32,
        validate_only: bool,
    }

    struct NewTopic {
        name: String,
        /// -1 for the default, and when there are `assignments`.
        partitions: i32 = -1,
        replication_factor: i16 = -1,
        assignments: Vec<ReplicaAssignment>,
        configs: Vec<NewTopicConfig>,
    }

    struct ReplicaAssignment {
        partition: i32,
        nodes: Vec<i32>,
    }

    struct NewTopicConfig {
        name: String,
        value: Option<String>,
    }

    struct CreateTopicsResponse {
        throttle_time_ms: i32,
        topics: Vec<CreatedTopic>,
    }

    struct CreatedTopic {
        name: String,
        id: Uuid [7..],
        error: ErrorCode,
        error_message: Option<String>,
        partitions: i32 [5..] = -1,
        replication_factor: i16 [5..] = -1,
        configs: Vec<CreatedTopicConfig> [5..],
    }
    tagged { 0 => configs_error: ErrorCode [5..], }

    struct CreatedTopicConfig {
        name: String,
        value: Option<String>,
        read_only: bool,
        source: i8,
        is_sensitive: bool,
    }

    struct DeleteTopicsRequest {
        topics: Vec<TopicToDelete> [6..],
        names: Vec<String> [..=5],
        timeout_ms: i32,
    }

    struct TopicToDelete {
        name: Option<String>,
        id: Uuid,
    }

    struct DeleteTopicsResponse {
        throttle_time_ms: i32,
        topics: Vec<DeletedTopic>,
    }

    struct DeletedTopic {
        name: Option<String>,
        id: Uuid [6..],
        error: ErrorCode,
        error_message: Option<String> [5..],
    }

    struct CreatePartitionsRequest {
        topics: Vec<TopicToGrow>,
        timeout_ms: i32,
        validate_only: bool,
    }

    struct TopicToGrow {
        name: String,
        /// With those that it has.
        partitions: i32,
        /// One for each new partition.
        assignments: Option<Vec<AssignedNodes>>,
    }

    struct AssignedNodes {
        nodes: Vec<i32>,
    }

    struct CreatePartitionsResponse {
        throttle_time_ms: i32,
        topics: Vec<GrownTopic>,
    }

    struct GrownTopic {
        name: String,
        error: ErrorCode,
        error_message: Option<String>,
    }

    struct ElectLeadersRequest {
        election_type: i8 [1..],
        /// Null asks for all.
        topics: Option<Vec<NamedPartitions>>,
        timeout_ms: i32,
    }

    struct NamedPartitions {
        topic: String,
        indexes: Vec<i32>,
    }

    struct ElectLeadersResponse {
        throttle_time_ms: i32,
        error: ErrorCode [1..],
        topics: Vec<ElectedTopic>,
    }

    struct ElectedTopic {
        name: String,
        partitions: Vec<ElectedPartition>,
    }

    struct ElectedPartition {
        index: i32,
        error: ErrorCode,
        error_message: Option<String>,
    }

    struct ListPartitionReassignmentsRequest {
        timeout_ms: i32,
        /// Null asks for all.
        topics: Option<Vec<NamedPartitions>>,
    }

    struct ListPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        error_message: Option<String>,
        topics: Vec<MovingTopic>,
    }

    struct MovingTopic {
        name: String,
        partitions: Vec<MovingPartition>,
    }

    struct MovingPartition {
        index: i32,
        replicas: Vec<i32>,
        adding: Vec<i32>,
        removing: Vec<i32>,
    }
}
