//! Scores a query's passages with a cross-encoder, which reads each together with the query.

use std::panic::resume_unwind;

use fatwood_engine::{Output, RequestError};
use futures::future::try_join_all;

use crate::manifest::Name;
use crate::models::{AskError, Prepared, Served};

#[derive(Clone, Debug, thiserror::Error)]
pub enum RerankError {
    #[error(
        "the model {0:?} is not a cross-encoder, so it cannot rerank; that takes a classifier with one label, such as \
         cross-encoder/ms-marco-MiniLM-L6-v2"
    )]
    NoCrossEncoder(Name),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    Ask(#[from] AskError),
}

/// How well each passage answers the query, from 0 to 1. They are asked together, so they share the model's steps.
pub async fn scores(
    name: &Name,
    model: &Served,
    query: &str,
    passages: &[&str],
    priority: i32,
) -> Result<Vec<f32>, RerankError> {
    if !model.is_cross_encoder() {
        return Err(RerankError::NoCrossEncoder(name.clone()));
    }
    let (own_model, query) = (model.clone(), query.to_owned());
    let passages = Vec::from_iter(passages.iter().copied().map(str::to_owned));
    let prepare = move || Result::<Vec<_>, _>::from_iter(passages.iter().map(|it| own_model.prepare_pair(&query, it)));
    let pairs = match tokio::task::spawn_blocking(prepare).await.map_err(|error| error.try_into_panic()) {
        Ok(pairs) => pairs?,
        Err(Ok(panic)) => resume_unwind(panic),
        Err(Err(_shutdown)) => return Err(AskError::Stopped.into()),
    };
    try_join_all(pairs.iter().map(|pair| score(name, model, pair, priority))).await
}

async fn score(name: &Name, model: &Served, pair: &Prepared, priority: i32) -> Result<f32, RerankError> {
    loop {
        match model.ask(pair, priority, None).await.map(|answer| answer.response.output) {
            Ok(Output::Scores(scores)) if scores.len() == 1 => return Ok(scores[0].1),
            Ok(_) => return Err(RerankError::NoCrossEncoder(name.clone())),
            // The next attempt waits for the breaker.
            Err(AskError::Interrupted) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
