//! Reads a request's body, within limits on its size and its time, and on the memory of all bodies together.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRef, FromRequest, Request};
use axum::http::header::CONTENT_TYPE;
use futures::TryStreamExt;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::manners::MEDIA_TYPES;
use super::refusal::{Code, Refusal};
use crate::record::schemas::TEXT_BYTES_MAX;

/// Room for the largest schema, written as a JSON string.
const BODY_BYTES_MAX: usize = 3 * TEXT_BYTES_MAX;
/// A body up to this size takes no room, so that large ones cannot keep the usual ones out.
const FREE_BYTES: usize = 64 << 10;
const ROOM_BYTES: usize = 64 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Room {
    bytes: Arc<Semaphore>,
    patience: Duration,
}

/// A body that is yet to be read, so that rights can be checked first. It holds its room until it is dropped.
pub struct Upload {
    body: Body,
    room: Room,
    taken: Option<OwnedSemaphorePermit>,
}

impl Default for Room {
    fn default() -> Room {
        Room { bytes: Arc::new(Semaphore::new(ROOM_BYTES)), patience: PATIENCE }
    }
}

impl<S: Sync> FromRequest<S> for Upload
where
    Room: FromRef<S>,
{
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Upload, Refusal> {
        if let Some(header) = request.headers().get(CONTENT_TYPE) {
            let given = header.to_str().unwrap_or_default().split(';').next().unwrap_or_default().trim();
            if !MEDIA_TYPES.iter().chain(&["application/octet-stream"]).any(|known| known.eq_ignore_ascii_case(given)) {
                let advice = format!("the Content-Type is {} or application/json, not {given:?}", MEDIA_TYPES[0]);
                return Err(Refusal::new(Code::MEDIA_TYPE, advice));
            }
        }
        Ok(Upload { body: request.into_body(), room: Room::from_ref(state), taken: None })
    }
}

impl Upload {
    /// `invalid` is the code for JSON that is no `T`.
    pub async fn read<T: DeserializeOwned>(&mut self, invalid: Code) -> Result<T, Refusal> {
        let patience = self.room.patience;
        let late = |_| Refusal::new(Code::SLOW_BODY, format!("the body did not arrive within {patience:?}"));
        let bytes = timeout(patience, self.receive()).await.map_err(late)??;
        serde_json::from_slice(&bytes).map_err(|error| match error.is_data() {
            true => Refusal::new(invalid, error),
            false => Refusal::new(Code::BAD_REQUEST, format!("the body is not JSON: {error}")),
        })
    }

    async fn receive(&mut self) -> Result<Vec<u8>, Refusal> {
        let (mut pieces, mut bytes) = (std::mem::take(&mut self.body).into_data_stream(), Vec::new());
        while let Some(piece) = pieces.try_next().await.map_err(|error| Refusal::new(Code::BAD_REQUEST, error))? {
            if bytes.len() + piece.len() > BODY_BYTES_MAX {
                let limits = format!("a body has at most {BODY_BYTES_MAX} bytes, and a schema {TEXT_BYTES_MAX}");
                return Err(Refusal::new(Code::LARGE_BODY, limits));
            }
            if bytes.len() + piece.len() > FREE_BYTES {
                self.take_room(piece.len())?;
            }
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    }

    fn take_room(&mut self, bytes: usize) -> Result<(), Refusal> {
        let Ok(more) = self.room.bytes.clone().try_acquire_many_owned(bytes as u32) else {
            return Err(Refusal::new(Code::BUSY, "the node has too many large schemas under way; try again"));
        };
        match &mut self.taken {
            Some(taken) => taken.merge(more),
            None => self.taken = Some(more),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::stream;

    use super::*;

    async fn read(upload: &mut Upload) -> Result<usize, String> {
        let read = upload.read::<String>(Code::INVALID_SCHEMA).await;
        read.map(|text| text.len()).map_err(|refusal| serde_json::to_value(refusal).unwrap()["error_code"].to_string())
    }

    #[tokio::test]
    async fn large_bodies_share_the_room_and_neither_they_nor_a_stalled_one_keep_a_small_one_out() {
        let room = Room { bytes: Arc::new(Semaphore::new(3 * FREE_BYTES)), patience: Duration::from_millis(10) };
        let upload = |body: Body| Upload { body, room: room.clone(), taken: None };
        let text = |bytes: usize| upload(format!("{:?}", "x".repeat(bytes)).into());

        let mut first = text(2 * FREE_BYTES);
        assert_eq!(read(&mut first).await, Ok(2 * FREE_BYTES));
        assert_eq!(read(&mut text(2 * FREE_BYTES)).await, Err("42901".into()));
        assert_eq!(read(&mut text(FREE_BYTES - 2)).await, Ok(FREE_BYTES - 2));
        drop(first);
        assert_eq!(read(&mut text(2 * FREE_BYTES)).await, Ok(2 * FREE_BYTES));

        assert_eq!(read(&mut text(BODY_BYTES_MAX)).await, Err("413".into()));
        let stalled = Body::from_stream(stream::pending::<std::io::Result<Vec<u8>>>());
        assert_eq!(read(&mut upload(stalled)).await, Err("408".into()));
        assert_eq!(room.bytes.available_permits(), 3 * FREE_BYTES);
    }
}
