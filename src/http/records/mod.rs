//! The routes that read and write records.

mod send;

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use bytes::Bytes;
use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

pub use self::send::{Sending, send, submit};
use super::error::{ErrorBody, ErrorKind};
use super::rights::{self, discreetly, require};
use crate::auth::{Operation, Pass};
use crate::browse::{Browser, Cursor, Opening, Ticket, Verdict};
use crate::cluster::{Metadata, NodeId, unblock};
use crate::manifest::Name;

const LIMIT_DEFAULT: usize = 50;
const LIMIT_MAX: usize = 500;
const WAIT_MS_MAX: u64 = 30_000;
/// How long an uncut record waits for its turn, and then for its client to take each piece.
const WHOLE_PATIENCE: Duration = Duration::from_secs(10);
const PIECE_BYTES: usize = 64 << 10;

/// Uncut records that are in memory at once.
static WHOLES: Semaphore = Semaphore::const_new(2);

#[derive(Serialize)]
pub struct TopicDetail {
    name: Name,
    partitions: Vec<PartitionDetail>,
}

/// Only the index is known of one that is offline.
#[derive(Serialize)]
struct PartitionDetail {
    index: u32,
    start: Option<Offset>,
    /// Where readers of committed records stop.
    stable: Option<Offset>,
    end: Option<Offset>,
    leader: Option<NodeId>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PageOptions {
    limit: Option<usize>,
    before: Option<Cursor>,
    after: Option<Cursor>,
    partition: Option<u32>,
    offset: Option<Offset>,
    #[serde(default)]
    wait_ms: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutcomeOptions {
    ticket: Ticket,
    #[serde(default)]
    wait_ms: u64,
}

pub async fn topic(
    State(browser): State<Browser>,
    pass: Extension<Pass>,
    Path(name): Path<String>,
) -> Result<Json<TopicDetail>, ErrorBody> {
    require(&pass, Operation::Describe, &name)?;
    let topic = browser.topic(&name).await.map_err(discreetly(&pass))?;
    let all = browser.bounds(topic.partitions().collect()).await;
    let partitions = topic.partitions().map(|id| {
        let (leader, bounds) = all.get(&id).map(|(leader, bounds)| (*leader, bounds)).unzip();
        let (start, end) = bounds.map(|it| (it.start, it.end)).unzip();
        PartitionDetail { index: id.index, start, stable: bounds.and_then(|it| it.held_from).or(end), end, leader }
    });
    Ok(Json(TopicDetail { name: topic.name, partitions: partitions.collect() }))
}

pub async fn page(
    State(browser): State<Browser>,
    pass: Extension<Pass>,
    Path(name): Path<String>,
    Query(options): Query<PageOptions>,
) -> Result<Response, ErrorBody> {
    require(&pass, Operation::Read, &name)?;
    let invalid = |message: &str| Err(ErrorBody::new(ErrorKind::Invalid, message));
    let limit = options.limit.unwrap_or(LIMIT_DEFAULT);
    if !(1..=LIMIT_MAX).contains(&limit) {
        return invalid(&format!("limit is 1 to {LIMIT_MAX}, not {limit}"));
    }
    let opening = match (options.before, options.after, options.offset) {
        (None, None, None) => Opening::Latest,
        (Some(cursor), None, None) => Opening::Before(cursor),
        (None, Some(cursor), None) => Opening::After(cursor),
        (None, None, Some(_)) if options.partition.is_none() => return invalid("an offset needs a partition"),
        (None, None, Some(offset)) if offset < Offset::ZERO => return invalid("an offset is 0 or more"),
        (None, None, Some(offset)) => Opening::From(offset),
        _ => return invalid("give only one of before, after and offset"),
    };
    let page = browser.page(&name, options.partition, opening, limit, capped(options.wait_ms)).await;
    // The right may have been revoked during the wait.
    require(&pass, Operation::Read, &name)?;
    let page = page.map_err(discreetly(&pass))?;
    Ok(unblock(move || Json(page).into_response()).await)
}

/// JSON can be six times as long as its record, so it is sent as it is written.
pub async fn whole(
    State(browser): State<Browser>,
    pass: Extension<Pass>,
    Path((name, partition, offset)): Path<(String, u32, Offset)>,
) -> Result<Response, ErrorBody> {
    require(&pass, Operation::Read, &name)?;
    let busy = |_| ErrorBody::new(ErrorKind::Busy, "the node is sending other uncut records; try again");
    let turn = timeout(WHOLE_PATIENCE, WHOLES.acquire()).await.map_err(busy)?;
    let packed = browser.fetch(&name, partition, offset).await.map_err(discreetly(&pass))?;
    let (record, turn) = unblock(move || packed.unpack().map(|record| (record, turn))).await?;
    let (sender, mut pieces) = mpsc::channel(2);
    tokio::task::spawn_blocking(move || {
        let (_turn, mut pipe) = (turn, BufWriter::with_capacity(PIECE_BYTES, Pipe(sender)));
        // It fails only for a client that has left or stalled, and that one is left with JSON that does not end.
        let _ = serde_json::to_writer(&mut pipe, &record).map(|()| pipe.flush());
        drop(pipe.into_parts());
    });
    let body = Body::from_stream(futures::stream::poll_fn(move |context| pieces.poll_recv(context)));
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

pub async fn outcome(
    State((browser, metadata)): State<(Browser, Metadata)>,
    pass: Extension<Pass>,
    Path(name): Path<String>,
    Query(OutcomeOptions { ticket, wait_ms }): Query<OutcomeOptions>,
) -> Result<Json<Verdict>, ErrorBody> {
    rights::catch_up(&pass, &metadata).await;
    rights::require_search(&pass, &metadata.catalog(), &name, &ticket)?;
    let verdict = browser.outcome(&name, ticket, capped(wait_ms)).await.map_err(discreetly(&pass))?;
    // During the wait the rights may have changed, and so may the sinks.
    rights::require_search(&pass, &metadata.catalog(), &name, &verdict.ticket)?;
    Ok(Json(verdict))
}

fn capped(wait_ms: u64) -> Duration {
    Duration::from_millis(wait_ms.min(WAIT_MS_MAX))
}

/// Carries what a blocking thread writes to a response's body.
struct Pipe(mpsc::Sender<io::Result<Bytes>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        let sending = self.0.send_timeout(Ok(Bytes::copy_from_slice(piece)), WHOLE_PATIENCE);
        Handle::current().block_on(sending).map(|()| piece.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
