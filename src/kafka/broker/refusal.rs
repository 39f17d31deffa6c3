//! How the errors of the layers below appear to Kafka clients.

use std::fmt::Display;

use fatwood_storage::batch::BatchError;

use crate::auth::{Operation, Pass, Resource};
use crate::cluster::MetadataError;
use crate::cluster::catalog::CatalogError;
use crate::coordinator::TransactionError;
use crate::kafka::wire::ErrorCode;
use crate::manifest::NameError;
use crate::partition::PartitionError;

/// An error code, and the reason for the responses that have a place for one.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub code: ErrorCode,
    pub message: String,
}

impl Refusal {
    pub fn new(code: ErrorCode, message: impl Display) -> Refusal {
        Refusal { code, message: message.to_string() }
    }

    /// Whether a producer sends the same batch again.
    pub fn is_passing(&self) -> bool {
        matches!(
            self.code,
            ErrorCode::NOT_LEADER_OR_FOLLOWER
                | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                | ErrorCode::UNKNOWN_TOPIC_ID
                | ErrorCode::NOT_ENOUGH_REPLICAS
                | ErrorCode::KAFKA_STORAGE_ERROR
                | ErrorCode::CORRUPT_MESSAGE
        )
    }

    /// An outcome as responses have it: the value or its default, a code, and a message.
    pub fn spread<T: Default>(outcome: Result<T, Refusal>) -> (T, ErrorCode, Option<String>) {
        match outcome {
            Ok(value) => (value, ErrorCode::NONE, None),
            Err(Refusal { code, message }) => (T::default(), code, Some(message)),
        }
    }
}

/// Check this before looking for the resource, so that a refusal does not tell whether it exists.
pub fn require(pass: &Pass, operation: Operation, resource: Resource) -> Result<(), Refusal> {
    if pass.allows(operation, resource) {
        return Ok(());
    }
    let (code, kind) = match resource {
        Resource::Topic(_) => (ErrorCode::TOPIC_AUTHORIZATION_FAILED, "topic"),
        Resource::Group(_) => (ErrorCode::GROUP_AUTHORIZATION_FAILED, "group"),
        Resource::Cluster => (ErrorCode::CLUSTER_AUTHORIZATION_FAILED, "cluster"),
        Resource::TransactionalId(_) => (ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED, "transactional id"),
    };
    Err(Refusal::new(code, format!("this needs the right {operation:?} on the {kind}")))
}

/// For creating and deleting, where a right on the cluster covers every topic.
pub fn require_for_topic(pass: &Pass, operation: Operation, topic: &str) -> Result<(), Refusal> {
    require(pass, operation, Resource::Cluster).or_else(|_| require(pass, operation, Resource::Topic(topic)))
}

impl From<BatchError> for Refusal {
    fn from(error: BatchError) -> Refusal {
        let code = match error {
            BatchError::Corrupt(_) => ErrorCode::CORRUPT_MESSAGE,
            BatchError::Invalid(_) => ErrorCode::INVALID_RECORD,
            BatchError::TooLarge { .. } => ErrorCode::MESSAGE_TOO_LARGE,
            BatchError::UnsupportedMagic(_) => ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT,
            BatchError::UnsupportedCompression(_) => ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
        };
        Refusal::new(code, error)
    }
}

