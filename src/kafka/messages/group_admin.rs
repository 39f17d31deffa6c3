//! DescribeGroups, ListGroups, DeleteGroups and OffsetDelete.

use bytes::Bytes;

use super::group_offsets::{CommittedTopic, OffsetFetchTopic};
use crate::kafka::wire::{ErrorCode, messages};

messages! {
    struct DescribeGroupsRequest {
        group_ids: Vec<String>,
        include_authorized_operations: bool [3..],
    }

    struct DescribeGroupsResponse {
        throttle_time_ms: i32 [1..],
        groups: Vec<DescribedGroup>,
    }

    struct DescribedGroup {
        error: ErrorCode,
        error_message: Option<String> [6..],
        group_id: String,
        state: String,
        protocol_type: String,
        protocol_name: String,
        members: Vec<DescribedGroupMember>,
        authorized_operations: i32 [3..] = i32::MIN,
    }

    struct DescribedGroupMember {
        member_id: String,
        instance_id: Option<String> [4..],
        client_id: String,
        client_host: String,
        metadata: Bytes,
        assignment: Bytes,
    }

    /// An empty filter lets every group through.
    struct ListGroupsRequest {
        states: Vec<String> [4..],
        types: Vec<String> [5..],
    }

    struct ListGroupsResponse {
        throttle_time_ms: i32 [1..],
        error: ErrorCode,
        groups: Vec<GroupOverview>,
    }

    struct GroupOverview {
        group_id: String,
        protocol_type: String,
        state: String [4..],
        group_type: String [5..],
    }

    struct DeleteGroupsRequest {
        group_ids: Vec<String>,
    }

    struct DeleteGroupsResponse {
        throttle_time_ms: i32,
        results: Vec<DeletedGroup>,
    }

    struct DeletedGroup {
        group_id: String,
        error: ErrorCode,
    }

    struct OffsetDeleteRequest {
        group_id: String,
        /// Each partition is a struct of one field, which outside flexible versions is just that field.
        topics: Vec<OffsetFetchTopic>,
    }

    struct OffsetDeleteResponse {
        error: ErrorCode,
        throttle_time_ms: i32,
        topics: Vec<CommittedTopic>,
    }
}
