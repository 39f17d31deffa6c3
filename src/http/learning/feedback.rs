//! `POST /v1/feedback`, and `GET /api/pipelines/NAME/feedback`

use axum::extract::{Path, Request, State};
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Serialize;

use crate::auth::{Operation, Pass, Resource};
use crate::cluster::catalog::{Catalog, Kind, Pipeline};
use crate::cluster::{MetadataError, unblock};
use crate::http::error::{ErrorBody, ErrorKind};
use crate::http::intake::Intake;
use crate::http::manners::{self, Turns};
use crate::http::rights;
use crate::learning::feedback::{Bundle, Counts, Desk, PostError};
use crate::manifest::Name;
use crate::partition::OrderError;
use crate::record::FeedbackError;

const RIGHT_TO_POST: &str = "the right write on the feedback topic of the result's pipeline";

#[derive(Serialize)]
struct Accepted {
    accepted: usize,
}

pub fn routes(desk: Desk, intake: Intake) -> Router {
    let turns = Turns::default();
    Router::new()
        .route("/api/pipelines/{name}/feedback", get(count))
        .route_layer(from_fn_with_state(turns.clone(), manners::ration))
        .route("/v1/feedback", post(accept).with_state((desk.clone(), intake, turns)))
        .with_state(desk)
}

/// The rights are checked before the body, so that a user without any takes no room, and after, since it may be late.
async fn accept(
    State((desk, intake, turns)): State<(Desk, Intake, Turns)>,
    pass: Extension<Pass>,
    request: Request,
) -> Result<Json<Accepted>, ErrorBody> {
    let is_current = desk.metadata.catch_up().await;
    let writes = |topic: &Name| pass.allows(Operation::Write, Resource::Topic(topic.as_str()));
    if !pass.is_admin() && !desk.metadata.catalog().pipelines.values().flat_map(|it| &it.spec.feedback).any(writes) {
        return Err(rights::denial(RIGHT_TO_POST));
    }
    let (head, body) = request.into_parts();
    let (body, _room) = intake.receive(&head, body).await?;
    let work = async {
        let catalog = desk.metadata.catalog();
        let bundle =
            unblock(move || Bundle::of(&catalog, &body.into())).await.map_err(|error| match kind_of(&error) {
                ErrorKind::NotFound | ErrorKind::Conflict if !is_current => MetadataError::NoMajority.into(),
                // Only an admin learns which pipelines there are.
                ErrorKind::NotFound | ErrorKind::Conflict if !pass.is_admin() => rights::denial(RIGHT_TO_POST),
                kind => ErrorBody::new(kind, error),
            })?;
        if !bundle.topics().all(writes) {
            return Err(rights::denial(RIGHT_TO_POST));
        }
        let in_doubt = |error| format!("the feedback may not be stored, and it does no harm to send it again: {error}");
        let accepted =
            desk.post(bundle).await.map_err(|error| ErrorBody::new(ErrorKind::Unavailable, in_doubt(error)))?;
        Ok(Json(Accepted { accepted }))
    };
    turns.run(work).await
}

async fn count(
    State(desk): State<Desk>,
    pass: Extension<Pass>,
    Path(name): Path<String>,
) -> Result<Json<Counts>, ErrorBody> {
    desk.metadata.catch_up().await;
    let catalog = desk.metadata.catalog();
    let sees = |it: &Pipeline| {
        catalog.joiner_of(&it.name).is_some_and(|joiner| rights::sees_pipeline(&pass, rights::topics_of(joiner)))
    };
    rights::pipeline(&pass, &catalog, &name, "describe on the topics for the feedback", sees)?;
    let joiner = joiner_of(&catalog, catalog.find(Kind::Pipeline, &name)?)?;
    Ok(Json(desk.counts(&catalog, joiner).await.map_err(unread)?))
}

pub(super) fn joiner_of<'a>(catalog: &'a Catalog, pipeline: &'a Name) -> Result<&'a Pipeline, ErrorBody> {
    catalog
        .joiner_of(pipeline)
        .ok_or_else(|| ErrorBody::new(ErrorKind::Conflict, PostError::NotTaken(pipeline.clone())))
}

pub(super) fn unread(error: OrderError) -> ErrorBody {
    let kind = if matches!(error, OrderError::Unknown(_)) { ErrorKind::Unavailable } else { ErrorKind::Internal };
    ErrorBody::new(kind, format!("cannot read a partition: {error}"))
}

fn kind_of(error: &PostError) -> ErrorKind {
    match error {
        PostError::Entry(_, error) => kind_of(error),
        PostError::TooMany(_) | PostError::TooLarge(_) | PostError::Malformed(FeedbackError::TooLarge(_)) => {
            ErrorKind::TooLarge
        }
        PostError::Json(_) | PostError::Malformed(_) => ErrorKind::Invalid,
        PostError::NoPipeline => ErrorKind::NotFound,
        PostError::NotTaken(_) => ErrorKind::Conflict,
    }
}
