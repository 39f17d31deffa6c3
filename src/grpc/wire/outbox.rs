//! Writes one RPC's messages and its status. A client that stops reading keeps only a few small pieces in memory.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderValue, Response};
use bytes::{BufMut, Bytes};
use hyper::body::Frame;
use prometheus_client::metrics::counter::Counter;
use prost::Message;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::timeout;
use tonic::Status;

use super::{PREFIX_BYTES, Room, SMALL_BYTES_MAX, left};
use crate::grpc::status::clipped;
use crate::port::Share;

/// For the client to take a whole message.
const MESSAGE_PATIENCE: Duration = Duration::from_secs(60);

pub struct Outbox {
    pieces: mpsc::Sender<Bytes>,
    /// Whether a message was left unfinished. Holding it keeps the pieces of several apart.
    is_torn: Mutex<bool>,
    status: oneshot::Sender<Status>,
    room: Room,
    sent_bytes: Counter,
}

/// The body of the HTTP response.
pub struct Reply {
    first: Option<Bytes>,
    pieces: mpsc::Receiver<Bytes>,
    /// Until it has been sent.
    status: Option<oneshot::Receiver<Status>>,
    _rpc: Share,
}

impl Outbox {
    /// The RPC keeps its share for as long as HTTP/2 has a stream for it.
    pub fn open(room: Room, sent_bytes: Counter, rpc: Share) -> (Outbox, Reply) {
        let (pieces, status) = (mpsc::channel(1), oneshot::channel());
        let outbox = Outbox { pieces: pieces.0, is_torn: Mutex::new(false), status: status.0, room, sent_bytes };
        (outbox, Reply { first: None, pieces: pieces.1, status: Some(status.1), _rpc: rpc })
    }

    /// After an error, the RPC must end.
    pub async fn send(&self, message: impl Message) -> Result<(), Status> {
        let length = message.encoded_len();
        let _share = self.room.take(length)?;
        let mut frame = Vec::with_capacity(PREFIX_BYTES + length);
        frame.put_u8(0);
        frame.put_u32(length as u32);
        message.encode(&mut frame).map_err(|error| Status::internal(error.to_string()))?;
        drop(message);
        let too_slow = || Status::deadline_exceeded(format!("a response was not taken within {MESSAGE_PATIENCE:?}"));
        timeout(MESSAGE_PATIENCE, self.write(&frame)).await.map_err(|_| too_slow())?
    }

    async fn write(&self, frame: &[u8]) -> Result<(), Status> {
        let mut is_torn = self.is_torn.lock().await;
        if *is_torn {
            return Err(Status::aborted("an earlier response was cut short"));
        }
        // Copies, or a piece that is never taken would keep the whole.
        for piece in frame.chunks(SMALL_BYTES_MAX) {
            self.pieces.send(Bytes::copy_from_slice(piece)).await.map_err(|_| left())?;
            *is_torn = true;
            self.sent_bytes.inc_by(piece.len() as u64);
        }
        *is_torn = false;
        Ok(())
    }

    /// Resolves once the client has cancelled, or its connection is gone.
    pub async fn abandoned(&self) {
        self.pieces.closed().await;
    }

    pub fn close(self, status: Status) {
        let _abandoned = self.status.send(status);
    }
}

impl Reply {
    pub fn at_once(self) -> Response<Body> {
        let mut response = Response::new(Body::new(self));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        response
    }

    /// An error then comes in place of the headers, and only such a one may be retried by a client's library.
    pub async fn when_known(mut self) -> Response<Body> {
        self.first = self.pieces.recv().await;
        match self.status.take_if(|_| self.first.is_none()) {
            Some(status) => refusal(status.await.unwrap_or_else(|_| vanished())),
            None => self.at_once(),
        }
    }
}

impl hyper::body::Body for Reply {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let reply = self.get_mut();
        let piece = if reply.first.is_some() { reply.first.take() } else { ready!(reply.pieces.poll_recv(context)) };
        if let Some(piece) = piece {
            return Poll::Ready(Some(Ok(Frame::data(piece))));
        }
        let Some(status) = &mut reply.status else { return Poll::Ready(None) };
        let status = ready!(Pin::new(status).poll(context)).unwrap_or_else(|_| vanished());
        reply.status = None;
        let mut trailers = HeaderMap::new();
        clipped(status).add_header(&mut trailers).expect("its message is escaped");
        Poll::Ready(Some(Ok(Frame::trailers(trailers))))
    }
}

/// A whole response that has only a status.
pub fn refusal(status: Status) -> Response<Body> {
    clipped(status).into_http()
}

fn vanished() -> Status {
    Status::internal("the node failed on this request; its log says why")
}
