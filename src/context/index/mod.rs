//! The reading side of indexes: every node's copy of each index's vectors, and searches of them.

mod terms;

pub use terms::{Filter, Found, Passage, Search, SearchError};

#[derive(Clone, Default)]
pub struct Indexes {}

impl Indexes {
    /// Resolves once the documents that were acknowledged before the call can be found on this node.
    pub async fn ready(&self, index: &str) -> Result<(), SearchError> {
        Err(SearchError::Unknown(index.to_owned()))
    }

    /// Sees every vector that was committed before the call, and waits for as long as that takes.
    pub async fn search(&self, index: &str, _search: &Search) -> Result<Found, SearchError> {
        Err(SearchError::Unknown(index.to_owned()))
    }
}
