//! OpenAI's form of an error, and what tells its clients whether to try again.

use std::time::Duration;

use axum::Json;
use axum::body::to_bytes;
use axum::http::header::{CONTENT_LENGTH, RETRY_AFTER};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Endpoint, REQUEST_ID, serves};
use crate::calls::{CallError, CallErrorKind};
use crate::http::error::{ErrorBody, ErrorKind};
use crate::http::intake::IntakeError;

/// A refusal may quote a path, and those are shorter.
const FOREIGN_BYTES_MAX: usize = 1 << 20;

#[derive(Debug)]
pub struct Refusal {
    pub code: Code,
    message: String,
    param: Option<String>,
    /// That of the outcome, if the record is in a pipeline's input.
    id: Option<String>,
    should_retry: bool,
    retry_after: Option<Duration>,
}

/// OpenAI's name where programs look for one, and otherwise that of the other routes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Invalid,
    ContextLengthExceeded,
    ContentFilter,
    InvalidApiKey,
    Denied,
    Forbidden,
    ModelNotFound,
    UnknownUrl,
    Method,
    Timeout,
    TooLarge,
    Dropped,
    RateLimitExceeded,
    Model,
    Internal,
    NoMajority,
    Unavailable,
    Paused,
    Expired,
}

/// Marks a response that is in OpenAI's form already.
#[derive(Clone)]
struct Cast;

impl Code {
    fn status(self) -> StatusCode {
        match self {
            Code::Invalid | Code::ContextLengthExceeded | Code::ContentFilter => StatusCode::BAD_REQUEST,
            Code::InvalidApiKey => StatusCode::UNAUTHORIZED,
            Code::Denied | Code::Forbidden => StatusCode::FORBIDDEN,
            Code::ModelNotFound | Code::UnknownUrl => StatusCode::NOT_FOUND,
            Code::Method => StatusCode::METHOD_NOT_ALLOWED,
            Code::Timeout => StatusCode::REQUEST_TIMEOUT,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::Dropped => StatusCode::UNPROCESSABLE_ENTITY,
            Code::RateLimitExceeded => StatusCode::TOO_MANY_REQUESTS,
            Code::Model | Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Code::NoMajority | Code::Unavailable | Code::Paused => StatusCode::SERVICE_UNAVAILABLE,
            Code::Expired => StatusCode::GATEWAY_TIMEOUT,
        }
    }

    fn family(self) -> &'static str {
        match self.status().as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        }
    }

    fn may_pass(self) -> bool {
        matches!(self, Code::Timeout | Code::RateLimitExceeded | Code::NoMajority | Code::Unavailable | Code::Paused)
    }
}

impl Refusal {
    pub fn new(code: Code, message: impl ToString) -> Refusal {
        Refusal {
            code,
            message: message.to_string(),
            param: None,
            id: None,
            should_retry: code.may_pass(),
            retry_after: None,
        }
    }

    pub fn body(&self) -> Value {
        let Refusal { code, message, param, id, .. } = self;
        let mut error = json!({"message": message, "type": code.family(), "param": param, "code": code});
        if let Some(id) = id {
            error["id"] = json!(id);
        }
        json!({ "error": error })
    }
}

impl From<IntakeError> for Refusal {
    fn from(error: IntakeError) -> Refusal {
        let code = match error {
            IntakeError::TooLarge(_) => Code::TooLarge,
            IntakeError::Busy => Code::RateLimitExceeded,
            IntakeError::Late(_) | IntakeError::Idle(_) => Code::Timeout,
            IntakeError::Unreadable(_) => Code::Invalid,
        };
        Refusal::new(code, error)
    }
}

