//! What a search asks for, what it finds, and why it may fail.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::manifest::Name;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Search {
    pub query: String,
    /// Given exactly when the index has a `tenant`.
    pub tenant: Option<String>,
    pub filter: Filter,
    pub top: usize,
    /// A cross-encoder that puts the nearest passages in order.
    pub rerank: Option<Name>,
    /// Compares the query with every passage, however many there are.
    pub exact: bool,
    /// With the models.
    pub priority: i32,
}

/// A JSON object of metadata names, each with the value that a document must have, or a list of those that it may.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter(BTreeMap<String, serde_json::Value>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Passage {
    pub key: String,
    /// Its place in its document, from 0.
    pub chunk: u32,
    pub text: String,
    /// The cosine of its vector and the query's, or what the reranker gave it.
    pub score: f32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Found {
    /// The best first.
    pub passages: Vec<Passage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum SearchError {
    #[error("no index {0:?}")]
    Unknown(String),
    /// It would be refused again.
    #[error("{0}")]
    Invalid(String),
    /// A model that answers other requests has failed on this one.
    #[error("{0}")]
    Failed(String),
    /// No fault of the search, which may be tried again.
    #[error("{0}")]
    Unavailable(String),
}
