//! ConsumerGroupHeartbeat and ConsumerGroupDescribe: the protocol in which the coordinator assigns.

use uuid::Uuid;

use crate::kafka::wire::{DecodeError, Decoder, Encoder, ErrorCode, Wire, messages};

messages! {
    /// A null field, or a timeout of -1, has not changed since the member's last request.
    struct ConsumerGroupHeartbeatRequest {
        group_id: String,
        member_id: String,
        member_epoch: i32,
        instance_id: Option<String>,
        rack_id: Option<String>,
        rebalance_timeout_ms: i32 = -1,
        topic_names: Option<Vec<String>>,
        topic_regex: Option<String> [1..],
        assignor: Option<String>,
        owned: Option<Vec<ConsumerTopic>>,
    }

    struct ConsumerTopic {
        id: Uuid,
        partitions: Vec<i32>,
    }

    struct ConsumerGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        error_message: Option<String>,
        member_id: Option<String>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        assignment: Option<ConsumerAssignment>,
    }

    struct ConsumerAssignment {
        topics: Vec<ConsumerTopic>,
    }

    struct ConsumerGroupDescribeRequest {
        group_ids: Vec<String>,
        include_authorized_operations: bool,
    }

    struct ConsumerGroupDescribeResponse {
        throttle_time_ms: i32,
        groups: Vec<DescribedConsumerGroup>,
    }

    struct DescribedConsumerGroup {
        error: ErrorCode,
        error_message: Option<String>,
        group_id: String,
        state: String,
        group_epoch: i32,
        assignment_epoch: i32,
        assignor: String,
        members: Vec<DescribedConsumer>,
        authorized_operations: i32 = i32::MIN,
    }

    struct DescribedConsumer {
        member_id: String,
        instance_id: Option<String>,
        rack_id: Option<String>,
        member_epoch: i32,
        client_id: String,
        client_host: String,
        topic_names: Vec<String>,
        topic_regex: Option<String>,
        assignment: DescribedAssignment,
        target: DescribedAssignment,
        /// 1 is a member of this protocol.
        member_type: i8 [1..] = 1,
    }

    struct DescribedAssignment {
        topics: Vec<AssignedTopic>,
    }

    struct AssignedTopic {
        id: Uuid,
        name: String,
        partitions: Vec<i32>,
    }
}

/// A struct that may be null follows a byte that says whether it is.
impl Wire for Option<ConsumerAssignment> {
    fn decode(input: &mut Decoder) -> Result<Self, DecodeError> {
        (i8::decode(input)? >= 0).then(|| ConsumerAssignment::decode(input)).transpose()
    }

    fn encode(&self, output: &mut Encoder) {
        self.as_ref().map_or(-1_i8, |_| 1).encode(output);
        self.iter().for_each(|assignment| assignment.encode(output));
    }
}
