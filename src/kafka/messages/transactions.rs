//! The APIs of transactions, and those that describe them and their producers.

use super::CommittedTopic;
use crate::kafka::wire::{ErrorCode, messages};

messages! {
    struct AddPartitionsToTxnRequest {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        topics: Vec<TxnTopic>,
    }

    struct TxnTopic {
        name: String,
        partitions: Vec<i32>,
    }

    struct AddPartitionsToTxnResponse {
        throttle_time_ms: i32,
        topics: Vec<CommittedTopic>,
    }

    struct AddOffsetsToTxnRequest {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        group_id: String,
    }

    struct EndTxnRequest {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        committed: bool,
    }

    struct TxnResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
    }

    struct TxnOffsetCommitRequest {
        transactional_id: String,
        group_id: String,
        producer_id: i64,
        producer_epoch: i16,
        generation_id: i32 [3..] = -1,
        member_id: String [3..],
        instance_id: Option<String> [3..],
        topics: Vec<TxnCommitTopic>,
    }

    struct TxnCommitTopic {
        name: String,
        partitions: Vec<TxnCommitPartition>,
    }

    struct TxnCommitPartition {
        index: i32,
        offset: i64,
        leader_epoch: i32 [2..] = -1,
        metadata: Option<String>,
    }

    struct TxnOffsetCommitResponse {
        throttle_time_ms: i32,
        topics: Vec<CommittedTopic>,
    }

    struct DescribeProducersRequest {
        topics: Vec<TxnTopic>,
    }

    struct DescribeProducersResponse {
        throttle_time_ms: i32,
        topics: Vec<TopicProducers>,
    }

    struct TopicProducers {
        name: String,
        partitions: Vec<PartitionProducers>,
    }

    struct PartitionProducers {
        index: i32,
        error: ErrorCode,
        error_message: Option<String>,
        producers: Vec<ActiveProducer>,
    }

    struct ActiveProducer {
        id: i64,
        epoch: i32,
        last_sequence: i32,
        last_timestamp: i64,
        coordinator_epoch: i32,
        transaction_start_offset: i64,
    }

    struct DescribeTransactionsRequest {
        transactional_ids: Vec<String>,
    }

    struct DescribeTransactionsResponse {
        throttle_time_ms: i32,
        transactions: Vec<DescribedTransaction>,
    }

    struct DescribedTransaction {
        error: ErrorCode,
        transactional_id: String,
        state: String,
        timeout_ms: i32,
        start_time_ms: i64 = -1,
        producer_id: i64 = -1,
        producer_epoch: i16 = -1,
        topics: Vec<TxnTopic>,
    }

    struct ListTransactionsRequest {
        states: Vec<String>,
        producer_ids: Vec<i64>,
        /// Asks for those that began longer ago than this, unless it is negative.
        duration_ms: i64 [1..] = -1,
        pattern: Option<String> [2..],
    }

    struct ListTransactionsResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        unknown_states: Vec<String>,
        transactions: Vec<ListedTransaction>,
    }

    struct ListedTransaction {
        transactional_id: String,
        producer_id: i64,
        state: String,
    }
}
