//! The routes that start, follow and cancel tuning runs.

use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use crate::http::error::{ErrorBody, ErrorKind};
use crate::learning::tuning::{RunStatus, Tuning, TuningError};
use crate::manifest::TuneSpec;

#[derive(Serialize, Deserialize)]
pub struct Runs {
    pub runs: Vec<RunStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct RunNumber {
    pub run: u32,
}

pub fn routes(tuning: Tuning) -> Router {
    Router::new()
        .route("/api/pipelines/{name}/runs", get(list).post(queue))
        .route("/api/pipelines/{name}/runs/cancel", post(cancel))
        .with_state(tuning)
}

async fn list(State(tuning): State<Tuning>, Path(name): Path<String>) -> Result<Json<Runs>, ErrorBody> {
    Ok(Json(Runs { runs: tuning.runs(&name).await? }))
}

async fn queue(
    State(tuning): State<Tuning>,
    Path(name): Path<String>,
    settings: Result<Json<TuneSpec>, JsonRejection>,
) -> Result<Json<RunNumber>, ErrorBody> {
    let Json(settings) = settings.map_err(|rejection| ErrorBody::new(ErrorKind::Invalid, rejection.body_text()))?;
    if settings.every_examples.is_some() {
        return Err(ErrorBody::new(ErrorKind::Invalid, "every_examples is for the tune key of a manifest"));
    }
    Ok(Json(RunNumber { run: tuning.queue(&name, settings).await? }))
}

async fn cancel(State(tuning): State<Tuning>, Path(name): Path<String>) -> Result<Json<RunNumber>, ErrorBody> {
    Ok(Json(RunNumber { run: tuning.cancel(&name).await? }))
}

impl From<TuningError> for ErrorBody {
    fn from(error: TuningError) -> ErrorBody {
        match error {
            TuningError::Metadata(error) => error.into(),
            TuningError::Open(..) | TuningError::NoneOpen(_) => ErrorBody::new(ErrorKind::Conflict, error),
        }
    }
}
