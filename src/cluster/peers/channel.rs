//! Messages on a QUIC stream. Each is two lengths, a head in JSON, and a tail of raw bytes that is never copied to be
//! sent. Heads carry names, so a release can add a field and still talk to the one before.

use bytes::{BufMut, Bytes, BytesMut};
use quinn::{RecvStream, SendStream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::PeerError;

/// Above the largest entry, catalog or checkpoint.
const MESSAGE_BYTES_MAX: usize = 512 << 20;

/// Dropping it ends the conversation. What was sent still arrives.
pub struct Channel {
    pub outbound: Outbound,
    pub inbound: Inbound,
}

pub struct Outbound(SendStream);

pub struct Inbound {
    stream: RecvStream,
    pub(super) bytes_max: usize,
}

impl From<(SendStream, RecvStream)> for Channel {
    fn from((outbound, stream): (SendStream, RecvStream)) -> Channel {
        Channel { outbound: Outbound(outbound), inbound: Inbound { stream, bytes_max: MESSAGE_BYTES_MAX } }
    }
}

impl Outbound {
    pub async fn send(&mut self, head: &(impl Serialize + Sync), tail: Vec<Bytes>) -> Result<(), PeerError> {
        self.write(frame(head, tail)).await
    }

    pub(super) async fn write(&mut self, mut chunks: Vec<Bytes>) -> Result<(), PeerError> {
        self.0.write_all_chunks(&mut chunks).await.map_err(PeerError::broken)
    }

    /// Says that no message follows.
    pub fn finish(&mut self) {
        // It fails only if the stream has ended already.
        let _ = self.0.finish();
    }
}

pub(super) fn frame(head: &impl Serialize, mut tail: Vec<Bytes>) -> Vec<Bytes> {
    let mut start = Vec::with_capacity(256);
    start.put_u64(0);
    serde_json::to_writer(&mut start, head).expect("a message has only string keys");
    let (head_bytes, tail_bytes) = (start.len() - 8, tail.iter().map(Bytes::len).sum::<usize>());
    start[..4].copy_from_slice(&(head_bytes as u32).to_be_bytes());
    start[4..8].copy_from_slice(&(tail_bytes as u32).to_be_bytes());
    tail.insert(0, start.into());
    tail
}

impl Inbound {
    /// The next message's head and tail. The end of the stream is an error too. Not safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<(T, Bytes), PeerError> {
        let mut lengths = [0; 8];
        self.stream.read_exact(&mut lengths).await.map_err(PeerError::broken)?;
        let lengths = u64::from_be_bytes(lengths);
        let (head_bytes, tail_bytes) = ((lengths >> 32) as usize, lengths as u32 as usize);
        let total = head_bytes + tail_bytes;
        if total > self.bytes_max {
            return Err(PeerError::Garbled(format!("{total} bytes is over the limit of {}", self.bytes_max)));
        }
        let mut message = BytesMut::with_capacity(total);
        while message.len() < total {
            let chunk = self.stream.read_chunk(total - message.len(), true).await.map_err(PeerError::broken)?;
            message.put(chunk.ok_or_else(|| PeerError::broken("it ended within a message"))?.bytes);
        }
        let head = serde_json::from_slice(&message.split_to(head_bytes));
        Ok((head.map_err(|error| PeerError::Garbled(error.to_string()))?, message.freeze()))
    }
}
