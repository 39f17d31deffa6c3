//! A conversation with any node, this one too: a query, and all that is said to it until either side leaves.

use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::Parts;
use crate::cluster::NodeId;
use crate::cluster::peers::{Channel, Inbound, Lane, Outbound, PeerError};

pub trait Message: Serialize + DeserializeOwned + Send + Sync + 'static {
    fn cargo(&mut self) -> Vec<&mut Cargo> {
        Vec::new()
    }
}

/// Travels as raw bytes, behind its message.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cargo {
    #[serde(skip)]
    pub bytes: Bytes,
}

pub trait Query: Message {
    const NAME: &'static str;
    type Said: Message;

    /// It is dropped as soon as the asker leaves.
    fn run(self, parts: Arc<Parts>, asker: mpsc::Sender<Self::Said>) -> impl Future<Output = ()> + Send;
}

pub enum Conversation<Q: Query> {
    Here { said: mpsc::Receiver<Q::Said>, _running: AbortOnDropHandle<()> },
    There(Channel),
}

impl<Q: Query> Conversation<Q> {
    pub async fn open(parts: &Arc<Parts>, node: NodeId, query: Q) -> Result<Conversation<Q>, PeerError> {
        let peers = parts.site.metadata.peers();
        if node == peers.node() {
            return Ok(Conversation::here(parts.clone(), query));
        }
        let mut channel = peers.open(node, Q::NAME, Lane::Data, &()).await?;
        send(&mut channel.outbound, query).await?;
        Ok(Conversation::There(channel))
    }

    /// Holds them for other nodes from now on.
    pub fn accept(parts: &Arc<Parts>) {
        let own = parts.clone();
        parts.site.metadata.peers().accept(Q::NAME, move |_, Channel { mut outbound, mut inbound }| {
            let parts = own.clone();
            async move {
                inbound.receive::<()>().await?;
                let mut conversation = Conversation::here(parts, receive::<Q>(&mut inbound).await?);
                let pass_on = async {
                    while let Some(said) = conversation.next().await {
                        send(&mut outbound, said).await?;
                    }
                    Ok(())
                };
                tokio::select! {
                    ended = pass_on => ended,
                    // Nothing follows a query but the end of its stream.
                    _ = inbound.receive::<()>() => Ok(()),
                }
            }
        });
    }

    /// `None` once the other side has ended, or is lost. Not safe to cancel.
    pub async fn next(&mut self) -> Option<Q::Said> {
        match self {
            Conversation::Here { said, .. } => said.recv().await,
            Conversation::There(channel) => receive(&mut channel.inbound).await.ok(),
        }
    }

    fn here(parts: Arc<Parts>, query: Q) -> Conversation<Q> {
        let (asker, said) = mpsc::channel(1);
        Conversation::Here { said, _running: AbortOnDropHandle::new(tokio::spawn(query.run(parts, asker))) }
    }
}

async fn send(outbound: &mut Outbound, mut message: impl Message) -> Result<(), PeerError> {
    let tail = Vec::from_iter(message.cargo().into_iter().map(|cargo| std::mem::take(&mut cargo.bytes)));
    let lengths = Vec::from_iter(tail.iter().map(Bytes::len));
    outbound.send(&(message, lengths), tail).await
}

async fn receive<M: Message>(inbound: &mut Inbound) -> Result<M, PeerError> {
    let ((mut message, lengths), mut tail) = inbound.receive::<(M, Vec<usize>)>().await?;
    for (cargo, length) in message.cargo().into_iter().zip(lengths) {
        cargo.bytes = tail.split_to(length.min(tail.len()));
    }
    Ok(message)
}
