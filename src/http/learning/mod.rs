//! The routes of the learning loop.

use axum::Router;

use crate::learning::Learning;

pub fn routes(_learning: Learning) -> Router {
    Router::new()
}
