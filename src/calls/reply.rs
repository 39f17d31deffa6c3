//! The answer to one input.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{CallError, CallErrorKind};

#[derive(Clone, Debug)]
pub struct Reply {
    pub id: String,
    /// The result as an output topic holds it. With a model that is JSON.
    pub value: Bytes,
}

/// What a model's result says, apart from what it has generated.
#[derive(Clone, Debug, Deserialize)]
pub struct Findings {
    pub model: String,
    pub version: String,
    pub usage: Usage,
    pub label: Option<String>,
    pub scores: Option<BTreeMap<String, f32>>,
    pub embedding: Option<Vec<f32>>,
    #[serde(default)]
    pub truncated: bool,
    #[serde(default)]
    pub cached: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Usage {
    pub prompt_tokens: usize,
    pub completion_tokens: usize,
}

impl Reply {
    pub fn bytes(replies: &[Reply]) -> usize {
        replies.iter().map(|reply| reply.value.len()).sum()
    }

    /// Reads a model's result as [`Findings`], or as `record::Generated`.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, CallError> {
        serde_json::from_slice(&self.value).map_err(|error| CallError {
            id: Some(self.id.clone()),
            ..CallError::new(CallErrorKind::Model, format!("the result is not of the kind that was asked for: {error}"))
        })
    }
}
