//! What comes of one attempt at a request: an answer, or a fault that the breaker has yet to lay at anyone's door.

pub use fatwood_engine::Listener;
use fatwood_engine::{ModelError, Response};

#[derive(Clone, Debug)]
pub struct Answer {
    pub response: Response,
    pub completion_tokens: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the model stopped before it had answered")]
    Stopped,
    /// Nothing may be sent until the pause that the server has asked for is over.
    #[error("the server has asked for a pause")]
    Busy,
    /// The request never arrived, so it cannot be the cause.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    TooLong(String),
    /// The request's own schema led nowhere, which says nothing about the model's health.
    #[error("{0}")]
    DeadEnd(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Failed(String),
}

impl From<ModelError> for Fault {
    fn from(error: ModelError) -> Fault {
        match error {
            ModelError::Stopped => Fault::Stopped,
            ModelError::OutgrewCache { .. } => Fault::TooLong(error.to_string()),
            ModelError::Constraint(_) => Fault::DeadEnd(error.to_string()),
            _ => Fault::Failed(error.to_string()),
        }
    }
}
