//! The routes of replays and shadows.

use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, Query, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;

use crate::cluster::catalog::{AideError, CatalogError};
use crate::http::error::{ErrorBody, ErrorKind};
use crate::learning::replay::{Listing, ReplayError, ReplayOrder, ReplayStatus, Replays, Report};
use crate::pipeline::DeployError;

type Reply<T> = Result<Json<T>, ErrorBody>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Extent {
    last: Option<u32>,
}

pub fn routes(replays: Replays) -> Router {
    Router::new()
        .route("/api/pipelines/{name}/replays", get(list).post(begin))
        .route("/api/pipelines/{name}/replays/{id}", get(status))
        .route("/api/pipelines/{name}/replays/{id}/cancel", post(cancel))
        .route("/api/pipelines/{name}/replays/{id}/report", get(report))
        .route("/api/pipelines/{name}/shadows/{model}/report", get(shadow_report))
        .with_state(replays)
}

async fn list(State(replays): State<Replays>, Path(name): Path<String>) -> Reply<Listing> {
    Ok(Json(replays.list(&name).await?))
}

async fn begin(
    State(replays): State<Replays>,
    Path(name): Path<String>,
    order: Result<Json<ReplayOrder>, JsonRejection>,
) -> Reply<ReplayStatus> {
    let Json(order) = order.map_err(|rejection| ErrorBody::new(ErrorKind::Invalid, rejection.body_text()))?;
    Ok(Json(replays.begin(&name, order).await?))
}

async fn status(State(replays): State<Replays>, Path((name, id)): Path<(String, u32)>) -> Reply<ReplayStatus> {
    Ok(Json(replays.status(&name, id).await?))
}

async fn cancel(State(replays): State<Replays>, Path((name, id)): Path<(String, u32)>) -> Reply<ReplayStatus> {
    Ok(Json(replays.cancel(&name, id).await?))
}

async fn report(
    State(replays): State<Replays>,
    Path((name, id)): Path<(String, u32)>,
    Query(Extent { last }): Query<Extent>,
) -> Reply<Report> {
    Ok(Json(replays.report(&name, id, last).await?))
}

async fn shadow_report(
    State(replays): State<Replays>,
    Path((name, model)): Path<(String, String)>,
    Query(Extent { last }): Query<Extent>,
) -> Reply<Report> {
    Ok(Json(replays.shadow_report(&name, &model, last).await?))
}

impl From<ReplayError> for ErrorBody {
    fn from(error: ReplayError) -> ErrorBody {
        match error {
            ReplayError::Deploy(DeployError::Refused(CatalogError::Aide(AideError::UnknownReplay { .. })))
            | ReplayError::NoShadow { .. }
            | ReplayError::Deleted(_) => ErrorBody::new(ErrorKind::NotFound, error),
            ReplayError::Deploy(error) => error.into(),
            ReplayError::Unled { .. } | ReplayError::Untried(_) => ErrorBody::new(ErrorKind::Unavailable, error),
        }
    }
}
