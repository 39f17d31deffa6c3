//! The routes of the learning loop.

pub mod adapters;
pub mod export;
mod feedback;
mod replay;
pub mod tuning;
mod versions;

use axum::Router;

use super::intake::Intake;
use crate::learning::Learning;

pub fn routes(learning: Learning, intake: Intake) -> Router {
    Router::new()
        .merge(replay::routes(learning.replays.clone()))
        .merge(tuning::routes(learning.tuning.clone()))
        .merge(feedback::routes(learning.feedback.clone(), intake))
        .merge(export::routes(learning.feedback.clone()))
        .merge(versions::routes(learning.helm.clone()))
}
