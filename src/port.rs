//! Accepts the connections of the HTTP or the gRPC port, and bounds how many there are.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::tls::{Accepted, Acceptor, Stream};

const CONNECTIONS_MAX: usize = 4096;
const CONNECTIONS_OF_ONE_ADDRESS_MAX: usize = 1024;
/// For a client that takes nothing of an answer.
#[cfg(target_os = "linux")]
const STALL_MAX: Duration = Duration::from_secs(300);
/// Accepting fails while the process is out of file descriptors, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// What its connection says of a request's sender.
#[derive(Clone)]
pub struct Caller {
    pub address: IpAddr,
    /// The name in its certificate.
    pub certified: Option<String>,
}

/// Past its handshake, if the port has TLS.
pub struct Connection {
    pub stream: Stream,
    pub caller: Caller,
    pub place: Place,
}

#[derive(Default)]
pub struct Connections {
    protocol: &'static str,
    by_address: Mutex<HashMap<IpAddr, usize>>,
    places: TaskTracker,
    open: Gauge,
    refused: Counter,
}

/// One of the open connections. Until it is dropped, it counts against the limits and a stop waits for it.
pub struct Place {
    connections: Arc<Connections>,
    address: IpAddr,
    _awaited: TaskTrackerToken,
}

impl Connections {
    pub fn new(protocol: &'static str, registry: &mut Registry) -> Arc<Connections> {
        let connections = Connections { protocol, ..Connections::default() };
        let registry = registry.sub_registry_with_prefix(protocol.to_lowercase());
        registry.register("connections", format!("Open connections to the {protocol} port"), connections.open.clone());
        registry.register("refused_connections", "Those closed for being too many", connections.refused.clone());
        Arc::new(connections)
    }

    /// Accepts until `stop`, and then waits for every [`Place`].
    pub async fn serve<F: Future<Output = ()> + Send + 'static>(
        self: Arc<Self>,
        listener: TcpListener,
        tls: Acceptor,
        stop: CancellationToken,
        attend: impl FnOnce(Connection) -> F + Clone + Send + 'static,
    ) {
        while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
            match accepted.map(|(socket, client)| (socket, self.admit(client.ip().to_canonical()))) {
                Ok((socket, Some(place))) => {
                    let (tls, stop, attend) = (tls.clone(), stop.clone(), attend.clone());
                    tokio::spawn(async move {
                        if let Some(Some(connection)) = stop.run_until_cancelled(greet(socket, place, &tls)).await {
                            attend(connection).await;
                        }
                    });
                }
                Ok((_, None)) => _ = self.refused.inc(),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection to the {} port; trying again", self.protocol);
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(listener);
        self.places.close();
        self.places.wait().await;
    }

    fn admit(self: &Arc<Self>, address: IpAddr) -> Option<Place> {
        let mut by_address = self.by_address.lock();
        let its_own = by_address.get(&address).copied().unwrap_or(0);
        if self.open.get() as usize >= CONNECTIONS_MAX || its_own >= CONNECTIONS_OF_ONE_ADDRESS_MAX {
            return None;
        }
        by_address.insert(address, its_own + 1);
        self.open.inc();
        Some(Place { connections: self.clone(), address, _awaited: self.places.token() })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut by_address = self.connections.by_address.lock();
        if let Some(count @ 2..) = by_address.remove(&self.address) {
            by_address.insert(self.address, count - 1);
        }
        self.connections.open.dec();
    }
}

async fn greet(socket: TcpStream, place: Place, tls: &Acceptor) -> Option<Connection> {
    // Either fails only if the connection is gone already.
    let _ = socket.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(STALL_MAX));
    let Accepted { stream, name } = tls.accept(socket).await?;
    Some(Connection { stream, caller: Caller { address: place.address, certified: name }, place })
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
