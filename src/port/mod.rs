//! Accepts the connections of the HTTP or the gRPC port, and bounds how many there are.

mod ration;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

pub use self::ration::{Ration, Share};
use crate::tls::{Accepted, Acceptor, Stream};

const CONNECTIONS_MAX: usize = 4096;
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

pub struct Connections {
    protocol: &'static str,
    open: Arc<Ration>,
    places: TaskTracker,
    refused: Counter,
}

/// One of the open connections. Until it is dropped, it counts against the limits and a stop waits for it.
pub struct Place {
    address: IpAddr,
    _share: Share,
    _awaited: TaskTrackerToken,
}

impl Connections {
    pub fn new(protocol: &'static str, registry: &mut Registry) -> Connections {
        let (open, refused) = (Ration::new(CONNECTIONS_MAX), Counter::default());
        let registry = registry.sub_registry_with_prefix(protocol.to_lowercase());
        registry.register("connections", format!("Open connections to the {protocol} port"), open.gauge());
        registry.register("refused_connections", "Those closed for being too many", refused.clone());
        Connections { protocol, open, places: TaskTracker::new(), refused }
    }

    /// Accepts until `stop`, and then waits for every [`Place`].
    pub async fn serve<F: Future<Output = ()> + Send + 'static>(
        self,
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

    fn admit(&self, address: IpAddr) -> Option<Place> {
        Some(Place { address, _share: self.open.take(address, 1)?, _awaited: self.places.token() })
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
