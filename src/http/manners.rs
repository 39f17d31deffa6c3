//! What holds for every route, whoever wrote it: the headers of its answers, the form of its refusals, and its limits.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;

use super::error::{ErrorBody, ErrorKind};
use super::openai;

/// Requests for records or groups that a node has under way at once, those that wait included.
const BROWSING_MAX: usize = 64;
/// Longer than any wait.
const TURN_MAX: Duration = Duration::from_secs(120);
/// The framework's complaints may quote a path or a query, and those are shorter.
const COMPLAINT_BYTES_MAX: usize = 256 << 10;

/// Bounds the requests that are under way. One takes its turn once its body is here, so a slow client holds none.
#[derive(Clone)]
pub struct Turns(Arc<Semaphore>);

pub async fn finish(request: Request, next: Next) -> Response {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let mut response = next.run(request).await;
    if matches!(uri.path().split('/').nth(1), Some("api" | "v1")) {
        let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
        if response.status() >= StatusCode::BAD_REQUEST && !is_json {
            response = as_error_body(response, format!("{method} {}", uri.path())).await;
        }
        if openai::owns(uri.path()) {
            response = openai::recast(response, openai::serves(method.as_str(), uri.path())).await;
        }
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    } else if let Some(refusal) = openai::misdirected(method.as_str(), uri.path(), response.status()) {
        response = refusal;
    }
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().insert("cross-origin-resource-policy", HeaderValue::from_static("same-origin"));
    response
}

/// For routes that read no body.
pub async fn ration(State(turns): State<Turns>, request: Request, next: Next) -> Result<Response, ErrorBody> {
    turns.run(async { Ok(next.run(request).await) }).await
}

impl Default for Turns {
    fn default() -> Turns {
        Turns(Arc::new(Semaphore::new(BROWSING_MAX)))
    }
}

impl Turns {
    /// Refuses rather than queues, since most of those under way are waiting for records that may never come.
    pub async fn run<T>(&self, work: impl Future<Output = Result<T, ErrorBody>>) -> Result<T, ErrorBody> {
        let Ok(_turn) = self.0.try_acquire() else {
            let advice = format!("the node has {BROWSING_MAX} such requests under way; try again, or ask another node");
            return Err(ErrorBody::new(ErrorKind::Busy, advice));
        };
        let late = |_| ErrorBody::new(ErrorKind::Unavailable, format!("the request did not end within {TURN_MAX:?}"));
        tokio::time::timeout(TURN_MAX, work).await.map_err(late)?
    }
}

/// The framework refuses in plain text or with no body, before any handler runs.
async fn as_error_body(refusal: Response, route: String) -> Response {
    let (mut head, body) = refusal.into_parts();
    let complaint = to_bytes(body, COMPLAINT_BYTES_MAX).await.unwrap_or_default();
    let complaint = String::from_utf8_lossy(&complaint);
    let error = match head.status {
        StatusCode::NOT_FOUND => ErrorBody::new(ErrorKind::NotFound, format!("no route {route}")),
        StatusCode::METHOD_NOT_ALLOWED => {
            ErrorBody::new(ErrorKind::Method, format!("no route {route}; the Allow header has this path's methods"))
        }
        StatusCode::PAYLOAD_TOO_LARGE => ErrorBody::new(ErrorKind::TooLarge, complaint),
        status if status.is_client_error() => ErrorBody::new(ErrorKind::Invalid, complaint),
        _ => ErrorBody::new(ErrorKind::Internal, complaint),
    };
    head.status = error.kind().status();
    head.headers.remove(CONTENT_TYPE);
    head.headers.remove(CONTENT_LENGTH);
    (head, Json(error)).into_response()
}
