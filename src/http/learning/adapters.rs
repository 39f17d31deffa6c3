//! `GET /api/models/NAME/adapter`, and each of its files.

use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use futures::stream;
use serde::{Deserialize, Serialize};
use tokio::fs::File;
use tokio::io::AsyncReadExt;

use crate::cluster::catalog::{Kind, Model};
use crate::http::Observer;
use crate::http::error::{ErrorBody, ErrorKind};
use crate::manifest::Name;
use crate::models::{AdapterFiles, Item, ModelError};

const PIECE_BYTES: usize = 256 << 10;

/// The names are the JSON's.
#[derive(Serialize, Deserialize)]
pub struct AdapterListing {
    pub model: Name,
    pub base: BaseListing,
    pub files: Vec<Item>,
}

/// The weights that an adapter runs on. The name may have gone to others since it was tuned.
#[derive(Serialize, Deserialize)]
pub struct BaseListing {
    pub name: Name,
    pub source: String,
    pub revision: String,
}

pub fn routes(observer: Arc<Observer>) -> Router {
    let listing = Router::new().route("/api/models/{name}/adapter", get(list));
    listing.route("/api/models/{name}/adapter/{file}", get(download)).with_state(observer)
}

async fn list(
    State(observer): State<Arc<Observer>>,
    Path(name): Path<String>,
) -> Result<Json<AdapterListing>, ErrorBody> {
    let (model, adapter) = find(&observer, &name).await?;
    let Model { name, spec, revision, .. } = model.weights();
    let base = BaseListing { name: name.clone(), source: spec.source.to_string(), revision: revision.clone() };
    Ok(Json(AdapterListing { model: model.name, base, files: adapter.inventory().await.map_err(failure)?.files }))
}

async fn download(
    State(observer): State<Arc<Observer>>,
    Path((name, file)): Path<(String, String)>,
) -> Result<impl IntoResponse, ErrorBody> {
    let (_, adapter) = find(&observer, &name).await?;
    let Some(item) = adapter.inventory().await.map_err(failure)?.files.into_iter().find(|item| item.name == file)
    else {
        return Err(ErrorBody::new(ErrorKind::NotFound, format!("the adapter of {name:?} has no file {file:?}")));
    };
    let opened = File::open(adapter.folder.join(&item.name)).await;
    let opened = opened.map_err(|error| ErrorBody::new(ErrorKind::Internal, error))?;
    let pieces = stream::try_unfold(opened, |mut opened| async move {
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        io::Result::Ok((opened.read_buf(&mut piece).await? > 0).then_some((piece, opened)))
    });
    let headers = [(CONTENT_TYPE, "application/octet-stream".to_owned()), (CONTENT_LENGTH, item.bytes.to_string())];
    Ok((headers, Body::from_stream(pieces)))
}

async fn find(observer: &Observer, name: &str) -> Result<(Model, AdapterFiles), ErrorBody> {
    observer.metadata.catch_up().await;
    let catalog = observer.metadata.catalog();
    let model = catalog.models[catalog.find(Kind::Model, name)?].clone();
    match observer.roster.library().adapter_files(&model).await.map_err(failure)? {
        Some(adapter) => Ok((model, adapter)),
        None => Err(ErrorBody::new(ErrorKind::Conflict, format!("model {name:?} is not an adapter"))),
    }
}

fn failure(error: ModelError) -> ErrorBody {
    ErrorBody::new(ErrorKind::Model, error)
}
