//! Receives requests' bodies, within bounds on the size and the time of each, and on the memory of all.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::HeaderMap;
use axum::http::header::EXPECT;
use futures::StreamExt;
use tokio::time::{Instant, timeout_at};

use super::SMALL_BYTES_MAX;
use super::refusal::{Code, Refusal};
use crate::port::{Ration, Share};

const BODY_BYTES_MAX: usize = 8 << 20;
const PATIENCE: Duration = Duration::from_secs(60);
/// For what bodies have beyond [`SMALL_BYTES_MAX`], so that no crowd of large ones shuts out a usual request.
const ROOM_BYTES: usize = 256 << 20;
/// A client looks for the answer only once it has sent its body. Cut off sooner, it sees a broken connection.
const DISCARDED_BYTES_MAX: usize = 64 << 20;

pub struct Intake {
    room: Arc<Ration>,
    patience: Duration,
}

impl Default for Intake {
    fn default() -> Intake {
        Intake::new(ROOM_BYTES, PATIENCE)
    }
}

impl Intake {
    pub fn new(room_bytes: usize, patience: Duration) -> Intake {
        Intake { room: Ration::new(room_bytes), patience }
    }

    /// The body, and the room that it takes.
    pub async fn receive(&self, from: IpAddr, headers: &HeaderMap, body: Body) -> Result<(Vec<u8>, Share), Refusal> {
        let deadline = Instant::now() + self.patience;
        let is_too_large = body.size_hint().lower() > BODY_BYTES_MAX as u64;
        let mut pieces = body.into_data_stream();
        let refusal = match is_too_large {
            true if headers.contains_key(EXPECT) => return Err(too_large()),
            true => too_large(),
            false => match timeout_at(deadline, self.gather(from, &mut pieces)).await {
                Ok(Ok(received)) => return Ok(received),
                Ok(Err(refusal)) => refusal,
                Err(_) => Refusal::new(Code::Timeout, format!("the body did not arrive within {:?}", self.patience)),
            },
        };
        let _ = timeout_at(deadline, discard(pieces)).await;
        Err(refusal)
    }

    /// Takes room as the bytes come, so that a client cannot hold any by only announcing them.
    async fn gather(&self, from: IpAddr, pieces: &mut BodyDataStream) -> Result<(Vec<u8>, Share), Refusal> {
        let (mut body, mut room) = (Vec::new(), self.room.open(from));
        while let Some(piece) = pieces.next().await {
            let piece = piece.map_err(|error| Refusal::new(Code::Invalid, format!("cannot read the body: {error}")))?;
            let bytes = body.len() + piece.len();
            if bytes > BODY_BYTES_MAX {
                return Err(too_large());
            }
            if !room.grow_to(bytes.saturating_sub(SMALL_BYTES_MAX)) {
                let busy = "the node is receiving too many large requests; send fewer at once, or ask another node";
                return Err(Refusal::new(Code::RateLimitExceeded, busy));
            }
            body.extend_from_slice(&piece);
        }
        Ok((body, room))
    }
}

async fn discard(mut pieces: BodyDataStream) {
    let mut bytes = 0;
    while bytes <= DISCARDED_BYTES_MAX
        && let Some(Ok(piece)) = pieces.next().await
    {
        bytes += piece.len();
    }
}

fn too_large() -> Refusal {
    Refusal::new(Code::TooLarge, format!("a body has at most {} MiB; send less at once", BODY_BYTES_MAX >> 20))
}
