//! What holds for every answer on the registry's paths, whoever gives it: its media type, and the shape of a refusal.

use std::time::Duration;

use axum::Json;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::header::{ACCEPT, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio::time::timeout;

use super::has_root;
use super::refusal::{Code, Refusal};
use crate::http::ErrorBody;

/// The one that is preferred comes first.
pub const MEDIA_TYPES: [&str; 3] =
    ["application/vnd.schemaregistry.v1+json", "application/vnd.schemaregistry+json", "application/json"];
/// Ends a transitive check of a long history, and a registration that others keep overtaking.
const REQUEST_MAX: Duration = Duration::from_secs(120);
const COMPLAINT_BYTES_MAX: usize = 256 << 10;

/// Goes around the guard and the gate.
pub async fn finish(request: Request, next: Next) -> Response {
    if !request.uri().path().split('/').nth(1).is_some_and(has_root) {
        return next.run(request).await;
    }
    let (route, media_type) = (format!("{} {}", request.method(), request.uri().path()), accepted(request.headers()));
    let mut response = timeout(REQUEST_MAX, next.run(request)).await.unwrap_or_else(|_| {
        let advice = format!("the request did not end within {REQUEST_MAX:?}; a change may still take effect");
        Refusal::new(Code::UNAVAILABLE, advice).into_response()
    });
    if response.status() >= StatusCode::BAD_REQUEST && response.extensions().get::<Refusal>().is_none() {
        response = reshape(response, &route).await;
    }
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn accepted(headers: &HeaderMap) -> &'static str {
    let accept = headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    MEDIA_TYPES.into_iter().find(|media_type| accept.contains(media_type)).unwrap_or(MEDIA_TYPES[0])
}

/// The guard and the gate refuse with an [`ErrorBody`], and the framework in plain text or with no body.
async fn reshape(refusal: Response, route: &str) -> Response {
    let (mut head, body) = refusal.into_parts();
    let complaint = to_bytes(body, COMPLAINT_BYTES_MAX).await.unwrap_or_default();
    let message = match (serde_json::from_slice::<ErrorBody>(&complaint), head.status) {
        (Ok(error), _) => error.to_string(),
        (_, StatusCode::NOT_FOUND) => format!("no route {route}; a slash in a subject is written %2F"),
        (_, StatusCode::METHOD_NOT_ALLOWED) => format!("no route {route}; the Allow header has this path's methods"),
        _ => String::from_utf8_lossy(&complaint).into_owned(),
    };
    head.headers.remove(CONTENT_LENGTH);
    let refusal = Refusal::new(Code::of(head.status), message);
    (head, Json(refusal)).into_response()
}
