//! Why the coordinator refuses a request. Each variant names the Kafka error that it stands for.

use std::time::Duration;

use super::limits::{GROUP_ID_BYTES_MAX, MEMBERS_MAX, POSITION_METADATA_BYTES_MAX};
use super::limits::{SESSION_TIMEOUT_MAX, SESSION_TIMEOUT_MIN};
use super::{GroupProtocol, MemberId, TransactionError};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupError {
    /// `UNKNOWN_TOPIC_OR_PARTITION` (3)
    #[error("the topic or partition does not exist")]
    UnknownPartition,
    /// `OFFSET_METADATA_TOO_LARGE` (12)
    #[error("an offset's metadata has {0} bytes; the limit is {POSITION_METADATA_BYTES_MAX}")]
    MetadataTooLarge(usize),
    /// `COORDINATOR_NOT_AVAILABLE` (15), which clients retry.
    #[error("the coordinator is not available: {0}")]
    Unavailable(String),
    /// `NOT_COORDINATOR` (16), after which clients look for the one that is.
    #[error("this node is not the coordinator")]
    NotCoordinator,
    /// `ILLEGAL_GENERATION` (22)
    #[error("the group has moved on to another generation; join it again")]
    IllegalGeneration,
    /// `INCONSISTENT_GROUP_PROTOCOL` (23)
    #[error("the member has no protocol in common with the group; give all members the same assignment strategy")]
    InconsistentProtocol,
    /// `INCONSISTENT_GROUP_PROTOCOL` (23)
    #[error("the group's members use group.protocol={}; use that too, or stop them all first", .0.name())]
    OtherProtocol(GroupProtocol),
    /// `INVALID_GROUP_ID` (24)
    #[error("a group id must have 1 to {GROUP_ID_BYTES_MAX} bytes")]
    InvalidGroupId,
    /// `INVALID_GROUP_ID` (24)
    #[error("group {0:?} is reserved for a pipeline's progress; choose an id that does not start with \"fatwood.\"")]
    ReservedGroup(String),
    /// `UNKNOWN_MEMBER_ID` (25)
    #[error("the group has no such member; join it again without a member id")]
    UnknownMember,
    /// `INVALID_SESSION_TIMEOUT` (26)
    #[error("a session timeout of {0:?} is not between {SESSION_TIMEOUT_MIN:?} and {SESSION_TIMEOUT_MAX:?}")]
    InvalidSessionTimeout(Duration),
    /// `REBALANCE_IN_PROGRESS` (27)
    #[error("the group is rebalancing; join it again")]
    RebalanceInProgress,
    /// `INVALID_COMMIT_OFFSET_SIZE` (28)
    #[error("the node has no room for more committed offsets; delete groups or topics that are not needed")]
    OffsetsFull,
    /// `INVALID_REQUEST` (42)
    #[error("{what} is {size}; the limit is {limit}")]
    TooLarge { what: &'static str, size: usize, limit: usize },
    /// `INVALID_REQUEST` (42)
    #[error("{0}")]
    Malformed(&'static str),
    /// `NON_EMPTY_GROUP` (68)
    #[error("the group has members; stop them first")]
    NotEmpty,
    /// `GROUP_ID_NOT_FOUND` (69)
    #[error("there is no such group")]
    UnknownGroup,
    /// `MEMBER_ID_REQUIRED` (79). The response carries the id.
    #[error("join again with the member id {0}")]
    MemberIdRequired(MemberId),
    /// `GROUP_MAX_SIZE_REACHED` (81)
    #[error("the group already has {MEMBERS_MAX} members")]
    GroupFull,
    /// `FENCED_INSTANCE_ID` (82)
    #[error("another client has joined with the same group.instance.id")]
    FencedInstance,
    /// `GROUP_SUBSCRIBED_TO_TOPIC` (86)
    #[error("a member of the group reads this topic")]
    Subscribed,
    /// `FENCED_MEMBER_EPOCH` (110)
    #[error("the member's epoch is not the one that it was given; give up its partitions and join again")]
    FencedEpoch,
    /// `UNRELEASED_INSTANCE_ID` (111)
    #[error("a member with the same group.instance.id has not left; stop it, or wait for its session to end")]
    UnreleasedInstance,
    /// `UNSUPPORTED_ASSIGNOR` (112)
    #[error("group.remote.assignor must be uniform or range")]
    UnknownAssignor,
    /// `STALE_MEMBER_EPOCH` (113)
    #[error("the member's epoch has changed; try again after its next heartbeat")]
    StaleEpoch,
    /// `INVALID_REGULAR_EXPRESSION` (128)
    #[error("the subscription's pattern cannot be used: {0}")]
    InvalidPattern(String),
    /// For a commit in a transaction.
    #[error(transparent)]
    Transaction(TransactionError),
}

impl GroupError {
    pub(super) fn no_majority() -> GroupError {
        GroupError::Unavailable("the cluster's metadata has no leader".to_owned())
    }

    pub(super) fn stopping() -> GroupError {
        GroupError::Unavailable("the node is stopping".to_owned())
    }
}
