//! How the coordinator's errors appear to Kafka clients.

use crate::coordinator::GroupError;
use crate::kafka::broker::refusal::Refusal;
use crate::kafka::wire::ErrorCode;

pub fn code<T>(outcome: &Result<T, GroupError>) -> ErrorCode {
    outcome.as_ref().err().map_or(ErrorCode::NONE, code_of)
}

pub fn refusal(error: &GroupError) -> Refusal {
    Refusal::new(code_of(error), error)
}

pub fn code_of(error: &GroupError) -> ErrorCode {
    match error {
        GroupError::UnknownPartition => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        GroupError::MetadataTooLarge(_) => ErrorCode::OFFSET_METADATA_TOO_LARGE,
        GroupError::Unavailable(_) => ErrorCode::COORDINATOR_NOT_AVAILABLE,
        GroupError::NotCoordinator => ErrorCode::NOT_COORDINATOR,
        GroupError::IllegalGeneration => ErrorCode::ILLEGAL_GENERATION,
        GroupError::InconsistentProtocol | GroupError::OtherProtocol(_) => ErrorCode::INCONSISTENT_GROUP_PROTOCOL,
        GroupError::InvalidGroupId | GroupError::ReservedGroup(_) => ErrorCode::INVALID_GROUP_ID,
        GroupError::UnknownMember => ErrorCode::UNKNOWN_MEMBER_ID,
        GroupError::InvalidSessionTimeout(_) => ErrorCode::INVALID_SESSION_TIMEOUT,
        GroupError::RebalanceInProgress => ErrorCode::REBALANCE_IN_PROGRESS,
        GroupError::OffsetsFull => ErrorCode::INVALID_COMMIT_OFFSET_SIZE,
        GroupError::TooLarge { .. } | GroupError::Malformed(_) => ErrorCode::INVALID_REQUEST,
        GroupError::NotEmpty => ErrorCode::NON_EMPTY_GROUP,
        GroupError::UnknownGroup => ErrorCode::GROUP_ID_NOT_FOUND,
        GroupError::MemberIdRequired(_) => ErrorCode::MEMBER_ID_REQUIRED,
        GroupError::GroupFull => ErrorCode::GROUP_MAX_SIZE_REACHED,
        GroupError::FencedInstance => ErrorCode::FENCED_INSTANCE_ID,
        GroupError::Subscribed => ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC,
        GroupError::FencedEpoch => ErrorCode::FENCED_MEMBER_EPOCH,
        GroupError::UnreleasedInstance => ErrorCode::UNRELEASED_INSTANCE_ID,
        GroupError::UnknownAssignor => ErrorCode::UNSUPPORTED_ASSIGNOR,
        GroupError::StaleEpoch => ErrorCode::STALE_MEMBER_EPOCH,
        GroupError::InvalidPattern(_) => ErrorCode::INVALID_REGULAR_EXPRESSION,
        GroupError::Transaction(error) => Refusal::from(error.clone()).code,
    }
}
