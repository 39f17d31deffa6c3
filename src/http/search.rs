//! `POST /api/indexes/NAME/search`

use std::time::Duration;

use axum::extract::{Path, Request, State};
use axum::routing::post;
use axum::{Extension, Json, Router};
use serde::Deserialize;
use tokio::time::timeout;

use super::error::{ErrorBody, ErrorKind};
use super::intake::{Intake, Limits};
use super::manners::Turns;
use super::rights;
use crate::auth::{Operation, Pass, Resource};
use crate::calls::may_ask;
use crate::cluster::Metadata;
use crate::cluster::catalog::{Catalog, Index, Kind};
use crate::context::index::{Filter, Found, Indexes, Search, SearchError};
use crate::manifest::{Name, RetrieveSpec};

const LIMITS: Limits = Limits { body_bytes: 256 << 10, room_bytes: 32 << 20, ..Limits::USUAL };
/// For this node's copy to catch up, and for the models.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct Desk {
    indexes: Indexes,
    metadata: Metadata,
    intake: Intake,
    turns: Turns,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object, as in {\"query\": \"text\"}")]
struct Order {
    query: Option<String>,
    vector: Option<Vec<f32>>,
    top: Option<usize>,
    tenant: Option<String>,
    filter: Option<Filter>,
    rerank: Option<String>,
    #[serde(default)]
    exact: bool,
}

pub fn routes(indexes: Indexes, metadata: Metadata) -> Router {
    let desk = Desk { indexes, metadata, intake: Intake::new(LIMITS), turns: Turns::default() };
    Router::new().route("/api/indexes/{name}/search", post(search)).with_state(desk)
}

/// The rights are checked before the body, so that a user without any takes no room, and after, since it may be late.
async fn search(
    State(desk): State<Desk>,
    pass: Extension<Pass>,
    Path(name): Path<String>,
    request: Request,
) -> Result<Json<Found>, ErrorBody> {
    desk.metadata.catch_up().await;
    readable(&pass, &desk.metadata.catalog(), &name)?;
    let (head, body) = request.into_parts();
    let (body, _room) = desk.intake.receive(&head, body).await?;
    let Order { query, vector, top, tenant, filter, rerank, exact } = parse(&body)?;
    if query.is_none() && (vector.is_none() || rerank.is_some()) {
        return Err(ErrorBody::new(ErrorKind::Invalid, "a search takes a query, or without rerank a vector"));
    }
    let catalog = desk.metadata.catalog();
    let index = readable(&pass, &catalog, &name)?;
    let search = Search {
        query: query.unwrap_or_default(),
        tenant,
        filter: filter.unwrap_or_default(),
        top: top.unwrap_or(RetrieveSpec::TOP_DEFAULT as usize),
        rerank: rerank.map(|model| reranker(&pass, &catalog, index, &model)).transpose()?,
        exact,
        priority: 0,
    };
    let late = |_| {
        let reason = format!("the search did not end within {PATIENCE:?}; the index may be catching up on this node");
        ErrorBody::new(ErrorKind::Unavailable, reason)
    };
    let found = timeout(PATIENCE, desk.indexes.search_near(&name, &search, vector.as_deref()));
    let found = desk.turns.run(async { Ok(found.await.map_err(late)??) }).await?;
    // The wait may have outlasted the right, or the index may have turned to another topic.
    readable(&pass, &desk.metadata.catalog(), &name)?;
    Ok(Json(found))
}

fn parse(body: &[u8]) -> Result<Order, ErrorBody> {
    let refuse = |error: &dyn ToString| ErrorBody::new(ErrorKind::Invalid, error.to_string());
    let mut json = serde_json::Deserializer::from_slice(body);
    let order = serde_path_to_error::deserialize(&mut json).map_err(|error| refuse(&error))?;
    json.end().map(|()| order).map_err(|error| refuse(&error))
}

/// Only an admin learns that there is no such index.
fn readable<'a>(pass: &Pass, catalog: &'a Catalog, name: &str) -> Result<&'a Index, ErrorBody> {
    let reads = |topic: &Name| pass.allows(Operation::Read, Resource::Topic(topic.as_str()));
    match catalog.indexes.get(name) {
        Some(index) if index.generations().all(|generation| reads(&generation.spec.topic)) => Ok(index),
        None if pass.is_admin() => Ok(&catalog.indexes[catalog.find(Kind::Index, name)?]),
        _ => Err(rights::denial(&format!("the right read on the topic of an index {name:?}"))),
    }
}

/// One that a pipeline uses on this index goes with the index. Any other takes the right to call it.
fn reranker(pass: &Pass, catalog: &Catalog, index: &Index, model: &str) -> Result<Name, ErrorBody> {
    let mut uses = catalog.pipelines.values().filter_map(|pipeline| pipeline.spec.retrieve.as_ref());
    let is_its_own = uses.any(|it| it.index == index.name && it.rerank.as_ref().is_some_and(|it| it.as_str() == model));
    if !is_its_own && !may_ask(pass, model) {
        return Err(rights::denial(&format!("the right to call the model {model:?}")));
    }
    let unknown = || ErrorBody::new(ErrorKind::Invalid, format!("rerank: no model {model:?}"));
    Ok(catalog.models.get(model).ok_or_else(unknown)?.name.clone())
}

impl From<SearchError> for ErrorBody {
    fn from(error: SearchError) -> ErrorBody {
        let kind = match error {
            SearchError::Unknown(_) => ErrorKind::NotFound,
            SearchError::Invalid(_) => ErrorKind::Invalid,
            SearchError::Failed(_) => ErrorKind::Model,
            SearchError::Unavailable(_) => ErrorKind::Unavailable,
        };
        ErrorBody::new(kind, error)
    }
}
