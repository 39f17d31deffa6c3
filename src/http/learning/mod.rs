//! The routes of the learning loop.

pub mod adapters;
pub mod export;
mod feedback;
mod replay;
pub mod tuning;
mod versions;

use axum::Router;

use crate::learning::Learning;

pub fn routes(learning: Learning) -> Router {
    Router::new()
        .merge(replay::routes(learning.replays.clone()))
        .merge(tuning::routes(learning.tuning.clone()))
        .merge(feedback::routes(learning.feedback.clone()))
        .merge(export::routes(learning.feedback.clone()))
        .merge(versions::routes(learning.helm.clone()))
}
