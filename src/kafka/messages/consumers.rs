//! ConsumerGroupHeartbeat, ConsumerGroupDescribe.

use crate::kafka::wire::messages;

messages! {
    struct ConsumerGroupHeartbeatRequest { unwritten: i8, }

    struct ConsumerGroupHeartbeatResponse { unwritten: i8, }

    struct ConsumerGroupDescribeRequest { unwritten: i8, }

    struct ConsumerGroupDescribeResponse { unwritten: i8, }
}
