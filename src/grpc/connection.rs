//! Speaks HTTP/2 on one connection, and bounds how long it may do nothing.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::wire::SMALL_BYTES_MAX;
use super::{Door, rpc};
use crate::port::Connection;

/// The client queues any further ones.
const STREAMS_MAX: u32 = 256;
/// How far a client may send ahead. One stream that is not being read must leave room for the others.
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
const CONNECTION_WINDOW_BYTES: u32 = 1 << 20;
const METADATA_BYTES_MAX: u32 = 16 << 10;
const FIRST_RPC_PATIENCE: Duration = Duration::from_secs(20);
/// A client connects again when it next has something to ask.
const IDLE_MAX: Duration = Duration::from_secs(300);
/// Of silence, before a ping asks whether the client is still there.
const PING_INTERVAL: Duration = Duration::from_secs(60);
const PING_PATIENCE: Duration = Duration::from_secs(20);
/// For the last answers to leave, when a client that was told to go does not hang up.
const LINGER: Duration = Duration::from_secs(1);

/// Each RPC holds one while it is under way.
pub type Presence = watch::Receiver<()>;

#[derive(Default)]
struct Activity {
    begun: Notify,
    under_way: watch::Sender<()>,
}

impl Activity {
    fn begin(&self) -> Presence {
        self.begun.notify_one();
        self.under_way.subscribe()
    }

    /// Resolves once no RPC has been under way for so long.
    async fn lull(&self, length: Duration) {
        self.under_way.closed().await;
        while timeout(length, self.begun.notified()).await.is_ok() {
            self.under_way.closed().await;
        }
    }

    async fn disuse(&self) {
        if timeout(FIRST_RPC_PATIENCE, self.begun.notified()).await.is_ok() {
            self.lull(IDLE_MAX).await;
        }
    }
}

pub async fn attend(connection: Connection, door: Arc<Door>) {
    let Connection { stream, caller, place: _place } = connection;
    let activity = Activity::default();
    let service = service_fn(|request| {
        rpc::answer(door.clone(), caller.clone(), activity.begin(), request).map(Ok::<_, Infallible>)
    });
    let mut server = http2::Builder::new(TokioExecutor::new());
    server
        .timer(TokioTimer::new())
        .max_concurrent_streams(STREAMS_MAX)
        // A client may well cancel all that it has just sent.
        .max_pending_accept_reset_streams(STREAMS_MAX as usize)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_header_list_size(METADATA_BYTES_MAX)
        .max_send_buf_size(SMALL_BYTES_MAX)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_PATIENCE);
    let mut connection = pin!(server.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ended = &mut connection => return,
        () = activity.disuse() => {}
        () = door.parts.stop.cancelled() => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        _ended = connection => {}
        () = activity.lull(LINGER) => {}
    }
}
