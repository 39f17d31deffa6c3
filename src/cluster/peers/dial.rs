//! Outgoing connections. All who want one at the same time share one attempt.

use std::net::SocketAddr;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use quinn::{Connection, Endpoint};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::{Channel, Lane, PeerError, Peers, authority};
use crate::cluster::NodeId;
use crate::manifest::HostPort;

const PATIENCE: Duration = Duration::from_secs(1);
/// How long a failed attempt answers for later ones.
const FAILURE_LIFE: Duration = Duration::from_millis(100);
/// How long a node that stops waits for its last packets to leave.
pub(super) const FAREWELL: Duration = Duration::from_millis(100);

pub(super) struct Dial {
    attempt: Shared<BoxFuture<'static, Result<Connection, PeerError>>>,
    begun: Instant,
}

/// The first message on a connection.
#[derive(Serialize, Deserialize)]
pub(super) enum Opening<Join> {
    Hello(Hello),
    Join(Join),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Hello {
    pub node: NodeId,
    pub address: HostPort,
    pub boot: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reception {
    Welcome,
    Removed,
}

impl Dial {
    fn is_usable(&self) -> bool {
        match self.attempt.peek() {
            None => true,
            Some(Ok(connection)) => connection.close_reason().is_none(),
            Some(Err(_)) => self.begun.elapsed() < FAILURE_LIFE,
        }
    }
}

impl Peers {
    pub(super) async fn connection(&self, to: NodeId, lane: Lane) -> Result<Connection, PeerError> {
        let attempt = {
            let mut dials = self.0.dials.lock();
            if !dials.get(&(to, lane)).is_some_and(Dial::is_usable) {
                let attempt = self.clone().dial(to).boxed().shared();
                self.spawn(attempt.clone().map(drop));
                dials.insert((to, lane), Dial { attempt, begun: Instant::now() });
            }
            dials[&(to, lane)].attempt.clone()
        };
        attempt.await
    }

    /// Fails everything that this node has asked of `node`. What it asks next goes over new connections.
    pub fn hang_up(&self, node: NodeId) {
        for (_, dial) in self.0.dials.lock().extract_if(|(to, _), _| *to == node) {
            self.spawn(dial.attempt.map(|connected| connected.iter().for_each(|to| to.close(0_u32.into(), b"silent"))));
        }
    }

    async fn dial(self, node: NodeId) -> Result<Connection, PeerError> {
        let greeted = timeout(PATIENCE, self.greet(node)).await.unwrap_or_else(|_| Err("it does not answer".into()));
        greeted.map_err(|reason| PeerError::Unreachable { node, reason })
    }

    async fn greet(&self, node: NodeId) -> Result<Connection, String> {
        let (endpoint, own) = self.0.endpoint.as_ref().ok_or("this node has no peer port")?;
        let address = self.0.roll.borrow().addresses.get(&node).cloned().ok_or("its address is not known")?;
        let connection = connect(endpoint, &address, &authority::name_of(node)).await.map_err(|reason| {
            let hint = "; is it of another cluster, was this one recovered without this node, or is a clock far off?";
            format!("at {address}, {reason}{}", if reason.contains("invalid peer certificate") { hint } else { "" })
        })?;
        let hello = Opening::<()>::Hello(Hello { node: self.node(), address: own.clone(), boot: self.0.boot });
        match introduce(&connection, &hello).await.map_err(|error| error.to_string())? {
            Reception::Welcome => Ok(connection),
            Reception::Removed => {
                self.0.removed.cancel();
                Err("this node was removed from the cluster".into())
            }
        }
    }
}

pub(super) async fn connect(endpoint: &Endpoint, address: &HostPort, name: &str) -> Result<Connection, String> {
    let ipv6 = endpoint.local_addr().is_ok_and(|own| own.is_ipv6());
    let found = tokio::net::lookup_host((address.host.as_str(), address.port)).await;
    let found = found.map_err(|error| error.to_string())?.min_by_key(|found: &SocketAddr| found.is_ipv6() != ipv6);
    let connecting = endpoint.connect(found.ok_or("its name has no address")?, name);
    connecting.map_err(|error| error.to_string())?.await.map_err(|error| error.to_string())
}

pub(super) async fn introduce<Answer: serde::de::DeserializeOwned>(
    connection: &Connection,
    opening: &Opening<impl Serialize + Sync>,
) -> Result<Answer, PeerError> {
    let mut channel = Channel::from(connection.open_bi().await.map_err(PeerError::broken)?);
    channel.outbound.send(opening, Vec::new()).await?;
    Ok(channel.inbound.receive().await?.0)
}
