//! Speaks HTTP on one connection, and bounds how long it may do nothing.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::wire::{Traffic, Wire};
use crate::port::{Caller, Connection, Place};
use crate::tls::Stream;

/// For the whole head of the first request.
const FIRST_HEAD_PATIENCE: Duration = Duration::from_secs(20);
/// From an answer until the next head is whole. Above the minute for which proxies keep a connection.
const IDLE_MAX: Duration = Duration::from_secs(75);
/// Room for the longest cursor.
const HEAD_BYTES_MAX: usize = 128 << 10;

/// A request's hold on its connection. While it is kept, the connection counts among the port's, upgraded or not.
#[derive(Clone)]
pub struct Link {
    /// Cancelled once the connection speaks no more HTTP. Cancelling it cuts the connection off.
    pub closed: CancellationToken,
    pub traffic: Arc<Traffic>,
    _place: Arc<Place>,
}

/// Serves until `stop`, and then until the request under way is answered.
pub async fn attend(connection: Connection, routes: Router, stop: CancellationToken) {
    let Connection { stream, caller, place } = connection;
    let link = Link { closed: CancellationToken::new(), traffic: Arc::default(), _place: Arc::new(place) };
    link.closed.run_until_cancelled(speak(stream, caller, &link, routes, stop)).await;
    link.closed.cancel();
}

async fn speak(stream: Stream, caller: Caller, link: &Link, routes: Router, stop: CancellationToken) {
    let routes = TowerToHyperService::new(routes);
    let asked = Notify::new();
    let service = service_fn(|mut request: Request<Incoming>| {
        asked.notify_one();
        request.extensions_mut().insert(caller.clone());
        request.extensions_mut().insert(link.clone());
        routes.call(request)
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(IDLE_MAX).max_buf_size(HEAD_BYTES_MAX);
    let wire = Wire { stream, traffic: link.traffic.clone() };
    let mut connection = pin!(server.serve_connection(TokioIo::new(wire), service).with_upgrades());
    tokio::select! {
        biased;
        _ended = &mut connection => return,
        first = timeout(FIRST_HEAD_PATIENCE, asked.notified()) => if first.is_err() { return },
        () = stop.cancelled() => return,
    }
    if stop.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ended = connection.await;
    }
}
