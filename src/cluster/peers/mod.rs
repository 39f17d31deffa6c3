//! How nodes talk: calls and streams over QUIC, with mutual TLS under the cluster's own authority.
//!
//! A node dials each peer twice, once for each [`Lane`], and only ever asks on connections that it dialled. A stream
//! starts with the name of a service, which any layer of the node may register.

mod authority;
mod channel;
mod dial;
mod integrity;
mod join;
mod listen;
#[cfg(test)]
mod tests;
mod tls;
mod token;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::net::UdpSocket;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use quinn::Endpoint;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::authority::Authority;
pub use self::channel::{Channel, Inbound, Outbound};
pub use self::join::{JoinError, hear_callers, join};
pub use self::tls::bind;
pub use self::token::Token;
use super::NodeId;
use crate::manifest::HostPort;

/// Each has its own connection, so that votes and signs of life never queue behind records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Control,
    Data,
}

/// A request with one answer.
pub trait Call: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;
    const LANE: Lane = Lane::Control;
    type Answer: Serialize + DeserializeOwned + Send + Sync + 'static;

    /// A field that serde skips, and that travels as raw bytes.
    fn payload(&mut self) -> Option<&mut Bytes> {
        None
    }
}

/// After any of these, the other node may or may not have acted on the request.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PeerError {
    #[error("cannot reach node {node}: {reason}")]
    Unreachable { node: NodeId, reason: String },
    #[error("the other node stopped answering: {0}")]
    Broken(String),
    #[error("cannot read another node's message: {0}")]
    Garbled(String),
}

impl PeerError {
    pub(super) fn broken(reason: impl ToString) -> PeerError {
        PeerError::Broken(reason.to_string())
    }
}

/// Where a node listens for its peers.
pub struct Port {
    pub socket: UdpSocket,
    pub advertised: HostPort,
}

/// The other nodes, as far as this one knows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roll {
    pub addresses: BTreeMap<NodeId, HostPort>,
    members: BTreeSet<NodeId>,
    /// Ids are given in order, so a node up to this one that is not a member was removed.
    last: NodeId,
}

impl Roll {
    fn has_removed(&self, node: NodeId) -> bool {
        node <= self.last && !self.members.contains(&node)
    }
}

type Service = Arc<dyn Fn(NodeId, Channel) -> BoxFuture<'static, Result<(), PeerError>> + Send + Sync>;
type Answerer<C> = Arc<dyn Fn(NodeId, C) -> BoxFuture<'static, <C as Call>::Answer> + Send + Sync>;

#[derive(Clone)]
pub struct Peers(Arc<Shared>);

struct Shared {
    node: NodeId,
    authority: Authority,
    /// Tells this run of the process from the last, whose connections are dead.
    boot: u64,
    /// A node that is alone can do without.
    endpoint: Option<(Endpoint, HostPort)>,
    roll: watch::Sender<Roll>,
    /// What each node last said of itself, which is newer than any catalog.
    greetings: Mutex<HashMap<NodeId, dial::Hello>>,
    dials: Mutex<HashMap<(NodeId, Lane), dial::Dial>>,
    services: RwLock<Services>,
    removed: CancellationToken,
    closed: CancellationToken,
}

#[derive(Default)]
struct Services {
    streams: HashMap<&'static str, Service>,
    /// Each is an [`Answerer`], for the calls that a node makes to itself.
    answerers: HashMap<&'static str, Box<dyn Any + Send + Sync>>,
    admission: Option<join::Admission>,
}

impl Peers {
    pub fn start(
        node: NodeId,
        authority: Authority,
        addresses: BTreeMap<NodeId, HostPort>,
        port: Option<Port>,
    ) -> io::Result<Peers> {
        let listen = |port: Port| io::Result::Ok((tls::member(port.socket, &authority, node)?, port.advertised));
        let peers = Peers(Arc::new(Shared {
            node,
            endpoint: port.map(listen).transpose()?,
            authority,
            boot: rand::random(),
            roll: watch::Sender::new(Roll { addresses, ..Roll::default() }),
            greetings: Mutex::default(),
            dials: Mutex::default(),
            services: RwLock::default(),
            removed: CancellationToken::new(),
            closed: CancellationToken::new(),
        }));
        peers.spawn(peers.clone().listen());
        Ok(peers)
    }

    pub fn node(&self) -> NodeId {
        self.0.node
    }

    /// Where the others reach this node, if it listens for them.
    pub fn address(&self) -> Option<&HostPort> {
        self.0.endpoint.as_ref().map(|(_, advertised)| advertised)
    }

