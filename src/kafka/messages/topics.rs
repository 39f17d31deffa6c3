//! CreateTopics and DeleteTopics.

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
}

messages! {
    struct CreatePartitionsRequest { unwritten: i8, }

    struct CreatePartitionsResponse { unwritten: i8, }
}
