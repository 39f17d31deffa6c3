//! DeleteRecords and DescribeLogDirs.

use crate::kafka::wire::{ErrorCode, messages};

/// What DeleteRecords takes, in place of an offset, for the end of a partition.
pub const DELETE_ALL: i64 = -1;

messages! {
    struct DeleteRecordsRequest {
        topics: Vec<DeleteRecordsTopic>,
        timeout_ms: i32,
    }

    struct DeleteRecordsTopic {
        name: String,
        partitions: Vec<DeleteRecordsPartition>,
    }

    struct DeleteRecordsPartition {
        index: i32,
        /// The first that stays.
        offset: i64,
    }

    struct DeleteRecordsResponse {
        throttle_time_ms: i32,
        topics: Vec<TrimmedTopic>,
    }

    struct TrimmedTopic {
        name: String,
        partitions: Vec<TrimmedPartition>,
    }

    struct TrimmedPartition {
        index: i32,
        low_watermark: i64 = -1,
        error: ErrorCode,
    }

    struct DescribeLogDirsRequest {
        /// `None` asks for all.
        topics: Option<Vec<LogDirsWantedTopic>>,
    }

    struct LogDirsWantedTopic {
        name: String,
        partitions: Vec<i32>,
    }

    struct DescribeLogDirsResponse {
        throttle_time_ms: i32,
        error: ErrorCode [3..],
        folders: Vec<LogDir>,
    }

    struct LogDir {
        error: ErrorCode,
        path: String,
        topics: Vec<LogDirTopic>,
        total_bytes: i64 [4..] = -1,
        usable_bytes: i64 [4..] = -1,
    }

    struct LogDirTopic {
        name: String,
        partitions: Vec<LogDirPartition>,
    }

    struct LogDirPartition {
        index: i32,
        size_bytes: i64,
        offset_lag: i64,
        is_future: bool,
    }
}