    pub fn roll(&self) -> watch::Receiver<Roll> {
        self.0.roll.subscribe()
    }

    /// Takes the `members` from a catalog whose newest node is `last`. Nodes that joined since then stay, and so
    /// does the address of one that had no peer port then.
    pub fn set_members(&self, members: BTreeMap<NodeId, Option<HostPort>>, last: NodeId) {
        let greetings = self.0.greetings.lock();
        self.0.roll.send_if_modified(|roll| {
            let before = roll.clone();
            (roll.members, roll.last) = (members.keys().copied().collect(), last);
            roll.addresses.retain(|node, _| *node > last || members.contains_key(node));
            for (node, address) in members.into_iter().filter(|(node, _)| *node != self.node()) {
                let address = greetings.get(&node).map(|hello| hello.address.clone()).or(address);
                roll.addresses.extend(address.map(|address| (node, address)));
            }
            *roll != before
        });
    }

    /// Resolves when another node says that this one is no longer a member.
    pub fn removed(&self) -> impl Future<Output = ()> + use<> {
        self.0.removed.clone().cancelled_owned()
    }

    /// Has no time limit of its own, but fails within seconds of the node's going silent. `to` may be this node.
    pub async fn call<C: Call>(&self, to: NodeId, mut request: C) -> Result<C::Answer, PeerError> {
        if to == self.node() {
            let answerer = self.answerer::<C>().ok_or_else(|| PeerError::broken("this node is not serving"))?;
            return Ok(answerer(to, request).await);
        }
        let payload = Vec::from_iter(request.payload().map(std::mem::take));
        let mut channel = self.begin(to, C::NAME, C::LANE, channel::frame(&request, payload)).await?;
        channel.outbound.finish();
        Ok(channel.inbound.receive().await?.0)
    }

    /// Answers every `C` from now on, each in a task of its own.
    pub fn answer<C: Call, F>(&self, answer: impl Fn(NodeId, C) -> F + Send + Sync + 'static)
    where
        F: Future<Output = C::Answer> + Send + 'static,
    {
        let answerer: Answerer<C> = Arc::new(move |from, request| answer(from, request).boxed());
        self.0.services.write().answerers.insert(C::NAME, Box::new(answerer.clone()));
        self.accept(C::NAME, move |from, mut channel| {
            let answerer = answerer.clone();
            async move {
                let (mut request, tail) = channel.inbound.receive::<C>().await?;
                if let Some(payload) = request.payload() {
                    *payload = tail;
                }
                channel.outbound.send(&answerer(from, request).await, Vec::new()).await
            }
        });
    }

    /// Starts a conversation with the `service` of another node, and sends it `first`.
    pub async fn open(
        &self,
        to: NodeId,
        service: &'static str,
        lane: Lane,
        first: &(impl Serialize + Sync),
    ) -> Result<Channel, PeerError> {
        self.begin(to, service, lane, channel::frame(first, Vec::new())).await
    }

    /// Serves every conversation with `service` from now on, each in a task of its own.
    pub fn accept<F>(&self, service: &'static str, serve: impl Fn(NodeId, Channel) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), PeerError>> + Send + 'static,
    {
        self.0.services.write().streams.insert(service, Arc::new(move |from, channel| serve(from, channel).boxed()));
    }

    /// Runs `work` until this node leaves the network.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.0.closed.clone().run_until_cancelled_owned(work));
    }

    /// Tells the others at once, so that they need not wait for silence.
    pub async fn close(&self) {
        self.0.closed.cancel();
        *self.0.services.write() = Services::default();
        self.0.dials.lock().clear();
        if let Some((endpoint, _)) = &self.0.endpoint {
            endpoint.close(0_u32.into(), b"stopping");
            drop(tokio::time::timeout(dial::FAREWELL, endpoint.wait_idle()).await);
        }
    }

    async fn begin(&self, to: NodeId, service: &str, lane: Lane, first: Vec<Bytes>) -> Result<Channel, PeerError> {
        let connection = self.connection(to, lane).await?;
        let mut channel = Channel::from(connection.open_bi().await.map_err(PeerError::broken)?);
        channel.outbound.write([channel::frame(&service, Vec::new()), first].concat()).await?;
        Ok(channel)
    }

    fn answerer<C: Call>(&self) -> Option<Answerer<C>> {
        self.0.services.read().answerers.get(C::NAME)?.downcast_ref().cloned()
    }
}
