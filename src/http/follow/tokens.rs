//! `POST /api/topics/NAME/tokens`, and the requests that sign in with what it gives.

use std::net::IpAddr;

use axum::extract::{Path, Query, Request, State};
use axum::http::HeaderValue;
use axum::{Extension, Json};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{invalid, key_of};
use crate::auth::{Auth, Grant, Operation, Pass, TOKEN_PREFIX, TokenError};
use crate::browse::{Browser, Draft};
use crate::cluster::{now_ms, time_at};
use crate::http::error::{ErrorBody, ErrorKind};
use crate::http::intake::Intake;
use crate::http::manners::Turns;
use crate::http::rights::{discreetly, require};

const LIFE_SECONDS_DEFAULT: u32 = 60 * 60;
/// One token cannot be revoked alone, so none lasts long.
const LIFE_SECONDS_MAX: u32 = 24 * 60 * 60;
/// Of the headers that pipelines act on, such as the priority.
const OWN_HEADER_PREFIX: &str = "fatwood.";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenOrder {
    #[serde(default)]
    operation: Purpose,
    key: Option<String>,
    key_base64: Option<String>,
    life_seconds: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Purpose {
    #[default]
    Read,
    Write,
}

#[derive(Serialize)]
pub struct IssuedToken {
    token: String,
    /// In RFC 3339.
    expires: String,
}

#[derive(Deserialize)]
struct InQuery {
    token: Option<String>,
}

pub async fn issue(
    State((auth, browser, intake, turns)): State<(Auth, Browser, Intake, Turns)>,
    pass: Extension<Pass>,
    Path(topic): Path<String>,
    request: Request,
) -> Result<Json<IssuedToken>, ErrorBody> {
    let (head, body) = request.into_parts();
    let (body, _room) = intake.receive(&head, body).await?;
    let order = if body.is_empty() { TokenOrder::default() } else { serde_json::from_slice(&body).map_err(invalid)? };
    let operation = match order.operation {
        Purpose::Read => Operation::Read,
        Purpose::Write => Operation::Write,
    };
    require(&pass, operation, &topic)?;
    let life_seconds = order.life_seconds.unwrap_or(LIFE_SECONDS_DEFAULT);
    if !(1..=LIFE_SECONDS_MAX).contains(&life_seconds) {
        return Err(invalid(format!("life_seconds is 1 to {LIFE_SECONDS_MAX}, not {life_seconds}")));
    }
    let key = key_of(order.key, order.key_base64)?;
    turns.run(async { browser.topic(&topic).await.map_err(discreetly(&pass)) }).await?;
    let expires_ms = now_ms() + i64::from(life_seconds) * 1000;
    let token = auth.lend(&pass, &Grant { operation, topic, key, expires_ms });
    Ok(Json(IssuedToken { token, expires: humantime::format_rfc3339_seconds(time_at(expires_ms)).to_string() }))
}

/// One in the URL beats the header, in which a browser may have put a password by itself.
pub fn presented(request: &Request, authorization: Option<&HeaderValue>) -> Option<String> {
    let in_query = || Query::<InQuery>::try_from_uri(request.uri()).ok()?.0.token.filter(|_| asked(request).is_some());
    let in_header = || {
        let (scheme, token) = authorization?.to_str().ok()?.split_once(' ')?;
        (scheme.eq_ignore_ascii_case("bearer") && token.starts_with(TOKEN_PREFIX)).then(|| token.to_owned())
    };
    request.uri().query().and_then(|_| in_query()).or_else(in_header)
}

/// Leaves the [`Grant`] in the request, for its route to [`confine`] keys by.
pub async fn admit(auth: &Auth, token: &str, client: IpAddr, request: &mut Request) -> Result<Pass, ErrorBody> {
    let (pass, grant) = auth.redeem(token, client).await.map_err(|error| match error {
        TokenError::Undecided(error) => error.into(),
        error => ErrorBody::new(ErrorKind::Unauthenticated, error),
    })?;
    if asked(request) != Some((grant.operation, grant.topic.as_str())) {
        let route = if grant.operation == Operation::Read { "to follow" } else { "to send records to" };
        return Err(ErrorBody::new(ErrorKind::Denied, format!("this token is only {route} topic {:?}", grant.topic)));
    }
    request.extensions_mut().insert(grant);
    Ok(pass)
}

/// Under a token for one key, that is the key, whether or not the request gives it.
pub fn confine(grant: Option<&Grant>, key: &mut Option<Bytes>) -> Result<(), ErrorBody> {
    match grant.and_then(|grant| grant.key.as_ref()) {
        Some(own) if *key.get_or_insert_with(|| own.clone()) != *own => {
            Err(ErrorBody::new(ErrorKind::Denied, "this token is for another key"))
        }
        _ => Ok(()),
    }
}

/// A token's bearer is a stranger, who must not steer a pipeline or pass for one.
pub fn confine_draft(grant: Option<&Grant>, draft: &mut Draft) -> Result<(), ErrorBody> {
    if grant.is_some() && draft.headers().iter().any(|header| header.key.starts_with(OWN_HEADER_PREFIX.as_bytes())) {
        let refusal = format!("a token cannot set a header whose name starts with {OWN_HEADER_PREFIX:?}");
        return Err(ErrorBody::new(ErrorKind::Denied, refusal));
    }
    confine(grant, &mut draft.key)
}

/// What a token must grant for this request, if one can.
fn asked(request: &Request) -> Option<(Operation, &str)> {
    match (request.method().as_str(), request.uri().path().strip_prefix("/api/topics/")?.split_once('/')?) {
        ("GET", (topic, "follow")) => Some((Operation::Read, topic)),
        ("POST", (topic, "records")) => Some((Operation::Write, topic)),
        _ => None,
    }
}
