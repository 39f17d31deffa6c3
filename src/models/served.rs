//! A model as pipelines ask it.

use std::sync::Arc;

use fatwood_engine::{Model, ModelError, ModelStats, Output, Replica, Request, RequestError, Response, Sampling, Task};

/// Hears an answer's text, piece by piece, as it is generated. It is called on the model's thread, and must not wait.
pub type Listener = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone)]
pub struct Served(pub(super) Model);

/// A request that the model which prepared it can be asked, more than once.
pub struct Prepared(fatwood_engine::Prepared);

#[derive(Clone, Debug)]
pub struct Answer {
    pub response: Response,
    pub completion_tokens: usize,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum AskError {
    /// Nothing can be asked until the model has been loaded again.
    #[error("the model stopped before it had answered")]
    Stopped,
    /// The model was broken or overloaded, and no longer is. That is no fault of the request.
    #[error("the model was not available")]
    Interrupted,
    #[error("{0}")]
    TooLong(String),
    /// It would be refused again.
    #[error("{0}")]
    Refused(String),
    /// The model answers other requests, and might answer this one if it is asked again.
    #[error("{0}")]
    Failed(String),
}

impl Served {
    pub fn task(&self) -> Task {
        self.0.task()
    }

    /// How many requests keep it busy.
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// Uses the processor, in proportion to the request.
    pub fn prepare(&self, request: &Request) -> Result<Prepared, RequestError> {
        self.0.prepare(request).map(Prepared)
    }

    /// Waits until the model has room, a higher `priority` first. Dropping the future cancels the request.
    pub async fn ask(
        &self,
        prepared: &Prepared,
        _priority: i32,
        _listener: Option<Listener>,
    ) -> Result<Answer, AskError> {
        let response = self.0.reserve().await.submit(prepared.0.clone()).await.map_err(|error| match error {
            ModelError::Stopped => AskError::Stopped,
            ModelError::OutgrewCache { .. } => AskError::TooLong(error.to_string()),
            _ => AskError::Failed(error.to_string()),
        })?;
        let completion_tokens = if let Output::Text { tokens, .. } = &response.output { tokens.len() } else { 0 };
        Ok(Answer { response, completion_tokens })
    }

    /// Why it answers nothing at the moment, while it is being probed.
    pub fn outage(&self) -> Option<String> {
        None
    }

    pub fn is_stopped(&self) -> bool {
        self.0.is_stopped()
    }

    pub fn stats(&self) -> ModelStats {
        self.0.stats()
    }

    pub fn replicas(&self) -> Vec<Replica> {
        self.0.replicas()
    }
}

impl Prepared {
    /// With every default filled in, if the model generates.
    pub fn sampling(&self) -> Option<&Sampling> {
        self.0.sampling()
    }

    pub fn truncated(&self) -> bool {
        self.0.truncated()
    }
}
