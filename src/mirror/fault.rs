//! Why a link or a shift has stopped. Each is tried again, and none quotes a record or a password.

use std::time::Duration;

use fatwood_storage::batch::BatchError;
use krafka::KrafkaError;
use krafka::error::ErrorCode;

use crate::cluster::MetadataError;
use crate::partition::{OrderError, PartitionError};
use crate::telemetry::Health;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{}", describe(.0))]
    Far(#[from] KrafkaError),
    #[error("cannot reach the far side: it has not answered in {0:?}")]
    Silent(Duration),
    #[error("cannot use {place}: {problem}")]
    Secret { place: String, problem: String },
    #[error("the far side has no topic {0:?}")]
    Missing(String),
    #[error("the far side has no topic {topic:?}, and does not create it: {}", describe(cause))]
    Uncreated { topic: String, cause: KrafkaError },
    #[error("the far side is this cluster, so the topic would be copied onto itself")]
    Reflexive,
    #[error("the far side has records that it does not give; the mirror's user may lack the right to read the topic")]
    Withheld,
    #[error("the filter does not compile: {0}")]
    Filter(String),
    #[error("cannot write a dead letter: {0}")]
    Letter(#[from] OrderError),
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error("the mirror, its source or a leader has changed")]
    Outdated,
}

impl Fault {
    /// Whether it only means that the work must be planned again.
    pub fn is_change(&self) -> bool {
        use PartitionError::{Closed, Fenced, NotLeader, Overtaken};
        matches!(self, Fault::Outdated | Fault::Partition(Closed | Fenced { .. } | NotLeader | Overtaken))
    }

    /// An outage passes by itself. Anything else needs someone's hand.
    pub fn health(&self) -> Health {
        let passes = match self {
            Fault::Far(error) => error.is_retriable() || matches!(error, KrafkaError::DeliveryTimeout { .. }),
            Fault::Silent(_) | Fault::Metadata(MetadataError::NoMajority) | Fault::Letter(OrderError::Unknown(_)) => {
                true
            }
            _ => false,
        };
        if passes { Health::Waiting { reason: self.to_string() } } else { Health::Failed { error: self.to_string() } }
    }
}

fn describe(error: &KrafkaError) -> String {
    match error {
        KrafkaError::Auth { message, .. } => {
            format!("cannot sign in to the far side; check the user, the password and the certificates: {message}")
        }
        KrafkaError::Broker { code: ErrorCode::TopicAuthorizationFailed, .. } => {
            "the mirror's user lacks a right to the topic on the far side".to_owned()
        }
        KrafkaError::Broker { code: ErrorCode::ClusterAuthorizationFailed, .. } => {
            "the mirror's user lacks the right to write on the far side".to_owned()
        }
        KrafkaError::Broker { code, message } => format!("the far side answers {code:?}: {message}"),
        // A broker that expects another protocol has no way to say so.
        KrafkaError::Network(cause)
            if ["connection closed", "handshake eof"].iter().any(|it| cause.to_string().contains(it)) =>
        {
            format!(
                "cannot reach the far side, which hangs up; if that lasts, check whether it wants TLS or a user: {cause}"
            )
        }
        // The first bytes of another protocol's answer, read as a length.
        KrafkaError::Network(cause) if cause.to_string().contains("InvalidLength") => {
            format!("cannot reach the far side; check that this is its Kafka port, and whether it wants TLS: {cause}")
        }
        KrafkaError::Network(_) | KrafkaError::Timeout { .. } | KrafkaError::DeliveryTimeout { .. } => {
            format!("cannot reach the far side: {error}")
        }
        _ => error.to_string(),
    }
}
