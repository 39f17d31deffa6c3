//! What a model answers, and why it may fail once it runs.

use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::tools::ToolCall;
use crate::types::TokenId;

/// Hears an answer's text as it is generated, in pieces that are never empty and join to exactly the final text. It is
/// called on the model's thread, and must not wait.
pub type Listener = Arc<dyn Fn(Piece<'_>) + Send + Sync>;

/// Calls are never in one, and neither is their markup.
#[derive(Clone, Copy, Debug)]
pub struct Piece<'a> {
    /// Which of a request's `n` answers it belongs to.
    pub choice: usize,
    pub text: &'a str,
    /// Of the tokens that begin in it, if they were asked for.
    pub logprobs: &'a [TokenLogprob],
}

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
        tool_calls: Vec<ToolCall>,
        /// If they were asked for: one for each token that begins in the text, up to the first call.
        logprobs: Option<Vec<TokenLogprob>>,
    },
    /// Each label with its probability, in the model's order.
    Scores(Vec<(String, f32)>),
    Embedding(Vec<f32>),
}

impl Output {
    /// A text and no more.
    pub fn text(text: impl Into<String>, finish_reason: FinishReason) -> Self {
        Self::Text { text: text.into(), tokens: Vec::new(), finish_reason, tool_calls: Vec::new(), logprobs: None }
    }
}

/// Under the logits as the model gave them, before any penalty, mask or temperature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenLogprob {
    /// With U+FFFD for a part of a character, which only `bytes` can tell.
    pub token: String,
    pub logprob: f32,
    pub bytes: Vec<u8>,
    /// The likeliest tokens in its place, the likeliest first.
    pub top_logprobs: Vec<Candidate>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub token: String,
    pub logprob: f32,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    /// An end token, a stop string, or the end of the JSON that a response format asks for.
    Stop,
    /// `max_tokens` was reached.
    Length,
    /// The answer ended by itself, and has calls.
    ToolCalls,
}

impl FinishReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::ToolCalls => "tool_calls",
        }
    }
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
