//! Why a record became a dead letter, or has no outcome yet.

use fatwood_engine::RequestError;

use crate::partition::OrderError;
use crate::record::{BodyError, DecodeError, FeedbackError, TemplateError};

pub const UNKNOWN_ID: &str = "unknown_id";
/// Errors quote the value that caused them, which may be megabytes long.
const MESSAGE_BYTES_MAX: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Decode,
    Template,
    Request,
    TooLong,
    TooLarge,
    Model,
    Rejected,
    Expired,
    Crash,
    Schema,
    UnknownId,
    Late,
}

/// No fault of the record. Its runner ends, and the next one tries it again.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error("the model stopped before it had answered")]
    ModelStopped,
    #[error("cannot write to the token topic: {0}")]
    Tokens(#[from] OrderError),
    #[error("cannot search the results: {0}")]
    Search(String),
    #[error("what its records have looked up fills the memory for that, so fewer will be read at once")]
    Crowded,
}

#[derive(Debug)]
pub enum Setback {
    Failure(Failure),
    /// A new version has taken the place of a model that was not answering, so the record's journey begins again.
    Superseded,
    Halt(Halt),
}

impl Failure {
    pub fn new(kind: FailureKind, cause: impl ToString) -> Failure {
        let mut message = cause.to_string();
        if message.len() > MESSAGE_BYTES_MAX {
            // The end stays, since that is where an error says what it expected.
            let head = message.floor_char_boundary(MESSAGE_BYTES_MAX / 2);
            let tail = message.ceil_char_boundary(message.len() - MESSAGE_BYTES_MAX / 4);
            message = format!("{}…{}", &message[..head], &message[tail..]);
        }
        Failure { kind, message }
    }
}

impl FailureKind {
    pub const ALL: [FailureKind; 12] = {
        use FailureKind::*;
        [Decode, Template, Request, TooLong, TooLarge, Model, Rejected, Expired, Crash, Schema, UnknownId, Late]
    };

    pub fn as_str(self) -> &'static str {
        match self {
            FailureKind::Decode => "decode",
            FailureKind::Template => "template",
            FailureKind::Request => "request",
            FailureKind::TooLong => "too_long",
            FailureKind::TooLarge => "too_large",
            FailureKind::Model => "model",
            FailureKind::Rejected => "rejected",
            FailureKind::Expired => "expired",
            FailureKind::Crash => "crash",
            FailureKind::Schema => "schema",
            FailureKind::UnknownId => UNKNOWN_ID,
            FailureKind::Late => "late",
        }
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Setback {
        Setback::Failure(failure)
    }
}

impl From<Halt> for Setback {
    fn from(halt: Halt) -> Setback {
        Setback::Halt(halt)
    }
}

impl From<DecodeError> for Failure {
    fn from(error: DecodeError) -> Failure {
        Failure::new(FailureKind::Decode, error)
    }
}

impl From<TemplateError> for Failure {
    fn from(error: TemplateError) -> Failure {
        Failure::new(FailureKind::Template, error)
    }
}

impl From<BodyError> for Failure {
    fn from(error: BodyError) -> Failure {
        Failure::new(FailureKind::Request, error)
    }
}

impl From<FeedbackError> for Failure {
    fn from(error: FeedbackError) -> Failure {
        let kind = match error {
            FeedbackError::TooLarge(_) => FailureKind::TooLarge,
            FeedbackError::Shape => FailureKind::Decode,
            _ => FailureKind::Request,
        };
        Failure::new(kind, error)
    }
}

impl From<RequestError> for Failure {
    fn from(error: RequestError) -> Failure {
        let too_long = matches!(error, RequestError::TooLong { .. });
        Failure::new(if too_long { FailureKind::TooLong } else { FailureKind::Request }, error)
    }
}
