//! Why a record became a dead letter.

use fatwood_engine::RequestError;

use crate::record::{BodyError, DecodeError, TemplateError};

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
    Crash,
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
    pub const ALL: [FailureKind; 7] = {
        use FailureKind::*;
        [Decode, Template, Request, TooLong, TooLarge, Model, Crash]
    };

    pub fn as_str(self) -> &'static str {
        match self {
            FailureKind::Decode => "decode",
            FailureKind::Template => "template",
            FailureKind::Request => "request",
            FailureKind::TooLong => "too_long",
            FailureKind::TooLarge => "too_large",
            FailureKind::Model => "model",
            FailureKind::Crash => "crash",
        }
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

impl From<RequestError> for Failure {
    fn from(error: RequestError) -> Failure {
        let too_long = matches!(error, RequestError::TooLong { .. });
        Failure::new(if too_long { FailureKind::TooLong } else { FailureKind::Request }, error)
    }
}
