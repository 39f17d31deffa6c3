//! What a client asks before it knows where to go: ApiVersions, Metadata, DescribeCluster, FindCoordinator and
//! DescribeTopicPartitions.

use uuid::Uuid;

use crate::kafka::wire::{DecodeError, Decoder, Encoder, ErrorCode, Wire, messages};

/// As opposed to those of controllers, which Kafka gives listeners of their own.
pub const BROKER_ENDPOINTS: i8 = 1;

messages! {
    struct ApiVersionsRequest {
        client_software_name: String [3..],
        client_software_version: String [3..],
    }

    struct ApiVersionsResponse {
        error: ErrorCode,
        apis: Vec<ApiVersionRange>,
        throttle_time_ms: i32 [1..],
    }

    struct ApiVersionRange {
        key: i16,
        min: i16,
        max: i16,
    }

    struct MetadataRequest {
        /// Null asks for every topic. So does an empty list in version 0.
        topics: Option<Vec<WantedTopic>>,
        allow_auto_topic_creation: bool [4..] = true,
        include_cluster_authorized_operations: bool [8..=10],
        include_topic_authorized_operations: bool [8..],
    }

    struct WantedTopic {
        id: Uuid [10..],
        name: Option<String>,
    }

    struct MetadataResponse {
        throttle_time_ms: i32 [3..],
        brokers: Vec<BrokerMetadata>,
        cluster_id: Option<String> [2..],
        controller_id: i32 [1..] = -1,
        topics: Vec<TopicMetadata>,
        cluster_authorized_operations: i32 [8..=10] = i32::MIN,
        error: ErrorCode [13..],
    }

    struct BrokerMetadata {
        node_id: i32,
        host: String,
        port: i32,
        rack: Option<String> [1..],
    }

    struct TopicMetadata {
        error: ErrorCode,
        name: Option<String>,
        id: Uuid [10..],
        is_internal: bool [1..],
        partitions: Vec<PartitionMetadata>,
        authorized_operations: i32 [8..] = i32::MIN,
    }

    struct PartitionMetadata {
        error: ErrorCode,
        index: i32,
        leader_id: i32 = -1,
        leader_epoch: i32 [7..] = -1,
        replicas: Vec<i32>,
        in_sync_replicas: Vec<i32>,
        offline_replicas: Vec<i32> [5..],
    }

    struct CurrentLeader {
        node_id: i32 = -1,
        epoch: i32 = -1,
    }

    struct DescribeClusterRequest {
        include_cluster_authorized_operations: bool,
        endpoint_type: i8 [1..] = BROKER_ENDPOINTS,
    }

    struct DescribeClusterResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        error_message: Option<String>,
        endpoint_type: i8 [1..] = BROKER_ENDPOINTS,
        cluster_id: String,
        controller_id: i32 = -1,
        brokers: Vec<DescribedBroker>,
        cluster_authorized_operations: i32 = i32::MIN,
    }

    struct DescribedBroker {
        node_id: i32,
        host: String,
        port: i32,
        rack: Option<String>,
    }

    struct FindCoordinatorRequest {
        key: String [..=3],
        /// 0 for a group, 1 for a transactional id.
        key_type: i8 [1..],
        keys: Vec<String> [4..],
    }

    struct FindCoordinatorResponse {
        throttle_time_ms: i32 [1..],
        error: ErrorCode [..=3],
        error_message: Option<String> [1..=3],
        node_id: i32 [..=3],
        host: String [..=3],
        port: i32 [..=3],
        coordinators: Vec<FoundCoordinator> [4..],
    }

    struct FoundCoordinator {
        key: String,
        node_id: i32 = -1,
        host: String,
        port: i32 = -1,
        error: ErrorCode,
        error_message: Option<String>,
    }

    struct DescribeTopicPartitionsRequest {
        /// Empty asks for all.
        topics: Vec<TopicToPage>,
        partitions_max: i32,
        cursor: Option<PartitionCursor>,
    }

    struct TopicToPage {
        name: String,
    }

    /// The first partition of a page. Topics are in the order of their names.
    struct PartitionCursor {
        topic: String,
        partition: i32,
    }

    struct DescribeTopicPartitionsResponse {
        throttle_time_ms: i32,
        topics: Vec<PagedTopic>,
        next_cursor: Option<PartitionCursor>,
    }

    struct PagedTopic {
        error: ErrorCode,
        name: Option<String>,
        id: Uuid,
        is_internal: bool,
        partitions: Vec<PagedPartition>,
        authorized_operations: i32 = i32::MIN,
    }

    struct PagedPartition {
        error: ErrorCode,
        index: i32,
        leader_id: i32,
        leader_epoch: i32,
        replicas: Vec<i32>,
        in_sync_replicas: Vec<i32>,
        /// These two belong to Kafka's way of electing, and stay empty.
        eligible_leaders: Vec<i32>,
        last_eligible_leaders: Vec<i32>,
        offline_replicas: Vec<i32>,
    }
}

/// A byte before a nullable struct says whether it is there.
impl Wire for Option<PartitionCursor> {
    fn decode(input: &mut Decoder) -> Result<Self, DecodeError> {
        (i8::decode(input)? >= 0).then(|| PartitionCursor::decode(input)).transpose()
    }

    fn encode(&self, output: &mut Encoder) {
        self.as_ref().map_or(-1_i8, |_| 1).encode(output);
        self.iter().for_each(|cursor| cursor.encode(output));
    }
}
