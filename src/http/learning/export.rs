//! `GET /api/pipelines/NAME/export`

use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Router};
use futures::stream;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc};

use super::feedback::{joiner_of, unread};
use crate::auth::{Operation, Pass, Resource};
use crate::cluster::catalog::{Catalog, Pipeline};
use crate::http::error::{ErrorBody, ErrorKind};
use crate::http::rights;
use crate::learning::export::{Export, Format, Selection, Summary};
use crate::learning::feedback::Desk;
use crate::manifest::Name;

const EXPORTS_MAX: usize = 4;
/// For a client to take the next piece.
const CLIENT_PATIENCE: Duration = Duration::from_secs(300);

static EXPORTS: Semaphore = Semaphore::const_new(EXPORTS_MAX);

/// The last line of an export that was asked for with its summary.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExportEnding {
    Complete(Summary),
    Failed(String),
}

enum Piece {
    Lines(Vec<u8>),
    End,
}

pub fn routes(desk: Desk) -> Router {
    Router::new().route("/api/pipelines/{name}/export", get(export)).with_state(desk)
}

async fn export(
    State(desk): State<Desk>,
    Extension(pass): Extension<Pass>,
    Path(name): Path<String>,
    query: Result<Query<Selection>, QueryRejection>,
) -> Result<impl IntoResponse, ErrorBody> {
    desk.metadata.catch_up().await;
    let catalog = desk.metadata.catalog();
    let format = query.as_ref().map_or(Format::Jsonl, |selection| selection.format);
    let is_allowed = |pipeline: &Pipeline| reads_all(&pass, &topics_read(&catalog, pipeline, format));
    rights::pipeline(&pass, &catalog, &name, "read on the results and their feedback", is_allowed)?;
    let pipeline = catalog.pipeline(&name)?;
    let Query(selection) = query.map_err(|rejection| ErrorBody::new(ErrorKind::Invalid, rejection.body_text()))?;
    if let Some(fault) = selection.fault() {
        return Err(ErrorBody::new(ErrorKind::Invalid, fault));
    } else if pipeline.spec.first_model().is_none() {
        let advice = format!("pipeline {name:?} has no model, and so no results; `fatwood consume` prints its output");
        return Err(ErrorBody::new(ErrorKind::Conflict, advice));
    } else if format != Format::Jsonl {
        joiner_of(&catalog, &pipeline.name)?;
    }
    let busy = |_| ErrorBody::new(ErrorKind::Busy, format!("the node has {EXPORTS_MAX} exports under way; try again"));
    let turn = EXPORTS.try_acquire().map_err(busy)?;
    let (has_summary, topics) = (selection.summary, topics_read(&catalog, pipeline, format));
    let export = Export::begin(&desk, &catalog, pipeline, selection).await.map_err(unread)?;

    let (sender, mut pieces) = mpsc::channel(2);
    tokio::spawn(async move {
        let (_turn, may_go_on) = (turn, move || reads_all(&pass, &topics));
        send_all(export, has_summary, may_go_on, sender).await
    });
    // A body that ends in an error lacks its last chunk, so no client takes it for a whole one.
    let body = stream::poll_fn(move |context| {
        pieces.poll_recv(context).map(|piece| match piece {
            Some(Piece::Lines(lines)) => Some(Ok(lines)),
            Some(Piece::End) => None,
            None => Some(Err(io::Error::other("the export broke off"))),
        })
    });
    Ok(([(CONTENT_TYPE, "application/jsonl")], Body::from_stream(body)))
}

/// `None` if it breaks off.
async fn send_all(
    mut export: Export,
    has_summary: bool,
    may_go_on: impl Fn() -> bool,
    sender: mpsc::Sender<Piece>,
) -> Option<()> {
    let send = |piece| sender.send_timeout(piece, CLIENT_PATIENCE);
    let ending = loop {
        match export.next_lines().await {
            _ if !may_go_on() => break ExportEnding::Failed("the right to read its topics was revoked".to_owned()),
            Ok(Some(lines)) => send(Piece::Lines(lines)).await.ok()?,
            Ok(None) => break ExportEnding::Complete(export.summary()),
            Err(error) => break ExportEnding::Failed(unread(error).to_string()),
        }
    };
    if has_summary {
        let line = format!("\n{}\n", serde_json::to_string(&ending).ok()?);
        send(Piece::Lines(line.into_bytes())).await.ok()?;
    } else if matches!(ending, ExportEnding::Failed(_)) {
        return None;
    }
    send(Piece::End).await.ok()
}

fn topics_read(catalog: &Catalog, pipeline: &Pipeline, format: Format) -> Vec<Name> {
    let judged = catalog.joiner_of(&pipeline.name).map(|joiner| &joiner.spec.output);
    let outputs = catalog.result_topics(pipeline).into_iter().filter(|_| format == Format::Jsonl || judged.is_none());
    outputs.map(|topic| &topic.name).chain(judged).cloned().collect()
}

fn reads_all(pass: &Pass, topics: &[Name]) -> bool {
    topics.iter().all(|topic| pass.allows(Operation::Read, Resource::Topic(topic.as_str())))
}
