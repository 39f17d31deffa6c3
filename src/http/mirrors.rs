//! `GET /api/mirrors`.

use axum::Json;
use axum::extract::State;
use serde::Serialize;

use crate::mirror::{MirrorStatus, Mirrors};

#[derive(Serialize)]
pub struct Listing {
    mirrors: Vec<MirrorStatus>,
}

pub async fn list(State(mirrors): State<Mirrors>) -> Json<Listing> {
    Json(Listing { mirrors: mirrors.status().await })
}
