//! Why a partition refused or failed a request, and why partitions could not be opened.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use fatwood_storage::{LogError, Offset};
use serde::{Deserialize, Serialize};

use super::Epoch;
use super::state::ABORTED_MAX;
use crate::cluster::{GroupError, IdentityError, StartError};

/// A write that fails with `NotLeader`, `Closed` or `Storage` may or may not have been stored. Every other error is a
/// definite refusal: that request wrote nothing.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PartitionError {
    #[error("a batch of {bytes} bytes is over the topic's limit of {limit}; send less, or raise max_batch_bytes")]
    TooLarge { bytes: usize, limit: usize },
    #[error("producer {producer} sent sequence {got}, but {expected} comes next")]
    OutOfOrderSequence { producer: i64, expected: i32, got: i32 },
    #[error("producer {producer} sent epoch {got}, but epoch {current} has replaced it")]
    StaleProducerEpoch { producer: i64, current: i16, got: i16 },
    #[error("the batch's transaction is not the one that its producer has open in the partition")]
    TransactionOver,
    #[error("producer {0} has a transaction open, and sent a batch outside it")]
    OutsideTransaction(i64),
    #[error("the partition holds {ABORTED_MAX} aborted transactions; shorten its retention, or compact it")]
    TooManyAborts,
    #[error("the partition has grown since it was last read")]
    Overtaken,
    #[error("offset {offset} is outside the partition, which starts at {start} and ends at {end}")]
    OffsetOutOfRange { offset: Offset, start: Offset, end: Offset },
    #[error("the runner of epoch {epoch} is not the current one: it was replaced, or its pipeline was deleted")]
    Fenced { epoch: Epoch },
    #[error("some of these input offsets are settled and some are not; a retry must repeat the same outcomes")]
    PartlySettled,
    #[error("this node does not lead the partition at the moment; try again")]
    NotLeader,
    #[error("the partition has closed; look it up again")]
    Closed,
    #[error("the data folder's disk is nearly full; free some space, or shorten a topic's retention")]
    DiskFull,
    #[error(transparent)]
    Storage(Arc<LogError>),
    #[error(transparent)]
    Damaged(Arc<LogError>),
}

impl PartitionError {
    /// Whether the same request may succeed later, on a handle that is looked up anew.
    pub fn is_retriable(&self) -> bool {
        matches!(self, Self::NotLeader | Self::Closed | Self::DiskFull | Self::Storage(_))
    }
}

impl From<GroupError> for PartitionError {
    fn from(error: GroupError) -> Self {
        match error {
            GroupError::NotLeader => Self::NotLeader,
            GroupError::Log(error) if matches!(error, LogError::Damaged(_) | LogError::Batch { .. }) => {
                Self::Damaged(Arc::new(error))
            }
            GroupError::Log(error) => Self::Storage(Arc::new(error)),
            GroupError::Stopped => Self::Closed,
        }
    }
}

/// Why an order failed, on this node or on another.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum OrderError {
    #[error("{}", PartitionError::Fenced { epoch: *epoch })]
    Fenced { epoch: Epoch },
    /// The leader wrote nothing for it.
    #[error("{0}")]
    Refused(String),
    /// It may or may not have been carried out, and may be given again.
    #[error("{0}")]
    Unknown(String),
}

impl From<PartitionError> for OrderError {
    fn from(error: PartitionError) -> Self {
        use PartitionError::{Closed, Fenced, NotLeader, Storage};
        match error {
            Fenced { epoch } => Self::Fenced { epoch },
            NotLeader | Closed | Storage(_) => Self::Unknown(error.to_string()),
            _ => Self::Refused(error.to_string()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PartitionsError {
    #[error(
        "the partitions in {} are not those of this node's metadata, which may have been lost or replaced; \
         restore the metadata folder from a backup, or move the partitions away to start afresh",
        folder.display()
    )]
    Foreign { folder: PathBuf },
    #[error("cannot use the folder {}: {reason}", folder.display())]
    Folder { folder: PathBuf, reason: io::Error },
    #[error(transparent)]
    Identity(#[from] IdentityError),
    #[error("cannot create the partition in {}: {reason}", folder.display())]
    Create { folder: PathBuf, reason: Arc<StartError> },
    #[error("the node is shutting down")]
    ShuttingDown,
}
