//! Reads one RPC's messages, within limits of size and time.

use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::http::HeaderMap;
use bytes::{Buf, Bytes};
use futures::{FutureExt, StreamExt};
use prometheus_client::metrics::counter::Counter;
use prost::Message;
use tokio::time::timeout;
use tonic::codec::{CompressionEncoding, DecodeBuf, Decoder};
use tonic::metadata::MetadataValue;
use tonic::{Code, Status, Streaming};

use super::{MESSAGE_BYTES_MAX, PREFIX_BYTES, Room, SMALL_BYTES_MAX, left};
use crate::cluster::unblock;
use crate::port::Share;

/// For a whole message: from the start of an RPC that has only one, and in a stream from its first byte.
const MESSAGE_PATIENCE: Duration = Duration::from_secs(30);

pub struct Inbox {
    body: BodyDataStream,
    /// What is left of the latest piece of the body.
    ahead: Bytes,
    encoding: Option<CompressionEncoding>,
    room: Room,
    received_bytes: Counter,
}

/// A message, inflated if need be, and the room that it takes.
pub struct Received {
    pub bytes: Bytes,
    pub share: Option<Share>,
}

impl Inbox {
    pub fn new(metadata: &HeaderMap, body: Body, room: Room, received_bytes: Counter) -> Result<Inbox, Status> {
        let encoding = match metadata.get("grpc-encoding").map(|name| name.to_str().unwrap_or_default()) {
            None | Some("identity") => None,
            Some("gzip") => Some(CompressionEncoding::Gzip),
            Some("deflate") => Some(CompressionEncoding::Deflate),
            Some(other) => {
                let mut status = Status::unimplemented(format!("no compression {other:?}; use gzip or deflate"));
                status
                    .metadata_mut()
                    .insert("grpc-accept-encoding", MetadataValue::from_static("identity,gzip,deflate"));
                return Err(status);
            }
        };
        Ok(Inbox { body: body.into_data_stream(), ahead: Bytes::new(), encoding, room, received_bytes })
    }

    /// The only message of an RPC that is no inference.
    pub async fn small<M: Message + Default>(&mut self) -> Result<M, Status> {
        let bytes = self.only(SMALL_BYTES_MAX).await?.bytes;
        M::decode(bytes).map_err(|error| Status::invalid_argument(error.to_string()))
    }

    pub async fn only(&mut self, bytes_max: usize) -> Result<Received, Status> {
        let read = async {
            let message = self.read(bytes_max).await?;
            match self.has_more().await? {
                true => Err(Status::invalid_argument("this method takes one message")),
                false => Ok(message),
            }
        };
        timeout(MESSAGE_PATIENCE, read).await.map_err(|_| too_slow())?
    }

    /// Waits for a message to begin, or for the client to say that it has no more. Cancel-safe.
    pub async fn has_more(&mut self) -> Result<bool, Status> {
        while self.ahead.is_empty() {
            let Some(piece) = self.body.next().await else { return Ok(false) };
            self.ahead = piece.map_err(|_| left())?;
            self.received_bytes.inc_by(self.ahead.len() as u64);
        }
        Ok(true)
    }

    /// The message that has begun.
    pub async fn next(&mut self) -> Result<Received, Status> {
        timeout(MESSAGE_PATIENCE, self.read(MESSAGE_BYTES_MAX)).await.map_err(|_| too_slow())?
    }

    async fn read(&mut self, bytes_max: usize) -> Result<Received, Status> {
        let mut frame = Vec::new();
        self.fill(&mut frame, PREFIX_BYTES).await?;
        let (flag, length) = (frame[0], (&frame[1..]).get_u32() as usize);
        if length > bytes_max {
            return Err(Status::resource_exhausted(format!(
                "the message has {length} bytes; the limit is {bytes_max}"
            )));
        }
        let share = self.room.take(length)?;
        frame.reserve_exact(length);
        self.fill(&mut frame, PREFIX_BYTES + length).await?;
        match (flag, self.encoding) {
            (0, _) => Ok(Received { bytes: Bytes::from(frame).slice(PREFIX_BYTES..), share }),
            (1, Some(encoding)) => inflate(frame.into(), encoding, bytes_max, &self.room).await,
            _ => Err(Status::invalid_argument("the message is compressed, and grpc-encoding does not say how")),
        }
    }

    async fn fill(&mut self, frame: &mut Vec<u8>, length: usize) -> Result<(), Status> {
        while frame.len() < length {
            if !self.has_more().await? {
                return Err(Status::invalid_argument("the request ends before its message does"));
            }
            frame.extend_from_slice(&self.ahead.split_to(self.ahead.len().min(length - frame.len())));
        }
        Ok(())
    }
}

/// Its size is unknown beforehand. One that proves large gets room for the largest, and a thread away from the log's.
async fn inflate(
    frame: Bytes,
    encoding: CompressionEncoding,
    bytes_max: usize,
    room: &Room,
) -> Result<Received, Status> {
    if let Some(bytes) = inflate_within(frame.clone(), encoding, SMALL_BYTES_MAX)? {
        return Ok(Received { bytes, share: None });
    }
    let most = room.take(bytes_max)?;
    // The room goes with the work, which outlasts a client that leaves.
    let (inflated, most) = unblock(move || (inflate_within(frame, encoding, bytes_max), most)).await;
    drop(most);
    let too_large = || Status::resource_exhausted(format!("the message inflates past the limit of {bytes_max} bytes"));
    let bytes = inflated?.ok_or_else(too_large)?;
    Ok(Received { share: room.take(bytes.len())?, bytes })
}

/// `None` if it has more bytes than that.
fn inflate_within(frame: Bytes, encoding: CompressionEncoding, bytes_max: usize) -> Result<Option<Bytes>, Status> {
    let mut messages = Streaming::new_request(Verbatim, Body::from(frame), Some(encoding), Some(bytes_max));
    match messages.next().now_or_never().flatten() {
        Some(Ok(bytes)) => Ok(Some(bytes)),
        Some(Err(status)) if matches!(status.code(), Code::ResourceExhausted | Code::OutOfRange) => Ok(None),
        _ => Err(Status::invalid_argument(format!("the message is not valid {encoding}"))),
    }
}

struct Verbatim;

impl Decoder for Verbatim {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}

fn too_slow() -> Status {
    Status::deadline_exceeded(format!("the message did not arrive within {MESSAGE_PATIENCE:?}"))
}
