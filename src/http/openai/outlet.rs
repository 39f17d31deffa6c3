//! Sends an answer at its client's pace, and gives up on a client that has left or stalled.
//!
//! The call is kept until then, so the bound on calls under way also bounds the answers that wait to be read.

use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::sync::mpsc::{self, OwnedPermit};
use tokio::time::timeout;

use super::SMALL_BYTES_MAX;
use super::chunks::{self, Chunks};
use super::refusal::Refusal;
use crate::calls::{Call, CallError, Event, Reply, convert};

/// The longest silence in a stream. Proxies and clients take a long one for a dead connection.
const QUIET_MAX: Duration = Duration::from_secs(5);
const KEEP_ALIVE: &[u8] = b": waiting\n\n";
/// For a client to take the next piece.
const PATIENCE: Duration = Duration::from_secs(60);

/// A call's. An error or [`Event::Done`] is the last that is asked for.
type Events = BoxStream<'static, Result<Event, CallError>>;

/// The writing end of a response's body. Dropped before its [`Pipe::end`], it breaks the connection, or else the
/// client would take a part for the whole.
pub struct Pipe {
    sender: mpsc::Sender<io::Result<Bytes>>,
    breach: Option<OwnedPermit<io::Result<Bytes>>>,
    patience: Duration,
}

pub fn json(json: Vec<u8>, call: Call) -> Response {
    let kind = [(CONTENT_TYPE, "application/json")];
    if json.len() <= SMALL_BYTES_MAX {
        return (kind, json).into_response();
    }
    let (length, (pipe, body)) = ([(CONTENT_LENGTH, json.len())], Pipe::open(PATIENCE));
    tokio::spawn(async move {
        pipe.end(&json).await;
        drop(call);
    });
    (kind, length, body).into_response()
}

pub async fn events(call: Call, chunks: Chunks) -> Result<Response, Refusal> {
    let events = stream::unfold(call, |mut call| async move {
        let event = call.next().await;
        Some((event, call))
    });
    begin(events.boxed(), chunks, QUIET_MAX).await
}

/// The head waits for the first event, so that a request that fails soon has a status of its own.
pub async fn begin(mut events: Events, chunks: Chunks, quiet_max: Duration) -> Result<Response, Refusal> {
    let first = next(&mut events, quiet_max).await?;
    let (pipe, body) = Pipe::open(PATIENCE);
    tokio::spawn(relay(events, first, chunks, pipe, quiet_max));
    // The second keeps nginx from gathering the chunks.
    Ok(([("content-type", "text/event-stream"), ("x-accel-buffering", "no")], body).into_response())
}

async fn relay(mut events: Events, first: Option<Event>, mut chunks: Chunks, pipe: Pipe, quiet_max: Duration) {
    let mut event = Ok(first);
    let ending = loop {
        let is_taken = match event {
            Ok(None) => pipe.send(KEEP_ALIVE).await,
            Ok(Some(Event::Piece(piece))) => pipe.send(&chunks.piece(&piece)).await,
            Ok(Some(Event::Done(replies))) => {
                break convert(Reply::bytes(&replies), move || chunks.ending(&replies)).await;
            }
            Err(error) => break Err(error),
        };
        if !is_taken {
            return;
        }
        event = tokio::select! {
            event = next(&mut events, quiet_max) => event,
            () = pipe.sender.closed() => return,
        };
    };
    pipe.end(&ending.unwrap_or_else(|error| chunks::event(&Refusal::from(error).body()))).await;
}

/// `None` after a silence.
async fn next(events: &mut Events, quiet_max: Duration) -> Result<Option<Event>, CallError> {
    timeout(quiet_max, events.next()).await.ok().flatten().transpose()
}

impl Pipe {
    pub fn open(patience: Duration) -> (Pipe, Body) {
        let (sender, mut pieces) = mpsc::channel(3);
        let breach = sender.clone().try_reserve_owned().ok();
        let body = Body::from_stream(stream::poll_fn(move |context| pieces.poll_recv(context)));
        (Pipe { sender, breach, patience }, body)
    }

    /// Whether the client has taken it. Pieces are copies, since a slice would keep all of `bytes` in memory.
    pub async fn send(&self, bytes: &[u8]) -> bool {
        for piece in bytes.chunks(SMALL_BYTES_MAX) {
            if self.sender.send_timeout(Ok(Bytes::copy_from_slice(piece)), self.patience).await.is_err() {
                return false;
            }
        }
        true
    }

    pub async fn end(mut self, last: &[u8]) {
        if self.send(last).await {
            self.breach = None;
        }
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        if let Some(breach) = self.breach.take() {
            breach.send(Err(io::ErrorKind::TimedOut.into()));
        }
    }
}
