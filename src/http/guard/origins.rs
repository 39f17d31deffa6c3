//! What the pages of an allowed origin may call, and the CORS headers that let them.
//!
//! A browser adds a remembered password or a client certificate by itself, and to a WebSocket whatever CORS says. So
//! neither counts here: such a page has only the key or the token that it was given.

use std::str::FromStr;

use axum::extract::Request;
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, AUTHORIZATION, VARY, WWW_AUTHENTICATE,
};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::{HostName, text};
use crate::http::error::{ErrorBody, ErrorKind};
use crate::port::Caller;

const CLOSED: &str = "an allowed origin's pages may call only the routes for records, and those under /v1";
const SIGN_IN: &str = "another site's page signs in with a token, or with an API key in Authorization: Bearer; \
    passwords and certificates do not count, since a browser sends them by itself";

/// As a browser writes it: in lower case, and without its scheme's default port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin(String);

impl Origin {
    pub(super) fn is(&self, header: &HeaderValue) -> bool {
        self.0 == text(header)
    }
}

impl FromStr for Origin {
    type Err = String;

    fn from_str(given: &str) -> Result<Origin, String> {
        let lower = given.strip_suffix('/').unwrap_or(given).to_ascii_lowercase();
        let is_scheme = |scheme: &str| {
            scheme.starts_with(char::is_alphabetic) && scheme.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
        };
        let is_sound =
            |(scheme, authority): &(&str, &str)| is_scheme(scheme) && HostName::in_header(authority).is_some();
        let default_port = match lower.split_once("://").filter(is_sound) {
            Some(("http", _)) => ":80",
            Some(("https", _)) => ":443",
            Some(_) => "",
            None => {
                let form = "a scheme and a host, with its port if it has one, and no path or wildcard";
                return Err(format!("{given:?} is not an origin like \"https://shop.example.com\"; give {form}"));
            }
        };
        Ok(Origin(lower.strip_suffix(default_port).unwrap_or(&lower).to_owned()))
    }
}

/// Answers a request from a page of `origin`, which is allowed.
pub(super) async fn receive(origin: HeaderValue, request: Request, next: Next) -> Response {
    let announced =
        request.headers().get(ACCESS_CONTROL_REQUEST_METHOD).filter(|_| request.method() == Method::OPTIONS);
    let method = announced.map_or(request.method().as_str(), |method| method.to_str().unwrap_or_default());
    let mut response = match (is_open(method, request.uri().path()), announced.is_some()) {
        (false, _) => ErrorBody::new(ErrorKind::Forbidden, CLOSED).into_response(),
        (true, true) => preflight(request.headers()),
        (true, false) => pass_on(request, next).await,
    };
    let headers = response.headers_mut();
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
    headers.append(VARY, HeaderValue::from_static("origin"));
    response
}

/// None of these takes an admin, and an admin's key opens no other.
pub(super) fn is_open(method: &str, path: &str) -> bool {
    matches!(
        (method, &Vec::from_iter(path.split('/').skip(1))[..]),
        ("GET" | "POST", ["v1", _, ..])
            | ("GET", ["api", "topics", _] | ["api", "topics", _, "records" | "follow"])
            | ("GET", ["api", "topics", _, "partitions", _, "records", _] | ["api", "pipelines", _, "outcome"])
            | ("POST", ["api", "topics", _, "records" | "tokens"] | ["api", "pipelines", _, "records"])
    )
}

/// Any header is let through, since client libraries add their own.
fn preflight(request: &HeaderMap) -> Response {
    let mut headers = HeaderMap::new();
    headers.insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST"));
    headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
    headers.insert("access-control-allow-private-network", HeaderValue::from_static("true"));
    if let Some(names) = request.get(ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    (StatusCode::NO_CONTENT, headers).into_response()
}

async fn pass_on(mut request: Request, next: Next) -> Response {
    let header = request.headers_mut().remove(AUTHORIZATION);
    let bearer = header.filter(|header| text(header).starts_with("bearer "));
    let is_bare = bearer.is_none() && !request.uri().query().is_some_and(|query| query.contains("token="));
    request.headers_mut().extend(bearer.map(|bearer| (AUTHORIZATION, bearer)));
    if let Some(caller) = request.extensions_mut().get_mut::<Caller>() {
        caller.certified = None;
    }
    let mut response = next.run(request).await;
    if is_bare && response.status() == StatusCode::UNAUTHORIZED {
        return ErrorBody::new(ErrorKind::Unauthenticated, SIGN_IN).into_response();
    }
    // Or the browser would ask its user for a password.
    response.headers_mut().remove(WWW_AUTHENTICATE);
    response
}
