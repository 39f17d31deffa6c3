//! Receives requests' bodies, within bounds on the size and the time of each, and on the memory of all.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::header::EXPECT;
use axum::http::request::Parts;
use bytes::Bytes;
use futures::TryStreamExt;
use tokio::time::{Instant, timeout, timeout_at};

use super::error::{ErrorBody, ErrorKind};
use crate::port::{Caller, Ration, Share};

/// So much of each body takes no room, so that no crowd of large ones shuts out a usual request.
const FREE_BYTES: usize = 64 << 10;
/// A client looks for the answer only once it has sent its body. Cut off sooner, it sees a broken connection.
const DISCARDED_BYTES_MAX: usize = 64 << 20;

#[derive(Clone, Copy)]
pub struct Limits {
    pub body_bytes: usize,
    /// For all bodies together. One address has a quarter.
    pub room_bytes: usize,
    /// For a whole body.
    pub patience: Duration,
    /// For its next byte.
    pub idle: Duration,
}

/// Its clones share the room.
#[derive(Clone)]
pub struct Intake {
    room: Arc<Ration>,
    limits: Limits,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum IntakeError {
    #[error("a body has at most {}; send less at once", size(*.0))]
    TooLarge(usize),
    #[error("the node is receiving too many large requests; send fewer at once, or ask another node")]
    Busy,
    #[error("the body did not arrive within {0:?}")]
    Late(Duration),
    #[error("nothing more of the body arrived for {0:?}")]
    Idle(Duration),
    #[error("cannot read the body: {0}")]
    Unreadable(String),
}

impl Limits {
    pub const USUAL: Limits = Limits {
        body_bytes: 8 << 20,
        room_bytes: 256 << 20,
        patience: Duration::from_secs(60),
        idle: Duration::from_secs(30),
    };
}

impl Intake {
    pub fn new(limits: Limits) -> Intake {
        Intake { room: Ration::new(limits.room_bytes), limits }
    }

    /// The body, and the room that it takes.
    pub async fn receive(&self, head: &Parts, body: Body) -> Result<(Vec<u8>, Share), IntakeError> {
        let from = head.extensions.get::<Caller>().expect("its connection adds the caller").address;
        let Limits { body_bytes, patience, .. } = self.limits;
        let deadline = Instant::now() + patience;
        let is_too_large = body.size_hint().lower() > body_bytes as u64;
        let mut pieces = body.into_data_stream();
        let refusal = match is_too_large {
            true if head.headers.contains_key(EXPECT) => return Err(IntakeError::TooLarge(body_bytes)),
            true => IntakeError::TooLarge(body_bytes),
            false => match timeout_at(deadline, self.gather(from, &mut pieces)).await {
                Ok(Err(refusal @ (IntakeError::TooLarge(_) | IntakeError::Busy))) => refusal,
                Ok(outcome) => return outcome,
                Err(_) => return Err(IntakeError::Late(patience)),
            },
        };
        let _ = timeout_at(deadline, self.discard(pieces)).await;
        Err(refusal)
    }

    /// Takes room as the bytes come, so that a client cannot hold any by only announcing them.
    async fn gather(&self, from: IpAddr, pieces: &mut BodyDataStream) -> Result<(Vec<u8>, Share), IntakeError> {
        let (mut body, mut room) = (Vec::new(), self.room.open(from));
        while let Some(piece) = self.next(pieces).await? {
            let bytes = body.len() + piece.len();
            if bytes > self.limits.body_bytes {
                return Err(IntakeError::TooLarge(self.limits.body_bytes));
            }
            if !room.grow_to(bytes.saturating_sub(FREE_BYTES)) {
                return Err(IntakeError::Busy);
            }
            body.extend_from_slice(&piece);
        }
        Ok((body, room))
    }

    async fn discard(&self, mut pieces: BodyDataStream) {
        let mut bytes = 0;
        while bytes <= DISCARDED_BYTES_MAX
            && let Ok(Some(piece)) = self.next(&mut pieces).await
        {
            bytes += piece.len();
        }
    }

    async fn next(&self, pieces: &mut BodyDataStream) -> Result<Option<Bytes>, IntakeError> {
        let idle = self.limits.idle;
        let piece = timeout(idle, pieces.try_next()).await.map_err(|_| IntakeError::Idle(idle))?;
        piece.map_err(|error| IntakeError::Unreadable(error.to_string()))
    }
}

impl From<IntakeError> for ErrorBody {
    fn from(error: IntakeError) -> ErrorBody {
        let kind = match error {
            IntakeError::TooLarge(_) => ErrorKind::TooLarge,
            IntakeError::Busy => ErrorKind::Busy,
            IntakeError::Late(_) | IntakeError::Idle(_) | IntakeError::Unreadable(_) => ErrorKind::Invalid,
        };
        ErrorBody::new(kind, error)
    }
}

fn size(bytes: usize) -> String {
    if bytes < 1 << 20 { format!("{} KiB", bytes >> 10) } else { format!("{} MiB", bytes >> 20) }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use axum::extract::Request;
    use futures::{StreamExt, stream};

    use super::*;

    const MOMENT: Duration = Duration::from_millis(10);
    const AGES: Duration = Duration::from_secs(600);
    const TIGHT: Limits = Limits { body_bytes: 8 << 20, room_bytes: 4000, patience: AGES, idle: AGES };

    fn large() -> Bytes {
        vec![b' '; FREE_BYTES + 1000].into()
    }

    async fn receive(intake: &Intake, host: u8, body: impl Into<Body>) -> Result<(Vec<u8>, Share), IntakeError> {
        let (mut head, ()) = Request::new(()).into_parts();
        head.extensions.insert(Caller { address: [127, 0, 0, host].into(), certified: None });
        intake.receive(&head, body.into()).await
    }

    #[tokio::test]
    async fn large_bodies_have_a_share_for_each_address_and_leave_small_ones_alone() {
        let intake = Intake::new(TIGHT);
        let held = receive(&intake, 1, large()).await.unwrap();
        assert_eq!(receive(&intake, 1, large()).await.err(), Some(IntakeError::Busy));
        assert_eq!(receive(&intake, 1, "{}").await.unwrap().0, b"{}");
        assert!(receive(&intake, 2, large()).await.is_ok());
        drop(held);
        assert!(receive(&intake, 1, large()).await.is_ok());

        let endless = Body::from_stream(stream::repeat(Ok::<_, Infallible>(large())));
        let roomy = Intake::new(Limits { room_bytes: 1 << 30, ..TIGHT });
        assert_eq!(receive(&roomy, 1, endless).await.err(), Some(IntakeError::TooLarge(8 << 20)));
    }

    #[tokio::test]
    async fn a_body_that_stops_gives_its_room_back() {
        let late = (Limits { patience: MOMENT, ..TIGHT }, IntakeError::Late(MOMENT));
        for (limits, refusal) in [late, (Limits { idle: MOMENT, ..TIGHT }, IntakeError::Idle(MOMENT))] {
            let intake = Intake::new(limits);
            let stalled = Body::from_stream(stream::iter([Ok::<_, Infallible>(large())]).chain(stream::pending()));
            assert_eq!(receive(&intake, 1, stalled).await.err(), Some(refusal));
            assert!(receive(&intake, 1, large()).await.is_ok());
        }
    }
}