impl From<CallError> for Refusal {
    fn from(error: CallError) -> Refusal {
        let code = match error.kind {
            CallErrorKind::Unknown => Code::ModelNotFound,
            CallErrorKind::Denied => Code::Denied,
            CallErrorKind::Invalid => Code::Invalid,
            CallErrorKind::TooLong => Code::ContextLengthExceeded,
            CallErrorKind::Rejected => Code::ContentFilter,
            CallErrorKind::Dropped => Code::Dropped,
            CallErrorKind::TooLarge => Code::TooLarge,
            CallErrorKind::Paused => Code::Paused,
            CallErrorKind::Expired => Code::Expired,
            CallErrorKind::Busy => Code::RateLimitExceeded,
            CallErrorKind::Unavailable => Code::Unavailable,
            CallErrorKind::Model => Code::Model,
        };
        // By the status alone, the official clients would append a record that is in the log twice more.
        let should_retry = code.may_pass() && !error.may_be_kept();
        let CallError { mut message, field: mut param, id, retry_after, .. } = error;
        if code == Code::ModelNotFound {
            param = Some("model".to_owned());
            message.push_str(" (GET /v1/models lists them)");
        }
        Refusal { code, message, param, id, should_retry, retry_after }
    }
}

impl From<ErrorBody> for Refusal {
    fn from(error: ErrorBody) -> Refusal {
        let code = match error.kind() {
            ErrorKind::NotFound => Code::UnknownUrl,
            ErrorKind::Invalid | ErrorKind::Conflict => Code::Invalid,
            ErrorKind::Unauthenticated => Code::InvalidApiKey,
            ErrorKind::Denied => Code::Denied,
            ErrorKind::Forbidden => Code::Forbidden,
            ErrorKind::Method => Code::Method,
            ErrorKind::TooLarge => Code::TooLarge,
            ErrorKind::Busy => Code::RateLimitExceeded,
            ErrorKind::Model => Code::Model,
            ErrorKind::NoMajority => Code::NoMajority,
            ErrorKind::Unavailable => Code::Unavailable,
            ErrorKind::Internal => Code::Internal,
        };
        Refusal::new(code, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.code.status(), Json(self.body())).into_response();
        response.extensions_mut().insert(Cast);
        let headers = response.headers_mut();
        let should_retry = if self.should_retry { "true" } else { "false" };
        headers.insert("x-should-retry", HeaderValue::from_static(should_retry));
        headers.extend(self.retry_after.map(|wait| (RETRY_AFTER, HeaderValue::from(wait.as_secs_f64().ceil() as u64))));
        headers.extend(self.id.and_then(|id| HeaderValue::try_from(id).ok()).map(|id| (REQUEST_ID, id)));
        response
    }
}

/// Puts an [`ErrorBody`] from the guard, the gate or the framework in OpenAI's form, and keeps its headers.
pub async fn recast(response: Response, is_served: bool) -> Response {
    if response.status() < StatusCode::BAD_REQUEST || response.extensions().get::<Cast>().is_some() {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let body = to_bytes(body, FOREIGN_BYTES_MAX).await.unwrap_or_default();
    let refusal = serde_json::from_slice::<ErrorBody>(&body);
    let mut refusal = refusal.map_or_else(|_| Refusal::new(Code::Internal, head.status), Refusal::from);
    // The gate closes what is no route, and its words alone would send the user after an admin's key.
    if !is_served && matches!(refusal.code, Code::UnknownUrl | Code::Denied) {
        let posted = Endpoint::ALL.map(Endpoint::path).join(", ");
        refusal.message += &format!("; OpenAI's routes here are only GET /v1/models and POST {posted}");
    }
    let mut response = refusal.into_response();
    head.headers.remove(CONTENT_LENGTH);
    response.headers_mut().extend(head.headers);
    response
}

/// For a client whose base URL lacks its `/v1`, in place of the refusal of a route that does not exist.
pub fn misdirected(method: &str, path: &str, status: StatusCode) -> Option<Response> {
    let is_meant = matches!(status.as_u16(), 403 | 404) && serves(method, &format!("/v1{path}"));
    let refuse = || Refusal::new(Code::UnknownUrl, format!("no route {method} {path}; end the base URL with /v1"));
    is_meant.then(|| refuse().into_response())
}
