//! Fetch, ListOffsets and OffsetForLeaderEpoch.

use uuid::Uuid;

use super::{BrokerMetadata, CurrentLeader};
use crate::kafka::wire::{ErrorCode, Records, messages};

/// What ListOffsets takes, in place of a time, for the end of a partition.
pub const LATEST_TIMESTAMP: i64 = -1;
/// The same for its start.
pub const EARLIEST_TIMESTAMP: i64 = -2;
/// For the record with the greatest timestamp, from version 7.
pub const MAX_TIMESTAMP: i64 = -3;
/// For the start of what has not gone to tiered storage, from version 8.
pub const EARLIEST_LOCAL_TIMESTAMP: i64 = -4;
/// For the end of what has, from version 9.
pub const LATEST_TIERED_TIMESTAMP: i64 = -5;

messages! {
    struct FetchRequest {
        replica_id: i32 [..=14] = -1,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32,
        read_committed: bool,
        session_id: i32 [7..],
        /// -1 asks for no session, 0 for a new one, and a higher number continues one.
        session_epoch: i32 [7..] = -1,
        topics: Vec<FetchTopic>,
        forgotten_topics: Vec<ForgottenTopic> [7..],
        rack_id: Option<String> [11..] = Some(String::new()),
    }

    struct FetchTopic {
        name: String [..=12],
        id: Uuid [13..],
        partitions: Vec<FetchPartition>,
    }

    struct FetchPartition {
        index: i32,
        current_leader_epoch: i32 [9..] = -1,
        offset: i64,
        last_fetched_epoch: i32 [12..] = -1,
        log_start_offset: i64 [5..] = -1,
        max_bytes: i32,
    }

    struct ForgottenTopic {
        name: String [..=12],
        id: Uuid [13..],
        partitions: Vec<i32>,
    }

    struct FetchResponse {
        throttle_time_ms: i32,
        error: ErrorCode [7..],
        /// 0 declines a session.
        session_id: i32 [7..],
        topics: Vec<FetchedTopic>,
    }
    tagged { 0 => node_endpoints: Vec<BrokerMetadata> [16..], }

    struct FetchedTopic {
        name: String [..=12],
        id: Uuid [13..],
        partitions: Vec<FetchedPartition>,
    }

    struct FetchedPartition {
        index: i32,
        error: ErrorCode,
        high_watermark: i64 = -1,
        last_stable_offset: i64 = -1,
        log_start_offset: i64 [5..] = -1,
        aborted_transactions: Option<Vec<AbortedTransaction>>,
        preferred_read_replica: i32 [11..] = -1,
        records: Records,
    }
    tagged { 1 => current_leader: CurrentLeader [12..], }

    struct AbortedTransaction {
        producer_id: i64,
        first_offset: i64,
    }

    struct ListOffsetsRequest {
        replica_id: i32 = -1,
        read_committed: bool [2..],
        topics: Vec<ListOffsetsTopic>,
        /// Only for tiered storage.
        timeout_ms: i32 [10..],
    }

    struct ListOffsetsTopic {
        name: String,
        partitions: Vec<ListOffsetsPartition>,
    }

    struct ListOffsetsPartition {
        index: i32,
        current_leader_epoch: i32 [4..] = -1,
        timestamp: i64,
    }

    struct ListOffsetsResponse {
        throttle_time_ms: i32 [2..],
        topics: Vec<ListedTopic>,
    }

    struct ListedTopic {
        name: String,
        partitions: Vec<ListedPartition>,
    }

    struct ListedPartition {
        index: i32,
        error: ErrorCode,
        timestamp: i64 = -1,
        offset: i64 = -1,
        leader_epoch: i32 [4..] = -1,
    }

    struct OffsetForLeaderEpochRequest {
        replica_id: i32 [3..] = -1,
        topics: Vec<EpochTopic>,
    }

    struct EpochTopic {
        name: String,
        partitions: Vec<EpochPartition>,
    }

    struct EpochPartition {
        index: i32,
        current_leader_epoch: i32 = -1,
        /// The one whose end is wanted.
        leader_epoch: i32,
    }

    struct OffsetForLeaderEpochResponse {
        throttle_time_ms: i32,
        topics: Vec<EpochEnds>,
    }

    struct EpochEnds {
        name: String,
        partitions: Vec<EpochEnd>,
    }

    struct EpochEnd {
        error: ErrorCode,
        index: i32,
        leader_epoch: i32 = -1,
        end_offset: i64 = -1,
    }
}
