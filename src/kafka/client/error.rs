//! Why a request failed, and whether to send it again.

use std::io;
use std::time::Duration;

use fatwood_storage::Offset;
use fatwood_storage::batch::BatchError;

use crate::kafka::wire::{DecodeError, ErrorCode, FrameError};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot reach a Kafka listener at {address}: {cause}")]
    Connect { address: String, cause: io::Error },
    #[error("cannot set up TLS with {address}: {cause}")]
    Tls { address: String, cause: io::Error },
    #[error("the Kafka port refused to sign in: {0}")]
    SignIn(String),
    #[error("this user lacks the right to do that with topic {0:?}; an admin can grant it with `fatwood acl grant`")]
    Denied(String),
    #[error("this user may write to no topic; an admin can grant that with `fatwood acl grant`")]
    NoWriter,
    #[error("no topic {0:?}")]
    UnknownTopic(String),
    #[error("the node refused the request for topic {topic:?}: {reason}")]
    Refused { topic: String, reason: String },
    #[error(
        "topic {topic:?} is damaged in partition {partition}, at offset {offset}. `fatwood verify` names the file, and \
         the console shows the records beyond it"
    )]
    Damaged { topic: String, partition: u32, offset: Offset },
    #[error("a partition of topic {0:?} has no leader that answers; `fatwood status` shows what is missing")]
    NoLeader(String),
    #[error("no node can reach a majority of the cluster; `fatwood status` shows who is missing")]
    NoMajority,
    #[error("the node did not answer within {0:?}")]
    Timeout(Duration),
    #[error("the node closed the Kafka connection")]
    Closed,
    #[error("the Kafka connection failed: {0}")]
    Connection(#[from] FrameError),
    #[error("the node's response is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("the node's response does not match the request")]
    Mismatch,
    #[error(transparent)]
    Batch(#[from] BatchError),
}

impl ClientError {
    /// Whether the node is gone or silent, as opposed to having answered.
    pub(super) fn is_absence(&self) -> bool {
        matches!(self, Self::Connect { .. } | Self::Timeout(_) | Self::Closed | Self::Connection(_))
    }

    pub(super) fn is_retriable(&self) -> bool {
        self.is_absence() || matches!(self, Self::NoLeader(_) | Self::NoMajority)
    }
}

/// The answer about the one topic or partition that was asked about.
pub fn only<T>(answers: Vec<T>) -> Result<T, ClientError> {
    <[T; 1]>::try_from(answers).map(|[answer]| answer).map_err(|_| ClientError::Mismatch)
}

pub fn check(topic: &str, error: ErrorCode, message: Option<String>) -> Result<(), ClientError> {
    match error {
        ErrorCode::NONE => Ok(()),
        // Only Metadata has the last word on whether a topic exists.
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::LEADER_NOT_AVAILABLE => {
            Err(ClientError::NoLeader(topic.to_owned()))
        }
        ErrorCode::TOPIC_AUTHORIZATION_FAILED => Err(ClientError::Denied(topic.to_owned())),
        _ => Err(ClientError::Refused {
            topic: topic.to_owned(),
            reason: message.unwrap_or_else(|| format!("{error:?}")),
        }),
    }
}
