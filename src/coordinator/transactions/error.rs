//! Why the coordinator refuses a transactional request. Each variant names the Kafka error that it stands for.

use serde::{Deserialize, Serialize};

use crate::coordinator::limits::{TRANSACTION_BYTES_MAX, TRANSACTION_TIMEOUT_MS_MAX, TRANSACTIONAL_ID_BYTES_MAX};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum TransactionError {
    /// `COORDINATOR_NOT_AVAILABLE` (15), which clients retry.
    #[error("the coordinator is not available: {0}")]
    Unavailable(String),
    /// `NOT_COORDINATOR` (16)
    #[error("this node is not the coordinator")]
    NotCoordinator,
    /// `INVALID_COMMIT_OFFSET_SIZE` (28)
    #[error("the transaction's offsets take over {TRANSACTION_BYTES_MAX} bytes")]
    TooLarge,
    /// `INVALID_REQUEST` (42)
    #[error("a transactional id must have 1 to {TRANSACTIONAL_ID_BYTES_MAX} bytes")]
    InvalidId,
    /// `POLICY_VIOLATION` (44)
    #[error("the node has no room for more transactional ids; use the same ones again")]
    Full,
    /// `INVALID_TXN_STATE` (48)
    #[error("the producer has no open transaction that this could be part of")]
    NotOpen,
    /// `INVALID_PRODUCER_ID_MAPPING` (49)
    #[error("the producer id is not that of the transactional id, which may have expired; initialise it again")]
    UnknownProducer,
    /// `INVALID_TRANSACTION_TIMEOUT` (50)
    #[error("a transaction's timeout must be from 1 to {TRANSACTION_TIMEOUT_MS_MAX} ms")]
    InvalidTimeout,
    /// `CONCURRENT_TRANSACTIONS` (51), which clients retry.
    #[error("the last transaction is still ending; try again")]
    Busy,
    /// `CONCURRENT_TRANSACTIONS` (51)
    #[error("a backup is being cut; try again")]
    Paused,
    /// `CONCURRENT_TRANSACTIONS` (51)
    #[error("the request may be left over from an earlier transaction; send it again")]
    Doubtful,
    /// `PRODUCER_FENCED` (90), or `INVALID_PRODUCER_EPOCH` (47) for a client that does not know that.
    #[error("another producer has taken the transactional id, or the transaction has timed out")]
    Fenced,
}
