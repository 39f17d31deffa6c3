//! The gRPC port: the Open Inference Protocol, which the clients of Triton and KServe speak.
//!
//! `wire/` carries one RPC's messages, within limits, and `inference/` turns tensors into calls and replies into tensors.

mod connection;
mod describe;
mod inference;
mod messages;
mod method;
mod metrics;
mod rpc;
mod status;
mod wire;

use std::sync::Arc;

use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::metrics::Metrics;
use crate::auth::Auth;
use crate::calls::Calls;
use crate::port::{Connections, Ration};
use crate::tls::Acceptor;

/// Under way on the node.
const RPCS_MAX: usize = 16_384;
/// For the large messages that are on their way in or out.
const BUFFERED_BYTES_MAX: usize = 512 << 20;

/// The parts of a node that RPCs call on.
pub struct Parts {
    pub auth: Auth,
    pub calls: Calls,
    /// What `/health/ready` would say.
    pub is_ready: Box<dyn Fn() -> bool + Send + Sync>,
    pub stop: CancellationToken,
}

pub struct Server {
    connections: Connections,
    door: Arc<Door>,
}

/// What all connections share.
struct Door {
    parts: Parts,
    rpcs: Arc<Ration>,
    buffers: Arc<Ration>,
    metrics: Metrics,
}

impl Server {
    /// A node without the port has its metrics too, so that all nodes give the same.
    pub fn new(parts: Parts, registry: &mut Registry) -> Server {
        let (rpcs, buffers) = (Ration::new(RPCS_MAX), Ration::new(BUFFERED_BYTES_MAX));
        let metrics = Metrics::register(registry, &rpcs, &buffers);
        Server {
            connections: Connections::new("gRPC", registry),
            door: Arc::new(Door { parts, rpcs, buffers, metrics }),
        }
    }

    /// Serves until the stop, and then until the RPCs under way are answered.
    pub async fn serve(self, listener: TcpListener, tls: Acceptor) {
        let Server { connections, door } = self;
        let stop = door.parts.stop.clone();
        connections.serve(listener, tls.for_http2(), stop, |connection| connection::attend(connection, door)).await;
    }
}
