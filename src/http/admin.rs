//! The routes that change what a node runs.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};

use super::error::{ErrorBody, ErrorKind};
use super::observer::Observer;
use crate::cluster::catalog::{Kind, Summary};
use crate::manifest::Manifest;
use crate::pipeline::redrive::RedriveError;
use crate::pipeline::{DeployError, Deployer};

#[derive(Serialize, Deserialize)]
pub struct Changes {
    pub changes: Vec<Summary>,
}

#[derive(Serialize, Deserialize)]
pub struct Redriven {
    /// Those of the dead letters' topic that no redrive had before. Any that is not the pipeline's is passed over.
    pub records: i64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApplyOptions {
    #[serde(default)]
    dry_run: bool,
}

pub async fn apply(
    State(deployer): State<Arc<Deployer>>,
    Query(ApplyOptions { dry_run }): Query<ApplyOptions>,
    manifest: Result<Json<Manifest>, JsonRejection>,
) -> Result<Json<Changes>, ErrorBody> {
    let Json(manifest) = manifest.map_err(|rejection| ErrorBody::new(ErrorKind::Invalid, rejection.body_text()))?;
    finish(async move { if dry_run { deployer.dry_run(&manifest).await } else { deployer.apply(&manifest).await } })
        .await
}

pub async fn delete(
    State(deployer): State<Arc<Deployer>>,
    Path((kind, name)): Path<(Kind, String)>,
) -> Result<Json<Changes>, ErrorBody> {
    finish(async move { deployer.delete(kind, &name).await }).await
}

/// Any two words match the path of [`delete`], so it is only the method that is wrong if the first is a kind.
pub async fn misdirected(path: Result<Path<(Kind, String)>, PathRejection>) -> StatusCode {
    if path.is_ok() { StatusCode::METHOD_NOT_ALLOWED } else { StatusCode::NOT_FOUND }
}

pub async fn pause(
    State(deployer): State<Arc<Deployer>>,
    Path(name): Path<String>,
) -> Result<Json<Changes>, ErrorBody> {
    finish(async move { deployer.set_paused(&name, true).await }).await
}

pub async fn resume(
    State(deployer): State<Arc<Deployer>>,
    Path(name): Path<String>,
) -> Result<Json<Changes>, ErrorBody> {
    finish(async move { deployer.set_paused(&name, false).await }).await
}

pub async fn redrive(
    State(observer): State<Arc<Observer>>,
    Path(name): Path<String>,
) -> Result<Json<Redriven>, ErrorBody> {
    match observer.supervisor.redrive(&name).await {
        Ok(records) => Ok(Json(Redriven { records })),
        Err(RedriveError::Metadata(error)) => Err(error.into()),
        Err(error @ RedriveError::Unled { .. }) => Err(ErrorBody::new(ErrorKind::Unavailable, error)),
    }
}

/// A change runs to its end even if the client leaves, so that none is stored without coming into force.
async fn finish(
    change: impl Future<Output = Result<Vec<Summary>, DeployError>> + Send + 'static,
) -> Result<Json<Changes>, ErrorBody> {
    let changes = tokio::spawn(change).await.map_err(|error| ErrorBody::new(ErrorKind::Internal, error))??;
    Ok(Json(Changes { changes }))
}
