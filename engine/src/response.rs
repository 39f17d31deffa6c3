//! What a model answers, and why it may fail once it runs.

use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::types::TokenId;

/// Hears an answer's text as it is generated, in pieces that are never empty and join to exactly the final text. It is
/// called on the model's thread, and must not wait.
pub type Listener = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone, Debug)]
pub struct Response {
    pub output: Output,
    pub prompt_tokens: usize,
    /// When the request was first part of a step.
    pub started: Instant,
    /// When its first token was sampled, or its scores or embedding were ready.
    pub first_token: Instant,
    /// The mean of its tokens' log-probabilities under the raw logits, or that of a classifier's likeliest label.
    pub log_probability: Option<f32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    Text {
        text: String,
        /// Every sampled token, including the end token or those of the stop string.
        tokens: Vec<TokenId>,
        finish_reason: FinishReason,
    },
    /// Each label with its probability, in the model's order.
    Scores(Vec<(String, f32)>),
    Embedding(Vec<f32>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FinishReason {
    /// An end token, a stop string, or the end of the JSON that a response format asks for.
    Stop,
    /// `max_tokens` was reached.
    Length,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ModelError {
    #[error("the prompt and its answer outgrew the KV cache of {cache_tokens} tokens; lower max_tokens or enlarge it")]
    OutgrewCache { cache_tokens: usize },

    #[error("the model's output is not a finite number; its weights may be damaged")]
    NotFinite,

    #[error("the model crashed on this request: {0}")]
    Panicked(String),

    #[error("the model's tokens cannot be turned into text: {0}")]
    Detokenize(String),

    #[error("the answer could not be kept to its schema: {0}")]
    Constraint(String),

    #[error("the request was prepared by another model")]
    WrongModel,

    /// The request is not to blame. Another replica can answer it, or the model once it is loaded again.
    #[error("the model stopped before it had answered")]
    Stopped,
}
