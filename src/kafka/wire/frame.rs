//! Frames on a socket: a four-byte size, then that many bytes.

use std::io::{self, IoSlice};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};

/// The largest frame that is read.
pub const MAX_FRAME_BYTES: usize = 100 << 20;

/// A frame's buffer starts at this size, and grows only when it is full.
const FIRST_BUFFER_BYTES: usize = 64 << 10;

/// A frame in transit holds memory, so its peer must move `PACE_BYTES` of it, or the rest, every `PACE_PERIOD`.
const PACE_BYTES: usize = 64 << 10;
const PACE_PERIOD: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame declares {0} bytes; the limit is {MAX_FRAME_BYTES} (is the peer speaking plain-text Kafka?)")]
    Size(i64),
    #[error("the peer moved less than {PACE_BYTES} bytes of a frame in {PACE_PERIOD:?}")]
    Stalled,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A frame whose size has arrived. Its memory follows the bytes received, not the size declared.
pub struct IncomingFrame {
    size: usize,
    body: Vec<u8>,
}

impl IncomingFrame {
    /// Waits, for however long, until a frame begins. `None` if the peer closes the connection instead.
    pub async fn begin(socket: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<IncomingFrame>, FrameError> {
        if socket.fill_buf().await?.is_empty() {
            return Ok(None);
        }
        let declared = socket.read_i32().await?;
        match usize::try_from(declared) {
            Ok(size) if size <= MAX_FRAME_BYTES => Ok(Some(IncomingFrame { size, body: Vec::new() })),
            _ => Err(FrameError::Size(declared.into())),
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// What has arrived of the body.
    pub fn so_far(&self) -> &[u8] {
        &self.body
    }

    /// Reads until `bytes` of the body have arrived, or all of it.
    pub async fn fill(&mut self, socket: &mut (impl AsyncRead + Unpin), bytes: usize) -> Result<(), FrameError> {
        let goal = bytes.min(self.size);
        let mut pace = Pace::start();
        while self.body.len() < goal {
            let filled = self.body.len();
            if filled == self.body.capacity() {
                self.body.reserve_exact((filled * 4).max(FIRST_BUFFER_BYTES).min(goal) - filled);
            }
            pace.keep(socket.read_buf(&mut (&mut self.body).limit(goal - filled))).await?;
        }
        Ok(())
    }

    pub async fn finish(mut self, socket: &mut (impl AsyncRead + Unpin)) -> Result<Bytes, FrameError> {
        self.fill(socket, self.size).await?;
        Ok(self.body.into())
    }
}

/// An encoded frame, less its size.
pub struct Frame {
    chunks: Vec<Bytes>,
}

impl Frame {
    pub(super) fn new(chunks: Vec<Bytes>) -> Frame {
        Frame { chunks }
    }

    pub fn size(&self) -> usize {
        self.chunks.iter().map(Bytes::len).sum()
    }

    pub async fn write_to(&self, socket: &mut (impl AsyncWrite + Unpin)) -> Result<(), FrameError> {
        let size = self.size();
        let prefix = i32::try_from(size).map_err(|_| FrameError::Size(size as i64))?.to_be_bytes();
        let mut slices = vec![IoSlice::new(&prefix)];
        slices.extend(self.chunks.iter().map(|chunk| IoSlice::new(chunk)));
        let mut unsent = slices.as_mut_slice();
        let mut pace = Pace::start();
        while !unsent.is_empty() {
            let sent = pace.keep(socket.write_vectored(unsent)).await?;
            IoSlice::advance_slices(&mut unsent, sent);
        }
        // TLS may have held the end back.
        Ok(timeout_at(Pace::start().deadline, socket.flush()).await.map_err(|_| FrameError::Stalled)??)
    }
}

impl From<Bytes> for Frame {
    fn from(body: Bytes) -> Frame {
        Frame::new(vec![body])
    }
}

/// Holds a transfer to the minimum pace. A plain timeout per call would let a byte at a time go on for ever.
struct Pace {
    deadline: Instant,
    bytes_due: usize,
}

impl Pace {
    fn start() -> Pace {
        Pace { deadline: Instant::now() + PACE_PERIOD, bytes_due: PACE_BYTES }
    }

    async fn keep(&mut self, transfer: impl Future<Output = io::Result<usize>>) -> Result<usize, FrameError> {
        let moved = timeout_at(self.deadline, transfer).await.map_err(|_| FrameError::Stalled)??;
        if moved == 0 {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        self.bytes_due = self.bytes_due.saturating_sub(moved);
        if self.bytes_due == 0 {
            *self = Pace::start();
        }
        Ok(moved)
    }
}

impl Frame {
    #[cfg(test)]
    pub fn chunks(&self) -> &[Bytes] {
        &self.chunks
    }

    pub fn to_bytes(&self) -> Bytes {
        self.chunks.concat().into()
    }
}
