//! Receives requests' bodies, within bounds on the size and the time of each, and on the memory of all.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::HeaderMap;
use axum::http::header::EXPECT;
use futures::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

use super::SMALL_BYTES_MAX;
use super::refusal::{Code, Refusal};

const BODY_BYTES_MAX: usize = 8 << 20;
const PATIENCE: Duration = Duration::from_secs(60);
/// For what bodies have beyond [`SMALL_BYTES_MAX`], so that no crowd of large ones shuts out a usual request.
const ROOM_BYTES: usize = 128 << 20;
/// A client looks for the answer only once it has sent its body. Cut off sooner, it sees a broken connection.
const DISCARDED_BYTES_MAX: usize = 64 << 20;

pub struct Intake {
    room: Semaphore,
    patience: Duration,
}

impl Default for Intake {
    fn default() -> Intake {
        Intake::new(ROOM_BYTES, PATIENCE)
    }
}

impl Intake {
    pub fn new(room_bytes: usize, patience: Duration) -> Intake {
        Intake { room: Semaphore::new(room_bytes), patience }
    }

    /// The body, and the room that it takes.
    pub async fn receive(&self, headers: &HeaderMap, body: Body) -> Result<(Vec<u8>, SemaphorePermit<'_>), Refusal> {
        let deadline = Instant::now() + self.patience;
        let is_too_large = body.size_hint().lower() > BODY_BYTES_MAX as u64;
        let mut pieces = body.into_data_stream();
        let refusal = match is_too_large {
            true if headers.contains_key(EXPECT) => return Err(too_large()),
            true => too_large(),
            false => match timeout_at(deadline, self.gather(&mut pieces)).await {
                Ok(Ok(received)) => return Ok(received),
                Ok(Err(refusal)) => refusal,
                Err(_) => Refusal::new(Code::Timeout, format!("the body did not arrive within {:?}", self.patience)),
            },
        };
        let _ = timeout_at(deadline, discard(pieces)).await;
        Err(refusal)
    }

    /// Takes room as the bytes come, so that a client cannot hold any by only announcing them.
    async fn gather(&self, pieces: &mut BodyDataStream) -> Result<(Vec<u8>, SemaphorePermit<'_>), Refusal> {
        let take = |bytes: usize| {
            let busy = "the node is receiving too many large requests; try again, or ask another node";
            self.room.try_acquire_many(bytes as u32).map_err(|_| Refusal::new(Code::RateLimitExceeded, busy))
        };
        let (mut body, mut room) = (Vec::new(), take(0)?);
        while let Some(piece) = pieces.next().await {
            let piece = piece.map_err(|error| Refusal::new(Code::Invalid, format!("cannot read the body: {error}")))?;
            let bytes = body.len() + piece.len();
            if bytes > BODY_BYTES_MAX {
                return Err(too_large());
            }
            room.merge(take(bytes.saturating_sub(SMALL_BYTES_MAX) - room.num_permits())?);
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
