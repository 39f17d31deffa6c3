//! What a search asks for, what it finds, and why it may fail.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::corpus::{Demand, Label};
use crate::cluster::catalog::Index;
use crate::context::document::Attribute;
use crate::manifest::{Name, RetrieveSpec};
use crate::telemetry::Health;

/// For one field of a filter.
const VALUES_MAX: usize = 1000;

#[derive(Clone, Debug, Default)]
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

/// A JSON object of metadata fields, each with the value that a document must have, or a list of those that it may.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Filter(pub BTreeMap<String, Attribute>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Passage {
    pub key: String,
    /// Its place in its document, from 0.
    pub chunk: u32,
    pub text: String,
    /// The cosine of its vector and the query's, or what the reranker gave it.
    pub score: f32,
    /// Its document's.
    #[serde(default)]
    pub metadata: BTreeMap<String, Attribute>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Found {
    /// The best first.
    pub passages: Vec<Passage>,
    /// Whether every passage that the search admits was compared.
    pub exact: bool,
    pub generation: u32,
    pub timing_ms: Timing,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Timing {
    /// Embedding it.
    pub query: f64,
    /// With the wait for this node's copy.
    pub search: f64,
    pub rerank: f64,
}

/// One node's copy of one generation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexCopy {
    pub index: Name,
    pub generation: u32,
    #[serde(flatten)]
    pub health: Health,
    /// Records of its vectors that the copy has yet to take.
    pub lag: u64,
    pub documents: u64,
    pub passages: u64,
    /// Passages that the graph has yet to take. Until then they are scanned.
    pub unlinked: u64,
    /// On disk.
    pub bytes: u64,
    pub memory_bytes: u64,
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

impl Search {
    /// What a document must have, if `index` can be searched in this way.
    pub(super) fn demands(&self, index: &Index) -> Result<Vec<Demand>, SearchError> {
        let (Index { name, spec, .. }, Filter(fields)) = (index, &self.filter);
        let refuse = |problem: String| Err(SearchError::Invalid(problem));
        if !(1..=RetrieveSpec::TOP_MAX as usize).contains(&self.top) {
            return refuse(format!("top is {}, but must be from 1 to {}", self.top, RetrieveSpec::TOP_MAX));
        }
        match (&self.tenant, &spec.tenant) {
            (None, Some(_)) => return refuse(format!("the index {name:?} has tenants, so a search must name one")),
            (Some(_), None) => return refuse(format!("the index {name:?} has no tenants, so a search names none")),
            _ => {}
        }
        let mut demands = Vec::from_iter(self.tenant.clone().map(|tenant| vec![Label::Tenant(tenant)]));
        for (field, wanted) in fields {
            if !spec.metadata.contains_key(field) {
                let known = Vec::from_iter(spec.metadata.keys());
                return refuse(format!("the index {name:?} has no metadata {field:?}; its fields are {known:?}"));
            }
            if wanted.items().len() > VALUES_MAX {
                return refuse(format!("the filter has more than {VALUES_MAX} values for {field:?}"));
            }
            let mut demand = Vec::from_iter(wanted.items().iter().map(|it| Label::Field(field.clone(), it.clone())));
            demand.sort_unstable();
            demand.dedup();
            demands.push(demand);
        }
        if !index.can_answer(fields.keys().map(String::as_str)) {
            let reason = format!("the index {name:?} is being rebuilt for its new tenant or metadata");
            return Err(SearchError::Unavailable(reason));
        }
        Ok(demands)
    }
}
