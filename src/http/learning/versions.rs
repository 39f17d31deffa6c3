//! `GET /api/pipelines/NAME/versions` and `/experiment`, and `POST /api/pipelines/NAME/promote` and `/rollback`

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;

use crate::cluster::catalog::VariantId;
use crate::http::error::{ErrorBody, ErrorKind};
use crate::learning::rollout::{Experiment, Helm, HelmError, Steered, Versions};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    variant: Option<u32>,
}

pub fn routes(helm: Helm) -> Router {
    Router::new()
        .route("/api/pipelines/{name}/versions", get(versions))
        .route("/api/pipelines/{name}/experiment", get(experiment))
        .route("/api/pipelines/{name}/promote", post(promote))
        .route("/api/pipelines/{name}/rollback", post(roll_back))
        .with_state(helm)
}

async fn versions(State(helm): State<Helm>, Path(name): Path<String>) -> Result<Json<Versions>, ErrorBody> {
    Ok(Json(helm.versions(&name).await?))
}

async fn experiment(State(helm): State<Helm>, Path(name): Path<String>) -> Result<Json<Experiment>, ErrorBody> {
    Ok(Json(helm.experiment(&name).await?))
}

async fn promote(
    State(helm): State<Helm>,
    Path(name): Path<String>,
    wanted: Result<Query<Wanted>, QueryRejection>,
) -> Result<Json<Steered>, ErrorBody> {
    let Query(wanted) = wanted.map_err(|rejection| ErrorBody::new(ErrorKind::Invalid, rejection.body_text()))?;
    Ok(Json(helm.promote(&name, wanted.variant.map(VariantId)).await?))
}

async fn roll_back(State(helm): State<Helm>, Path(name): Path<String>) -> Result<Json<Steered>, ErrorBody> {
    Ok(Json(helm.roll_back(&name).await?))
}

impl From<HelmError> for ErrorBody {
    fn from(error: HelmError) -> ErrorBody {
        match error {
            HelmError::Unknown(error) => error.into(),
            HelmError::Metadata(error) => error.into(),
            HelmError::NotInForce(error) => error.into(),
            HelmError::Refused(..) => ErrorBody::new(ErrorKind::Conflict, error),
            HelmError::Unfit(..) => ErrorBody::new(ErrorKind::Model, error),
            HelmError::Unread(_) => ErrorBody::new(ErrorKind::Unavailable, error),
        }
    }
}
