//! The routes of the learning loop.

pub mod adapters;

use axum::Router;

use crate::learning::Learning;

pub fn routes(_learning: Learning) -> Router {
    Router::new()
}
