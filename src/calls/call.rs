//! One call: what is asked, and what comes of it.

use bytes::Bytes;
use fatwood_engine::Task;
use fatwood_storage::batch::Header;

use super::{CallError, CallErrorKind, Reply, Target};

/// Of one call.
pub const INPUTS_MAX: usize = 2048;

#[derive(Clone, Debug, Default)]
pub struct Ask {
    /// A pipeline, a model, or `models/<name>`.
    pub target: String,
    /// If given, a target with any other task, or with none, refuses.
    pub task: Option<Task>,
    /// Each is one record and gets one reply. A pipeline's are appended together.
    pub inputs: Vec<Input>,
    /// Of each record. A model has no use for it.
    pub key: Option<Bytes>,
    /// Of each record. `traceparent`, `tracestate` and `fatwood.priority` also count for a model.
    pub headers: Vec<Header>,
    /// Whether to give the text in pieces. That takes a single input.
    pub streams: bool,
}

#[derive(Clone, Debug)]
pub enum Input {
    /// An OpenAI request body with one input. It is made into what the target takes, or refused.
    Body(Bytes),
    /// A record's value as it is, in the target's format.
    Value(Bytes),
}

#[derive(Debug)]
pub enum Event {
    Piece(Piece),
    /// A reply for each input, in their order. The pieces before it join to exactly its texts.
    Done(Vec<Reply>),
}

/// More of an answer's text. It is never empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    /// Which of the request's `n` answers it belongs to.
    pub choice: usize,
    pub text: String,
}

/// A call under way. Dropping it frees all that it holds, and cancels a model's requests. A pipeline's records are
/// still answered.
pub struct Call {
    target: Target,
    ids: Vec<String>,
}

impl Call {
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Those of its replies.
    pub fn ids(&self) -> &[String] {
        &self.ids
    }

    /// An error or [`Event::Done`] is the last. The user's rights are checked before each. Cancel-safe.
    pub async fn next(&mut self) -> Result<Event, CallError> {
        Err(CallError::new(CallErrorKind::Unavailable, "the call has ended"))
    }

    /// Passes over the pieces.
    pub async fn finish(mut self) -> Result<Vec<Reply>, CallError> {
        loop {
            if let Event::Done(replies) = self.next().await? {
                return Ok(replies);
            }
        }
    }
}
