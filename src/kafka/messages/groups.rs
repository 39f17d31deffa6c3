//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup: the classic rebalance protocol.

use bytes::Bytes;

use crate::kafka::wire::{ErrorCode, messages};

messages! {
    struct JoinGroupRequest {
        group_id: String,
        session_timeout_ms: i32,
        rebalance_timeout_ms: i32 [1..] = -1,
        member_id: String,
        instance_id: Option<String> [5..],
        protocol_type: String,
        protocols: Vec<OfferedProtocol>,
        reason: Option<String> [8..],
    }

    struct OfferedProtocol {
        name: String,
        metadata: Bytes,
    }

    struct JoinGroupResponse {
        throttle_time_ms: i32 [2..],
        error: ErrorCode,
        generation_id: i32 = -1,
        protocol_type: Option<String> [7..],
        protocol_name: String,
        leader: String,
        skip_assignment: bool [9..],
        member_id: String,
        members: Vec<GroupMember>,
    }

    struct GroupMember {
        member_id: String,
        instance_id: Option<String> [5..],
        metadata: Bytes,
    }

    struct SyncGroupRequest {
        group_id: String,
        generation_id: i32,
        member_id: String,
        instance_id: Option<String> [3..],
        protocol_type: Option<String> [5..],
        protocol_name: Option<String> [5..],
        assignments: Vec<MemberAssignment>,
    }

    struct MemberAssignment {
        member_id: String,
        assignment: Bytes,
    }

    struct SyncGroupResponse {
        throttle_time_ms: i32 [1..],
        error: ErrorCode,
        protocol_type: Option<String> [5..],
        protocol_name: Option<String> [5..],
        assignment: Bytes,
    }

    struct HeartbeatRequest {
        group_id: String,
        generation_id: i32,
        member_id: String,
        instance_id: Option<String> [3..],
    }

    struct HeartbeatResponse {
        throttle_time_ms: i32 [1..],
        error: ErrorCode,
    }

    struct LeaveGroupRequest {
        group_id: String,
        member_id: String [..=2],
        members: Vec<LeavingMember> [3..],
    }

    struct LeavingMember {
        member_id: String,
        instance_id: Option<String>,
        reason: Option<String> [5..],
    }

    struct LeaveGroupResponse {
        throttle_time_ms: i32 [1..],
        error: ErrorCode,
        members: Vec<LeftMember> [3..],
    }

    struct LeftMember {
        member_id: String,
        instance_id: Option<String>,
        error: ErrorCode,
    }
}