impl From<PartitionError> for Refusal {
    fn from(error: PartitionError) -> Refusal {
        let code = match error {
            PartitionError::TooLarge { .. } => ErrorCode::MESSAGE_TOO_LARGE,
            PartitionError::OutOfOrderSequence { .. } => ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
            PartitionError::StaleProducerEpoch { .. } => ErrorCode::INVALID_PRODUCER_EPOCH,
            PartitionError::OffsetOutOfRange { .. } => ErrorCode::OFFSET_OUT_OF_RANGE,
            PartitionError::NotLeader | PartitionError::Closed => ErrorCode::NOT_LEADER_OR_FOLLOWER,
            PartitionError::DiskFull | PartitionError::Storage(_) => ErrorCode::KAFKA_STORAGE_ERROR,
            // Consumers retry a storage error in silence, but report this one.
            PartitionError::Damaged(_) => ErrorCode::CORRUPT_MESSAGE,
            // When the batch comes again, the coordinator is asked again, and has the reason.
            PartitionError::TransactionOver => ErrorCode::NOT_ENOUGH_REPLICAS,
            PartitionError::OutsideTransaction(_) => ErrorCode::INVALID_TXN_STATE,
            PartitionError::TooManyAborts => ErrorCode::POLICY_VIOLATION,
            // Only the node's own requests can get these.
            PartitionError::Fenced { .. } | PartitionError::PartlySettled | PartitionError::Overtaken => {
                ErrorCode::UNKNOWN_SERVER_ERROR
            }
        };
        Refusal::new(code, error)
    }
}

impl From<TransactionError> for Refusal {
    fn from(error: TransactionError) -> Refusal {
        let code = match error {
            TransactionError::Unavailable(_) => ErrorCode::COORDINATOR_NOT_AVAILABLE,
            TransactionError::NotCoordinator => ErrorCode::NOT_COORDINATOR,
            TransactionError::TooLarge => ErrorCode::INVALID_COMMIT_OFFSET_SIZE,
            TransactionError::InvalidId => ErrorCode::INVALID_REQUEST,
            TransactionError::Full => ErrorCode::POLICY_VIOLATION,
            TransactionError::Fenced => ErrorCode::INVALID_PRODUCER_EPOCH,
            TransactionError::NotOpen => ErrorCode::INVALID_TXN_STATE,
            TransactionError::UnknownProducer => ErrorCode::INVALID_PRODUCER_ID_MAPPING,
            TransactionError::InvalidTimeout => ErrorCode::INVALID_TRANSACTION_TIMEOUT,
            TransactionError::Busy | TransactionError::Paused | TransactionError::Doubtful => {
                ErrorCode::CONCURRENT_TRANSACTIONS
            }
        };
        Refusal::new(code, error)
    }
}

impl From<MetadataError> for Refusal {
    fn from(error: MetadataError) -> Refusal {
        match error {
            MetadataError::Refused(error) => error.into(),
            // As in Kafka, this says that the change may yet take effect.
            MetadataError::NoMajority => Refusal::new(ErrorCode::REQUEST_TIMED_OUT, error),
            _ => Refusal::new(ErrorCode::KAFKA_STORAGE_ERROR, error),
        }
    }
}

impl From<NameError> for Refusal {
    fn from(error: NameError) -> Refusal {
        Refusal::new(ErrorCode::INVALID_TOPIC_EXCEPTION, error)
    }
}

impl From<CatalogError> for Refusal {
    fn from(error: CatalogError) -> Refusal {
        let code = match error {
            CatalogError::TopicExists(_) => ErrorCode::TOPIC_ALREADY_EXISTS,
            CatalogError::Unknown { .. } => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            CatalogError::Internal(_) => ErrorCode::INVALID_TOPIC_EXCEPTION,
            CatalogError::PartitionCount(_) => ErrorCode::INVALID_PARTITIONS,
            CatalogError::BatchBytes(_) => ErrorCode::INVALID_CONFIG,
            CatalogError::InUse { .. } | CatalogError::TooManyPartitions(_) => ErrorCode::POLICY_VIOLATION,
            CatalogError::Replication(_) => ErrorCode::INVALID_REPLICATION_FACTOR,
            _ => ErrorCode::INVALID_REQUEST,
        };
        Refusal::new(code, error)
    }
}

impl From<Refusal> for ErrorCode {
    fn from(refusal: Refusal) -> ErrorCode {
        refusal.code
    }
}

impl From<PartitionError> for ErrorCode {
    fn from(error: PartitionError) -> ErrorCode {
        Refusal::from(error).code
    }
}
