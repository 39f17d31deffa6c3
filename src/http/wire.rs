//! Watches a connection's bytes go by, for what HTTP and WebSockets do not tell: whether its client takes them.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::tls::Stream;

pub struct Wire {
    pub stream: Stream,
    pub traffic: Arc<Traffic>,
}

#[derive(Default)]
pub struct Traffic {
    /// It grows whenever writing stops or goes on, and so is odd while a write waits.
    changes: AtomicU64,
    has_ended: AtomicBool,
}

/// One wait for the client to make room. Once anything is written, the next is another.
#[derive(Clone, Copy, PartialEq)]
pub struct Jam(u64);

impl Traffic {
    pub fn jam(&self) -> Option<Jam> {
        let changes = self.changes.load(Relaxed);
        (changes % 2 == 1).then_some(Jam(changes))
    }

    /// Whether a read has found the connection closed or reset.
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    fn note_write<T>(&self, outcome: Poll<T>) -> Poll<T> {
        if outcome.is_pending() != self.jam().is_some() {
            self.changes.fetch_add(1, Relaxed);
        }
        outcome
    }
}

impl AsyncRead for Wire {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        let outcome = std::task::ready!(Pin::new(&mut self.stream).poll_read(context, buffer));
        if outcome.is_err() || room > 0 && buffer.remaining() == room {
            self.traffic.has_ended.store(true, Relaxed);
        }
        Poll::Ready(outcome)
    }
}

impl AsyncWrite for Wire {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Wire { stream, traffic } = self.get_mut();
        traffic.note_write(Pin::new(stream).poll_write(context, bytes))
    }

    fn poll_write_vectored(self: Pin<&mut Self>, context: &mut Context, slices: &[IoSlice]) -> Poll<io::Result<usize>> {
        let Wire { stream, traffic } = self.get_mut();
        traffic.note_write(Pin::new(stream).poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let Wire { stream, traffic } = self.get_mut();
        traffic.note_write(Pin::new(stream).poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
