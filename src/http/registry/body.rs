//! Reads a request's body as JSON.

use std::time::Duration;

use axum::extract::{FromRef, FromRequest, Request};
use axum::http::header::CONTENT_TYPE;
use serde::de::DeserializeOwned;

use super::manners::MEDIA_TYPES;
use super::refusal::{Code, Refusal};
use crate::http::intake::{Intake, IntakeError, Limits};
use crate::port::Share;
use crate::record::schemas::TEXT_BYTES_MAX;

/// A body has room for the largest schema, written as a JSON string.
pub const LIMITS: Limits =
    Limits { body_bytes: 3 * TEXT_BYTES_MAX, room_bytes: 64 << 20, patience: Duration::from_secs(30), ..Limits::USUAL };

/// A body that is yet to be read, so that rights can be checked first. It holds its room until it is dropped.
pub struct Upload {
    request: Request,
    intake: Intake,
    _room: Option<Share>,
}

impl<S: Sync> FromRequest<S> for Upload
where
    Intake: FromRef<S>,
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
        Ok(Upload { request, intake: Intake::from_ref(state), _room: None })
    }
}

impl Upload {
    /// `invalid` is the code for JSON that is no `T`.
    pub async fn read<T: DeserializeOwned>(&mut self, invalid: Code) -> Result<T, Refusal> {
        let (head, body) = std::mem::take(&mut self.request).into_parts();
        let (bytes, room) = self.intake.receive(&head, body).await?;
        self._room = Some(room);
        serde_json::from_slice(&bytes).map_err(|error| match error.is_data() {
            true => Refusal::new(invalid, error),
            false => Refusal::new(Code::BAD_REQUEST, format!("the body is not JSON: {error}")),
        })
    }
}

impl From<IntakeError> for Refusal {
    fn from(error: IntakeError) -> Refusal {
        match error {
            IntakeError::TooLarge(bytes) => Refusal::new(
                Code::LARGE_BODY,
                format!("a body has at most {bytes} bytes, and a schema {TEXT_BYTES_MAX}"),
            ),
            IntakeError::Busy => Refusal::new(Code::BUSY, error),
            IntakeError::Late(_) | IntakeError::Idle(_) => Refusal::new(Code::SLOW_BODY, error),
            IntakeError::Unreadable(_) => Refusal::new(Code::BAD_REQUEST, error),
        }
    }
}
