//! One RPC, from its metadata to its status. It is a task of its own, so a client that reads nothing cannot hold it up.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{self, HeaderMap, Request, Response, StatusCode};
use bytes::Bytes;
use fatwood_storage::batch::Header;
use hyper::body::Incoming;
use tonic::{Code, Status};

use super::connection::Presence;
use super::inference::{Asker, within};
use super::messages::{Empty, Flag};
use super::method::Method;
use super::wire::{self, Inbox, Outbox, Room};
use super::{Door, RPCS_MAX, describe};
use crate::auth::Pass;
use crate::port::Caller;

/// The metadata that becomes records' headers.
const FORWARDED: [&str; 3] = ["traceparent", "tracestate", "fatwood.priority"];
const NOT_GRPC: &str = "this port speaks gRPC with Protobuf; the node's HTTP port has all else\n";

struct Rpc {
    door: Arc<Door>,
    caller: Caller,
    head: Parts,
}

pub async fn answer(door: Arc<Door>, caller: Caller, presence: Presence, request: Request<Incoming>) -> Response<Body> {
    let (head, body) = request.into_parts();
    let is_grpc = |kind: &http::HeaderValue| kind == "application/grpc" || kind == "application/grpc+proto";
    if head.method != http::Method::POST || !head.headers.get(CONTENT_TYPE).is_some_and(is_grpc) {
        let mut refusal = Response::new(Body::from(NOT_GRPC));
        *refusal.status_mut() = StatusCode::UNSUPPORTED_MEDIA_TYPE;
        return refusal;
    }
    let refuse = |name, status: Status| {
        door.metrics.count_rpc(name, status.code());
        wire::refusal(status)
    };
    let (name, method) = match Method::at(head.uri.path()) {
        Ok(found) => found,
        Err(status) => return refuse("other", status),
    };
    let Some(share) = door.rpcs.take(caller.address, 1) else {
        let advice = format!("a node takes {RPCS_MAX} RPCs at once, and a quarter of them from one address");
        return refuse(name, Status::resource_exhausted(advice));
    };
    let room = Room { ration: door.buffers.clone(), address: caller.address };
    let (outbox, reply) = Outbox::open(room.clone(), door.metrics.sent_bytes.clone(), share);
    let rpc = Rpc { door, caller, head };
    tokio::spawn(async move {
        let _presence = presence;
        let outcome = tokio::select! {
            biased;
            () = outbox.abandoned() => Err(wire::left()),
            outcome = rpc.run(method, Body::new(body), room, &outbox) => outcome,
        };
        let status = outcome.err().unwrap_or_else(|| Status::new(Code::Ok, ""));
        rpc.door.metrics.count_rpc(name, status.code());
        outbox.close(status);
    });
    // Some clients send nothing on a stream before they have its headers.
    if method == Method::ModelStreamInfer { reply.at_once() } else { reply.when_known().await }
}

impl Rpc {
    async fn run(&self, method: Method, body: Body, room: Room, outbox: &Outbox) -> Result<(), Status> {
        let inbox = Inbox::new(&self.head.headers, body, room, self.door.metrics.received_bytes.clone())?;
        within(patience(&self.head.headers)?, self.dispatch(method, inbox, outbox)).await
    }

    /// Only the health checks read a message before the client has signed in.
    async fn dispatch(&self, method: Method, mut inbox: Inbox, outbox: &Outbox) -> Result<(), Status> {
        let super::Parts { calls, is_ready, .. } = &self.door.parts;
        match method {
            Method::ServerLive => inbox.small::<Empty>().await.map(|_| outbox.send(Flag { is_set: true }))?.await,
            Method::ServerReady => {
                inbox.small::<Empty>().await.map(|_| outbox.send(Flag { is_set: is_ready() }))?.await
            }
            Method::Check => outbox.send(describe::health(&inbox.small().await?, is_ready())?).await,
            Method::ServerMetadata => {
                let (_, Empty {}) = (self.sign_in().await?, inbox.small().await?);
                outbox.send(describe::server()).await
            }
            Method::ModelReady => {
                outbox.send(describe::readiness(calls, &self.sign_in().await?, inbox.small().await?).await?).await
            }
            Method::ModelMetadata => {
                outbox.send(describe::metadata(calls, &self.sign_in().await?, inbox.small().await?).await?).await
            }
            Method::ModelConfig => {
                outbox.send(describe::config(calls, &self.sign_in().await?, inbox.small().await?).await?).await
            }
            Method::RepositoryIndex => {
                outbox.send(describe::index(calls, &self.sign_in().await?, inbox.small().await?).await?).await
            }
            Method::ModelInfer => self.asker(outbox).await?.infer(inbox).await,
            Method::ModelStreamInfer => self.asker(outbox).await?.stream(inbox).await,
        }
    }

    async fn sign_in(&self) -> Result<Pass, Status> {
        let authorization = self.head.headers.get(AUTHORIZATION).map(http::HeaderValue::as_bytes);
        Ok(self.door.parts.auth.sign_in(&self.caller, authorization).await?)
    }

    async fn asker<'a>(&'a self, outbox: &'a Outbox) -> Result<Asker<'a>, Status> {
        let header = |name: &'static str| {
            let value = Bytes::copy_from_slice(self.head.headers.get(name)?.as_bytes());
            Some(Header { key: name.into(), value: Some(value) })
        };
        let headers = FORWARDED.into_iter().filter_map(header).collect();
        Ok(Asker::new(&self.door, self.caller.address, self.sign_in().await?, headers, outbox))
    }
}

/// How long the client will wait, if it says.
fn patience(metadata: &HeaderMap) -> Result<Option<Duration>, Status> {
    let parse = |text: &[u8]| {
        let (unit, digits) = text.split_last().filter(|(_, digits)| digits.len() <= 8)?;
        let count: u64 = str::from_utf8(digits).ok()?.parse().ok()?;
        match unit {
            b'H' => Some(Duration::from_hours(count)),
            b'M' => Some(Duration::from_mins(count)),
            b'S' => Some(Duration::from_secs(count)),
            b'm' => Some(Duration::from_millis(count)),
            b'u' => Some(Duration::from_micros(count)),
            b'n' => Some(Duration::from_nanos(count)),
            _ => None,
        }
    };
    let Some(given) = metadata.get("grpc-timeout") else { return Ok(None) };
    parse(given.as_bytes()).map(Some).ok_or_else(|| Status::invalid_argument("grpc-timeout is not like 250m or 30S"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_up_to_eight_digits_and_a_unit() {
        let read = |text: &str| {
            patience(&HeaderMap::from_iter([("grpc-timeout".parse().unwrap(), text.parse().unwrap())])).ok().flatten()
        };
        assert_eq!(read("250m"), Some(Duration::from_millis(250)));
        assert_eq!(read("99999999H"), Some(Duration::from_secs(99_999_999 * 3600)));
        assert_eq!(["", "S", "5", "5s", "-5S", "100000000n"].map(read), [None; 6]);
    }
}
