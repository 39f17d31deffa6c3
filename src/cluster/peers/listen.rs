//! Incoming connections: finding out who calls, and handing each stream to its service.

use std::sync::Arc;
use std::time::Duration;

use quinn::{Connection, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::dial::{Hello, Opening, Reception};
use super::join::Application;
use super::{Channel, PeerError, Peers, tls};
use crate::cluster::NodeId;

// For callers that have not yet said who they are.
const STRANGERS_MAX: usize = 64;
const STRANGER_PATIENCE: Duration = Duration::from_secs(5);

impl Peers {
    pub(super) async fn listen(self) {
        let Some((endpoint, _)) = &self.0.endpoint else { return };
        let strangers = Arc::new(Semaphore::new(STRANGERS_MAX));
        while let Some(incoming) = endpoint.accept().await {
            let Ok(place) = strangers.clone().try_acquire_owned() else {
                incoming.refuse();
                continue;
            };
            let (peers, caller) = (self.clone(), incoming.remote_address());
            self.spawn(async move {
                if let Err(error) = peers.receive(incoming, place).await {
                    tracing::debug!(%caller, %error, "a peer's connection has ended");
                }
            });
        }
    }

    async fn receive(&self, incoming: Incoming, place: OwnedSemaphorePermit) -> Result<(), PeerError> {
        let opened = timeout(STRANGER_PATIENCE, read_opening(incoming)).await;
        let (connection, mut channel, opening) = opened.map_err(PeerError::broken)??;
        match opening {
            Opening::Join(application) => channel.outbound.send(&self.consider(application).await, Vec::new()).await?,
            Opening::Hello(hello) if !tls::is_certified_as(&connection, hello.node) => {
                return Err(PeerError::broken(format!("it has no certificate for node {}", hello.node)));
            }
            Opening::Hello(hello) if self.0.roll.borrow().has_removed(hello.node) => {
                channel.outbound.send(&Reception::Removed, Vec::new()).await?;
            }
            Opening::Hello(hello) => {
                let node = hello.node;
                self.note(hello);
                connection.set_max_concurrent_bi_streams(tls::STREAMS_MAX.into());
                connection.set_receive_window(u32::MAX.into());
                channel.outbound.send(&Reception::Welcome, Vec::new()).await?;
                drop((channel, place));
                return self.serve(node, connection).await;
            }
        }
        // Closing first could lose the answer.
        drop(timeout(STRANGER_PATIENCE, connection.closed()).await);
        Ok(())
    }

    fn note(&self, hello: Hello) {
        let mut greetings = self.0.greetings.lock();
        let Hello { node, address, .. } = hello.clone();
        let moved = self.0.roll.send_if_modified(|roll| roll.addresses.insert(node, address.clone()) != Some(address));
        let restarted = greetings.insert(node, hello.clone()).is_some_and(|before| before != hello);
        if moved || restarted {
            self.hang_up(node);
        }
    }

    async fn serve(&self, node: NodeId, connection: Connection) -> Result<(), PeerError> {
        loop {
            let mut channel = Channel::from(connection.accept_bi().await.map_err(PeerError::broken)?);
            if self.0.roll.borrow().has_removed(node) {
                // It dials again, and is told.
                connection.close(0_u32.into(), b"removed");
                return Ok(());
            }
            let peers = self.clone();
            self.spawn(async move {
                let Ok((name, _)) = channel.inbound.receive::<String>().await else { return };
                let service = peers.0.services.read().streams.get(name.as_str()).cloned();
                if let Some(service) = service
                    && let Err(error @ PeerError::Garbled(_)) = service(node, channel).await
                {
                    tracing::warn!(%node, service = name, "{error}");
                }
            });
        }
    }
}

async fn read_opening(incoming: Incoming) -> Result<(Connection, Channel, Opening<Application>), PeerError> {
    let connection = incoming.await.map_err(PeerError::broken)?;
    let mut channel = Channel::from(connection.accept_bi().await.map_err(PeerError::broken)?);
    channel.inbound.bytes_max = tls::STRANGER_BYTES_MAX as usize;
    let (opening, _) = channel.inbound.receive().await?;
    Ok((connection, channel, opening))
}
