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
/// A retry could add a second record.
const NO_RETRY: i32 = -1;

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
        let mut status = Status::new(code, &error.message);
        if error.may_be_kept() {
            status.metadata_mut().insert(PUSHBACK, NO_RETRY.into());
        } else if let Some(delay) = error.retry_after {
            status.metadata_mut().insert(PUSHBACK, (delay.as_millis() as u64).into());
        }
        naming(status, error.id.as_ref())
    }
}

/// Adds the id of a record that is in the log. Triton's clients show no trailers, so the message has it too.
pub fn naming(status: Status, id: Option<&String>) -> Status {
    let Some(id) = id.filter(|_| !status.metadata().contains_key(ID)) else { return status };
    let mut metadata = status.metadata().clone();
    metadata.insert(ID, id.parse().expect("an id is ASCII"));
    metadata.insert(PUSHBACK, NO_RETRY.into());
    Status::with_metadata(status.code(), format!("{} (in the log as {id})", status.message()), metadata)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_are_told_not_to_repeat_a_record_that_may_be_in_the_log() {
        let pushback = |error: CallError| Status::from(error).metadata().get(PUSHBACK).cloned();
        let unavailable = CallError::new(CallErrorKind::Unavailable, "no");
        assert_eq!(pushback(unavailable.clone()), None);
        assert_eq!(pushback(CallError { id: Some("id".into()), ..unavailable.clone() }).unwrap(), "-1");
        assert_eq!(pushback(CallError { is_in_doubt: true, ..unavailable }).unwrap(), "-1");
    }
}
