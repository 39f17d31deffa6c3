//! Why a call has no answer, in terms that each door can put in its own.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::manifest::Name;
use crate::pipeline::{Failure, FailureKind};
use crate::record::BodyError;

/// Fields whose names begin the messages of some failures, which are all that a dead letter keeps.
const NAMED_FIELDS: [&str; 14] = [
    "dimensions",
    "frequency_penalty",
    "logit_bias",
    "logprobs",
    "max_tokens",
    "n",
    "presence_penalty",
    "response_format",
    "stop",
    "temperature",
    "tools",
    "top_k",
    "top_logprobs",
    "top_p",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    pub kind: CallErrorKind,
    pub message: String,
    /// The field of the request body that is at fault, such as `messages[0].role`.
    pub field: Option<String>,
    /// That of the outcome, if the record is in the pipeline's input.
    pub id: Option<String>,
    /// The record may or may not be there, and so has no id.
    pub is_in_doubt: bool,
    /// When a user who is over its quota may try again.
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallErrorKind {
    /// No pipeline or model has the name.
    Unknown,
    Denied,
    /// The request is wrong, or asks for what its target does not do.
    Invalid,
    /// The prompt does not fit the model's context.
    TooLong,
    /// By a guard, or by the pipeline's `reject`.
    Rejected,
    /// By the pipeline's filter.
    Dropped,
    /// The record or its result does not fit its topic.
    TooLarge,
    Paused,
    /// The pipeline's deadline passed before the record's turn.
    Expired,
    /// The user is over its quota, or the node has too many calls under way.
    Busy,
    /// A model or a partition is out of reach, or the node is stopping. The same call may succeed later.
    Unavailable,
    /// The model failed on this request, or its answer does not fit the schema.
    Model,
}

impl CallError {
    pub fn new(kind: CallErrorKind, message: impl ToString) -> CallError {
        CallError { kind, message: message.to_string(), field: None, id: None, is_in_doubt: false, retry_after: None }
    }

    /// The message begins with the field.
    pub fn invalid(field: &str, problem: impl std::fmt::Display) -> CallError {
        let error = CallError::new(CallErrorKind::Invalid, format!("{field}: {problem}"));
        CallError { field: Some(field.to_owned()), ..error }
    }

    /// Whether the same call again could add a second record.
    pub fn may_be_kept(&self) -> bool {
        self.id.is_some() || self.is_in_doubt
    }

    /// From a dead letter's kind and message.
    pub(super) fn of_failure(kind: &str, message: String) -> CallError {
        let field = message.split([' ', ':']).next().filter(|word| NAMED_FIELDS.contains(word)).map(str::to_owned);
        let kind = match FailureKind::ALL.into_iter().find(|known| known.as_str() == kind) {
            Some(FailureKind::TooLong) => CallErrorKind::TooLong,
            Some(FailureKind::TooLarge) => CallErrorKind::TooLarge,
            Some(FailureKind::Rejected) => CallErrorKind::Rejected,
            Some(FailureKind::Expired) => CallErrorKind::Expired,
            // A limit of the request has cut the JSON short.
            Some(FailureKind::Schema) if field.is_some() => CallErrorKind::Invalid,
            Some(FailureKind::Model | FailureKind::Crash | FailureKind::Schema) | None => CallErrorKind::Model,
            Some(_) => CallErrorKind::Invalid,
        };
        CallError { field: field.filter(|_| kind == CallErrorKind::Invalid), ..CallError::new(kind, message) }
    }

    pub(super) fn paused(pipeline: &Name) -> CallError {
        let problem = format!("the pipeline {pipeline:?} is paused; `fatwood pipeline resume {pipeline}` resumes it");
        CallError::new(CallErrorKind::Paused, problem)
    }

    pub(super) fn stopping() -> CallError {
        CallError::new(CallErrorKind::Unavailable, "this node is stopping")
    }
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> CallError {
        CallError::of_failure(failure.kind.as_str(), failure.message)
    }
}

impl From<BodyError> for CallError {
    fn from(error: BodyError) -> CallError {
        let field = match &error {
            BodyError::Field { field, .. } | BodyError::Unsupported(field) => Some(field.clone()),
            _ => None,
        };
        // A failure's message is cut to size.
        CallError { field, ..Failure::from(error).into() }
    }
}

impl CallErrorKind {
    pub fn as_str(self) -> &'static str {
        match self {
            CallErrorKind::Unknown => "unknown",
            CallErrorKind::Denied => "denied",
            CallErrorKind::Invalid => "invalid",
            CallErrorKind::TooLong => "too_long",
            CallErrorKind::Rejected => "rejected",
            CallErrorKind::Dropped => "dropped",
            CallErrorKind::TooLarge => "too_large",
            CallErrorKind::Paused => "paused",
            CallErrorKind::Expired => "expired",
            CallErrorKind::Busy => "busy",
            CallErrorKind::Unavailable => "unavailable",
            CallErrorKind::Model => "model",
        }
    }
}
