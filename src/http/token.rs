//! `POST /api/cluster/token`

use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};

use super::error::{ErrorBody, ErrorKind};
use crate::cluster::Metadata;
use crate::manifest::HostPort;

/// A token cannot be revoked, so none lasts for ever.
const LIFE_DAYS_MAX: u64 = 30;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenOptions {
    life_seconds: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct JoinToken {
    pub token: String,
    /// Where a node that joins with it will call.
    pub address: HostPort,
    /// In RFC 3339.
    pub expires: String,
}

pub async fn issue(
    State(metadata): State<Metadata>,
    options: Result<Query<TokenOptions>, QueryRejection>,
) -> Result<Json<JoinToken>, ErrorBody> {
    let options = options.map_err(|rejection| ErrorBody::new(ErrorKind::Invalid, rejection.body_text()))?;
    let life = Duration::from_secs(options.life_seconds.unwrap_or(60 * 60));
    if life.is_zero() || life > Duration::from_hours(24 * LIFE_DAYS_MAX) {
        let limits = format!("a token lasts from 1 second to {LIFE_DAYS_MAX} days");
        return Err(ErrorBody::new(ErrorKind::Invalid, limits));
    }
    let expires = humantime::format_rfc3339_seconds(SystemTime::now() + life).to_string();
    let portless = "this node has no peer port, because the default one was taken; restart it with --peer";
    let token = metadata.peers().token(life).ok_or_else(|| ErrorBody::new(ErrorKind::Conflict, portless))?;
    Ok(Json(JoinToken { token: token.to_string(), address: token.address().clone(), expires }))
}
