//! Finds out who sends each request, and refuses it unless that user may call its route.
//!
//! A route that [`Need::of`] does not list is for admins, so a new one is closed until it is opened there.

use std::time::Duration;

use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use tokio::time::timeout;

use super::BODY_BYTES_MAX;
use super::error::{ErrorBody, ErrorKind};
use super::follow::tokens;
use super::openai;
use super::rights::denial;
use crate::auth::{Auth, Flow, Operation, Pass, Resource};
use crate::port::Caller;

/// For the whole body of an admin's request.
const BODY_PATIENCE: Duration = Duration::from_secs(120);
const CHALLENGE: &str = r#"Basic realm="Fatwood", charset="UTF-8""#;

#[derive(Clone)]
pub struct Gate {
    pub auth: Auth,
}

/// Where it takes less than an admin, the handler checks the rights to each topic, group and transactional id.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Need {
    Nothing,
    /// Any user. This and the next only show the node's own view, so they work while it waits for a majority.
    Status,
    /// The right to describe the cluster.
    Cluster,
    User,
    /// Any user who is within its quota.
    Records(Flow),
    Admin,
}

impl Need {
    fn of(method: &Method, path: &str) -> Need {
        let method = if method == Method::HEAD { "GET" } else { method.as_str() };
        match (method, &Vec::from_iter(path.split('/').skip(1))[..]) {
            ("GET", ["health", "live" | "ready" | "settled"]) => Need::Nothing,
            ("GET", [""] | ["console", ..] | ["api", "status"]) => Need::Status,
            ("GET", ["metrics"] | ["api", "cluster"]) => Need::Cluster,
            ("GET", ["api", "groups" | "transactions"] | ["api", "topics", _]) => Need::User,
            ("GET", ["api", "pipelines", _, "feedback"]) => Need::User,
            // A follower waits for its quota, and is not refused.
            ("GET", ["api", "topics", _, "follow"]) | ("POST", ["api", "topics", _, "tokens"]) => Need::User,
            (
                "GET",
                ["api", "topics", _, "records"]
                | ["api", "topics", _, "partitions", _, "records", _]
                | ["api", "tables", _, "rows", ..]
                | ["api", "pipelines", _, "outcome" | "export"],
            ) => Need::Records(Flow::Consume),
            ("POST", ["api", "indexes", _, "search"]) => Need::Records(Flow::Consume),
            ("POST", ["api", "topics" | "pipelines", _, "records"] | ["v1", "feedback"]) => {
                Need::Records(Flow::Produce)
            }
            (_, [root, ..]) if super::registry::has_root(root) => Need::User,
            // Each call is checked and charged as it begins.
            _ if openai::serves(method, path) => Need::User,
            _ => Need::Admin,
        }
    }
}

impl Gate {
    /// Leaves the [`Pass`] in the request. Only a health check may come without one.
    pub async fn screen(State(gate): State<Gate>, mut request: Request, next: Next) -> Response {
        let need = Need::of(request.method(), request.uri().path());
        let caller = request.extensions().get::<Caller>().expect("its connection adds the caller").clone();
        let authorization = request.headers_mut().remove(AUTHORIZATION);
        let token = tokens::presented(&request, authorization.as_ref());
        let admitted = match &token {
            Some(token) => tokens::admit(&gate.auth, token, caller.address, &mut request).await,
            None => gate.admit(need, &caller, authorization.as_ref()).await,
        };
        match admitted {
            Ok(pass) => {
                request.extensions_mut().insert(pass.clone());
                match need {
                    Need::Records(flow) if pass.rate(flow).is_some() => meter(pass, flow, request, next).await,
                    Need::Admin => administer(pass, request, next).await.into_response(),
                    _ => next.run(request).await,
                }
            }
            Err(_) if need == Need::Nothing => next.run(request).await,
            Err(refusal) if refusal.kind() == ErrorKind::Unauthenticated && token.is_none() => {
                ([(WWW_AUTHENTICATE, CHALLENGE)], refusal).into_response()
            }
            Err(refusal) => refusal.into_response(),
        }
    }

    async fn admit(&self, need: Need, caller: &Caller, authorization: Option<&HeaderValue>) -> Result<Pass, ErrorBody> {
        let authorization = authorization.map(HeaderValue::as_bytes);
        let is_known = self.auth.has_users() || self.auth.anonymous(caller.address).provisional().is_valid();
        let pass = match need == Need::Nothing || is_known && matches!(need, Need::Status | Need::Cluster) {
            true => self.auth.sign_in_provisionally(caller, authorization).await?,
            false => self.auth.sign_in(caller, authorization).await?,
        };
        match need {
            Need::Admin if !pass.is_admin() => Err(denial("the role of an admin")),
            Need::Cluster if !pass.allows(Operation::Describe, Resource::Cluster) => {
                Err(denial("the right describe on the cluster"))
            }
            _ => Ok(pass),
        }
    }
}

/// Judges again once the body is here, or an admin could hold it back until after its own removal.
async fn administer(pass: Pass, request: Request, next: Next) -> Result<Response, ErrorBody> {
    let (head, body) = request.into_parts();
    let Ok(Ok(body)) = timeout(BODY_PATIENCE, to_bytes(body, BODY_BYTES_MAX)).await else {
        let limits = format!("a body has at most {} MiB, and arrives within {BODY_PATIENCE:?}", BODY_BYTES_MAX >> 20);
        return Err(ErrorBody::new(ErrorKind::Invalid, limits));
    };
    if !pass.is_admin() {
        return Err(denial("the role of an admin"));
    }
    Ok(next.run(Request::from_parts(head, body.into())).await)
}

/// Counts the body against the user's quota. As on the Kafka port, a request may run into debt, and the next waits.
async fn meter(pass: Pass, flow: Flow, request: Request, next: Next) -> Response {
    let delay = pass.delay(flow);
    if !delay.is_zero() {
        let seconds = delay.as_secs() + 1;
        let refusal = ErrorBody::new(ErrorKind::Busy, format!("this user is over its quota; try again in {seconds}s"));
        return ([(RETRY_AFTER, seconds)], refusal).into_response();
    }
    let count = move |body: Body| match body.size_hint().exact() {
        Some(bytes) => {
            pass.charge(flow, bytes as usize);
            body
        }
        None => Body::from_stream(body.into_data_stream().inspect_ok(move |piece| _ = pass.charge(flow, piece.len()))),
    };
    match flow {
        Flow::Produce => next.run(request.map(count)).await,
        Flow::Consume => next.run(request).await.map(count),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_listed_is_for_admins() {
        let paths = ["/new", "/health/new", "/health/live/", "/api/topics/t/new", "//api/status", "/api/status/", "*"];
        for path in paths {
            assert_eq!(Need::of(&Method::GET, path), Need::Admin, "{path}");
        }
        for path in ["/v1", "/v1/new", "/v1/modelsx", "/v1/completions/", "/v1/chat", "/v1/feedback/new"] {
            assert_eq!([Method::GET, Method::POST].map(|it| Need::of(&it, path)), [Need::Admin; 2], "{path}");
        }
        for path in ["/", "/health/live", "/api/topics/t", "/api/topics/t/records", "/v1/models/m", "/v1/classify"] {
            assert_eq!(Need::of(&Method::DELETE, path), Need::Admin, "{path}");
        }
    }
}
