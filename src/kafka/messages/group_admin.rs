//! DescribeGroups, ListGroups, DeleteGroups, OffsetDelete.

use crate::kafka::wire::messages;

messages! {
    struct DescribeGroupsRequest { unwritten: i8, }

    struct DescribeGroupsResponse { unwritten: i8, }

    struct ListGroupsRequest { unwritten: i8, }

    struct ListGroupsResponse { unwritten: i8, }

    struct DeleteGroupsRequest { unwritten: i8, }

    struct DeleteGroupsResponse { unwritten: i8, }

    struct OffsetDeleteRequest { unwritten: i8, }

    struct OffsetDeleteResponse { unwritten: i8, }
}
