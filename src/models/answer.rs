//! What comes of one attempt at a request: an answer, or a fault that the breaker has yet to lay at anyone's door.

pub use fatwood_engine::Listener;
use fatwood_engine::{ModelError, Output, Response};

#[derive(Clone, Debug)]
pub struct Answer {
    /// With the first choice.
    pub response: Response,
    /// The further choices, if `n` were asked for.
    pub others: Vec<Output>,
    /// Of all choices. Their prompt counts once.
    pub completion_tokens: usize,
}

impl Answer {
    /// Every choice, in order.
    pub fn outputs(&self) -> impl Iterator<Item = &Output> {
        [&self.response.output].into_iter().chain(&self.others)
    }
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
    /// What the request asks for cannot be had, as under a schema that leads nowhere. The model may be well.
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
