//! Produce and InitProducerId.

use uuid::Uuid;

use super::{BrokerMetadata, CurrentLeader};
use crate::kafka::wire::{ErrorCode, Records, messages};

messages! {
    struct ProduceRequest {
        transactional_id: Option<String> [3..],
        acks: i16,
        timeout_ms: i32,
        topics: Vec<ProduceTopic>,
    }

    struct ProduceTopic {
        name: String [..=12],
        id: Uuid [13..],
        partitions: Vec<ProducePartition>,
    }

    struct ProducePartition {
        index: i32,
        records: Records,
    }

    struct ProduceResponse {
        topics: Vec<ProducedTopic>,
        throttle_time_ms: i32 [1..],
    }
    tagged { 0 => node_endpoints: Vec<BrokerMetadata> [10..], }

    struct ProducedTopic {
        name: String [..=12],
        id: Uuid [13..],
        partitions: Vec<ProducedPartition>,
    }

    struct ProducedPartition {
        index: i32,
        error: ErrorCode,
        base_offset: i64 = -1,
        /// -1 says that records keep their producer's timestamps.
        log_append_time_ms: i64 [2..] = -1,
        log_start_offset: i64 [5..] = -1,
        record_errors: Vec<RecordError> [8..],
        error_message: Option<String> [8..],
    }
    tagged { 0 => current_leader: CurrentLeader [10..], }

    struct RecordError {
        index: i32,
        message: Option<String>,
    }

    struct InitProducerIdRequest {
        transactional_id: Option<String>,
        transaction_timeout_ms: i32,
        producer_id: i64 [3..] = -1,
        producer_epoch: i16 [3..] = -1,
    }

    struct InitProducerIdResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        producer_id: i64 = -1,
        producer_epoch: i16 = -1,
    }
}
