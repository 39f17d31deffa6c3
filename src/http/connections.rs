//! Accepts the HTTP port's connections, and bounds how many there are and how long one may do nothing.

use std::collections::HashMap;
use std::net::IpAddr;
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
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::tls::{Accepted, Acceptor};

const CONNECTIONS_MAX: usize = 4096;
const CONNECTIONS_OF_ONE_ADDRESS_MAX: usize = 1024;
/// For the whole head of the first request.
const FIRST_HEAD_PATIENCE: Duration = Duration::from_secs(20);
/// From an answer until the next head is whole. Above the minute for which proxies keep a connection.
const IDLE_MAX: Duration = Duration::from_secs(75);
/// For a client that takes nothing of an answer.
const STALL_MAX: Duration = Duration::from_secs(300);
/// Room for the longest cursor.
const HEAD_BYTES_MAX: usize = 128 << 10;
/// Accepting fails while the process is out of file descriptors, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// What its connection says of a request's sender.
#[derive(Clone)]
pub struct Caller {
    pub address: IpAddr,
    /// The name in its certificate.
    pub certified: Option<String>,
}

#[derive(Default)]
pub struct Connections {
    by_address: Mutex<HashMap<IpAddr, usize>>,
    open: Gauge,
    refused: Counter,
}

/// One of the open connections.
struct Place(Arc<Connections>, IpAddr);

impl Connections {
    pub fn new(registry: &mut Registry) -> Arc<Connections> {
        let connections = Connections::default();
        registry.register("http_connections", "Open connections to the HTTP port", connections.open.clone());
        registry.register("http_refused_connections", "Those closed for being too many", connections.refused.clone());
        Arc::new(connections)
    }

    /// Serves until `stop`, and then until the requests under way are answered.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, tls: Acceptor, routes: Router, stop: CancellationToken) {
        let tasks = TaskTracker::new();
        while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
            match accepted.map(|(socket, client)| (socket, self.admit(client.ip().to_canonical()))) {
                Ok((socket, Some(place))) => {
                    tasks.spawn(attend(socket, place, tls.clone(), routes.clone(), stop.clone()));
                }
                Ok((_, None)) => _ = self.refused.inc(),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept an HTTP connection; trying again");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(listener);
        tasks.close();
        tasks.wait().await;
    }

    fn admit(self: &Arc<Self>, address: IpAddr) -> Option<Place> {
        let mut by_address = self.by_address.lock();
        let its_own = by_address.get(&address).copied().unwrap_or(0);
        if self.open.get() as usize >= CONNECTIONS_MAX || its_own >= CONNECTIONS_OF_ONE_ADDRESS_MAX {
            return None;
        }
        by_address.insert(address, its_own + 1);
        self.open.inc();
        Some(Place(self.clone(), address))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let Place(connections, address) = self;
        let mut by_address = connections.by_address.lock();
        if let Some(count @ 2..) = by_address.remove(address) {
            by_address.insert(*address, count - 1);
        }
        connections.open.dec();
    }
}

async fn attend(socket: TcpStream, place: Place, tls: Acceptor, routes: Router, stop: CancellationToken) {
    // Either fails only if the connection is gone already.
    let _ = socket.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(STALL_MAX));
    let Some(Some(Accepted { stream, name })) = stop.run_until_cancelled(tls.accept(socket)).await else { return };

    let (caller, routes) = (Caller { address: place.1, certified: name }, TowerToHyperService::new(routes));
    let asked = Notify::new();
    let service = service_fn(|mut request: Request<Incoming>| {
        asked.notify_one();
        request.extensions_mut().insert(caller.clone());
        routes.call(request)
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(IDLE_MAX).max_buf_size(HEAD_BYTES_MAX);
    let mut connection = pin!(server.serve_connection(TokioIo::new(stream), service));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_take_every_place_and_places_come_back() {
        let connections = Arc::new(Connections::default());
        let crowd = |host: u8| Vec::from_iter(std::iter::from_fn(|| connections.admit([10, 0, 0, host].into())));
        let mut crowds = Vec::from_iter((1..=5).map(crowd));
        assert_eq!(Vec::from_iter(crowds.iter().map(Vec::len)), [1024, 1024, 1024, 1024, 0]);
        crowds[0].truncate(1000);
        assert_eq!(crowd(5).len(), 24);
        drop(crowds);
        assert!(connections.by_address.lock().is_empty() && connections.open.get() == 0);
    }
}
