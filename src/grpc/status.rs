//! The node's errors as gRPC's.

use tonic::{Code, Status};

use crate::auth::{LoginError, SignInError};
use crate::calls::{CallError, CallErrorKind};

/// Clients refuse metadata past 8 KiB, and escaping can triple a text.
const MESSAGE_BYTES_MAX: usize = 2000;
/// The trailer with the id of the outcome, if the record is in the log.
const ID: &str = "fatwood.id";
/// The trailer by which a client's own retries are delayed.
const PUSHBACK: &str = "grpc-retry-pushback-ms";

impl From<CallError> for Status {
    fn from(error: CallError) -> Status {
        let code = match error.kind {
            CallErrorKind::Unknown => Code::NotFound,
            CallErrorKind::Denied => Code::PermissionDenied,
            CallErrorKind::Invalid | CallErrorKind::TooLong | CallErrorKind::TooLarge => Code::InvalidArgument,
            CallErrorKind::Rejected | CallErrorKind::Dropped | CallErrorKind::Paused => Code::FailedPrecondition,
            CallErrorKind::Expired => Code::DeadlineExceeded,
            CallErrorKind::Busy => Code::ResourceExhausted,
            CallErrorKind::Unavailable => Code::Unavailable,
            CallErrorKind::Model => Code::Internal,
        };
        let mut status = Status::new(code, error.message);
        if let Some(id) = error.id.and_then(|id| id.parse().ok()) {
            status.metadata_mut().insert(ID, id);
            // Asks for no retry, which would add a second record.
            status.metadata_mut().insert(PUSHBACK, (-1_i32).into());
        } else if let Some(delay) = error.retry_after {
            status.metadata_mut().insert(PUSHBACK, (delay.as_millis() as u64).into());
        }
        status
    }
}

impl From<SignInError> for Status {
    fn from(error: SignInError) -> Status {
        match error {
            SignInError::Anonymous => Status::unauthenticated(
                "sign in with a client certificate, or with the metadata `authorization`: \"Bearer\" and an API key, \
                 or \"Basic\" and a password",
            ),
            SignInError::Stranded | SignInError::Metadata(_) => Status::unavailable(error.to_string()),
            SignInError::Login(LoginError::Busy) => Status::resource_exhausted(error.to_string()),
            _ => Status::unauthenticated(error.to_string()),
        }
    }
}

pub fn invalid(problem: impl Into<String>) -> Status {
    Status::invalid_argument(problem)
}

/// A message may quote a name from the request, of any length.
pub fn clipped(status: Status) -> Status {
    let message = status.message();
    if message.len() <= MESSAGE_BYTES_MAX {
        return status;
    }
    let start = &message[..message.floor_char_boundary(MESSAGE_BYTES_MAX)];
    Status::with_metadata(status.code(), format!("{start}…"), status.metadata().clone())
}

pub fn code_name(code: Code) -> &'static str {
    match code {
        Code::Ok => "OK",
        Code::Cancelled => "CANCELLED",
        Code::Unknown => "UNKNOWN",
        Code::InvalidArgument => "INVALID_ARGUMENT",
        Code::DeadlineExceeded => "DEADLINE_EXCEEDED",
        Code::NotFound => "NOT_FOUND",
        Code::AlreadyExists => "ALREADY_EXISTS",
        Code::PermissionDenied => "PERMISSION_DENIED",
        Code::ResourceExhausted => "RESOURCE_EXHAUSTED",
        Code::FailedPrecondition => "FAILED_PRECONDITION",
        Code::Aborted => "ABORTED",
        Code::OutOfRange => "OUT_OF_RANGE",
        Code::Unimplemented => "UNIMPLEMENTED",
        Code::Internal => "INTERNAL",
        Code::Unavailable => "UNAVAILABLE",
        Code::DataLoss => "DATA_LOSS",
        Code::Unauthenticated => "UNAUTHENTICATED",
    }
}
