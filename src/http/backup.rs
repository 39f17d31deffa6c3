//! `POST /api/backups`, and `POST /api/backups/ID/stored`

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::post;
use futures::StreamExt;

use super::error::{ErrorBody, ErrorKind};
use crate::backup::{BackupError, Backups};

pub fn routes(backups: Backups) -> Router {
    Router::new().route("/api/backups", post(take)).route("/api/backups/{id}/stored", post(stored)).with_state(backups)
}

async fn take(State(backups): State<Backups>) -> Result<impl IntoResponse, ErrorBody> {
    let chunks = backups.take().await.map_err(|error| match error {
        BackupError::Metadata(error) => error.into(),
        BackupError::Unled { .. } | BackupError::Unpaused(_) => ErrorBody::new(ErrorKind::NoMajority, error),
        _ => ErrorBody::new(ErrorKind::Conflict, error),
    })?;
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(chunks.map(Ok::<_, Infallible>))))
}

async fn stored(State(backups): State<Backups>, Path(id): Path<String>) -> Result<StatusCode, ErrorBody> {
    if id.parse().is_ok_and(|id| backups.note_stored(id)) {
        return Ok(StatusCode::NO_CONTENT);
    }
    Err(ErrorBody::new(ErrorKind::NotFound, "this node has not just sent a backup with that id"))
}
