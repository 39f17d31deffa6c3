//! `GET /api/topics/NAME/follow`: a topic's records as they come, over a WebSocket or as server-sent events.
//!
//! A `feed` turns what a [`Follower`](crate::browse::Follower) reads into messages, no faster than its client takes
//! them. `socket` and `events` each carry those in their own way.

mod ending;
mod events;
mod feed;
mod seats;
mod socket;
pub mod tokens;

use std::sync::Arc;

use axum::extract::ws::WebSocketUpgrade;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::http::header::UPGRADE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use fatwood_storage::Offset;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

pub use self::events::invite_back;
use self::feed::{Feed, Warrant};
pub use self::seats::FollowLimits;
use self::seats::Seats;
use super::Parts;
use super::connections::Link;
use super::error::{ErrorBody, ErrorKind};
use super::intake::{Intake, Limits};
use super::manners::Turns;
use super::rights::{discreetly_under, require};
use crate::auth::{Grant, Operation, Pass};
use crate::browse::{Browser, Cursor, Outset};
use crate::cluster::Metadata;

/// A key travels to the leaders with each look, and in a token's URL.
const KEY_BYTES_MAX: usize = 1 << 10;
/// Of a request for a token.
const ORDER_BYTES_MAX: usize = 16 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FollowOptions {
    from: Option<Side>,
    offset: Option<Offset>,
    after: Option<Cursor>,
    partition: Option<u32>,
    key: Option<String>,
    key_base64: Option<String>,
    /// The gate has read it.
    #[serde(rename = "token")]
    _token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Side {
    Earliest,
    Latest,
}

pub fn routes(parts: &mut Parts, limits: FollowLimits, stop: CancellationToken) -> Router {
    let seats = Seats::new(limits, stop, &mut parts.registry);
    let following = (parts.browser.clone(), parts.observer.metadata.clone(), seats);
    let intake = Intake::new(Limits { body_bytes: ORDER_BYTES_MAX, ..Limits::USUAL });
    let issuing = (parts.auth.clone(), parts.browser.clone(), intake, Turns::default());
    Router::new()
        .route("/api/topics/{name}/tokens", post(tokens::issue).with_state(issuing))
        .route("/api/topics/{name}/follow", get(follow).with_state(following))
}

async fn follow(
    State((browser, metadata, seats)): State<(Browser, Metadata, Arc<Seats>)>,
    (Extension(pass), grant): (Extension<Pass>, Option<Extension<Grant>>),
    Extension(link): Extension<Link>,
    Path(topic): Path<String>,
    Query(mut options): Query<FollowOptions>,
    headers: HeaderMap,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, ErrorBody> {
    require(&pass, Operation::Read, &topic)?;
    let upgrade = match upgrade {
        Err(flaw) if headers.get(UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")) => {
            return Ok(flaw.into_response());
        }
        upgrade => upgrade.ok(),
    };
    let mut key = key_of(options.key.take(), options.key_base64.take())?;
    tokens::confine(grant.as_deref(), &mut key)?;
    let (only, outset) = (options.partition, outset(options, &headers)?);

    let seat = seats.take(link)?;
    let follower = browser.follow(&topic, only, key, outset, seat.tenancy.clone()).await;
    let follower = follower.map_err(discreetly_under(&pass, grant.as_deref()))?;
    let warrant = Warrant { pass, topic, expires_ms: grant.map(|grant| grant.expires_ms), metadata };
    let feed = Feed { follower, warrant };
    Ok(match upgrade {
        Some(upgrade) => socket::respond(upgrade, feed, seat),
        None => events::respond(feed, seat),
    })
}

/// An EventSource comes back with its first URL, so the header beats that.
fn outset(options: FollowOptions, headers: &HeaderMap) -> Result<Outset, ErrorBody> {
    let outset = match (options.from, options.offset, options.after) {
        (None | Some(Side::Latest), None, None) => Outset::Latest,
        (Some(Side::Earliest), None, None) => Outset::Earliest,
        (None, Some(offset), None) if offset < Offset::ZERO => return Err(invalid("an offset is 0 or more")),
        (None, Some(offset), None) => Outset::At(offset),
        (None, None, Some(cursor)) => Outset::After(cursor),
        _ => return Err(invalid("give only one of from, offset and after")),
    };
    let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) else { return Ok(outset) };
    let cursor = id.to_str().unwrap_or_default().parse::<Cursor>();
    cursor.map(Outset::After).map_err(|error| invalid(format!("Last-Event-ID: {error}")))
}

fn key_of(text: Option<String>, base64: Option<String>) -> Result<Option<Bytes>, ErrorBody> {
    let key = match (text, base64) {
        (None, None) => return Ok(None),
        (Some(text), None) => text.into_bytes(),
        (None, Some(text)) => BASE64_STANDARD.decode(text).map_err(|error| invalid(format!("key_base64: {error}")))?,
        (Some(_), Some(_)) => return Err(invalid("give only one of key and key_base64")),
    };
    if key.len() > KEY_BYTES_MAX {
        return Err(invalid(format!("the key has {} bytes, and the limit here is {KEY_BYTES_MAX}", key.len())));
    }
    Ok(Some(key.into()))
}

fn invalid(message: impl ToString) -> ErrorBody {
    ErrorBody::new(ErrorKind::Invalid, message)
}
