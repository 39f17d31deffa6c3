//! OffsetCommit and OffsetFetch.

use crate::kafka::wire::{ErrorCode, messages};

messages! {
    struct OffsetCommitRequest {
        group_id: String,
        generation_id: i32,
        member_id: String,
        instance_id: Option<String> [7..],
        retention_time_ms: i64 [..=4] = -1,
        topics: Vec<CommitTopic>,
    }

    struct CommitTopic {
        name: String,
        partitions: Vec<CommitPartition>,
    }

    struct CommitPartition {
        index: i32,
        offset: i64,
        leader_epoch: i32 [6..] = -1,
        metadata: Option<String>,
    }

    struct OffsetCommitResponse {
        throttle_time_ms: i32 [3..],
        topics: Vec<CommittedTopic>,
    }

    struct CommittedTopic {
        name: String,
        partitions: Vec<CommittedPartition>,
    }

    struct CommittedPartition {
        index: i32,
        error: ErrorCode,
    }

    struct OffsetFetchRequest {
        group_id: String [..=7],
        topics: Option<Vec<OffsetFetchTopic>> [..=7],
        groups: Vec<OffsetFetchGroup> [8..],
        require_stable: bool [7..],
    }

    struct OffsetFetchGroup {
        group_id: String,
        member_id: Option<String> [9..],
        member_epoch: i32 [9..] = -1,
        /// Null asks for every partition in which the group has an offset.
        topics: Option<Vec<OffsetFetchTopic>>,
    }

    struct OffsetFetchTopic {
        name: String,
        partitions: Vec<i32>,
    }

    struct OffsetFetchResponse {
        throttle_time_ms: i32 [3..],
        topics: Vec<TopicPositions> [..=7],
        error: ErrorCode [2..=7],
        groups: Vec<GroupPositions> [8..],
    }

    struct GroupPositions {
        group_id: String,
        topics: Vec<TopicPositions>,
        error: ErrorCode,
    }

    struct TopicPositions {
        name: String,
        partitions: Vec<PartitionPosition>,
    }

    struct PartitionPosition {
        index: i32,
        offset: i64 = -1,
        leader_epoch: i32 [5..] = -1,
        metadata: String,
        error: ErrorCode,
    }
}
