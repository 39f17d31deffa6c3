//! usearch's graph of near neighbours. It is C++, so it is given only vectors of the right length, ids that it has or
//! lacks as each call needs, and bytes that this release has saved, with their checksum.

use std::collections::HashSet;

use fatwood_storage::checksum;
use serde::{Deserialize, Serialize};
use usearch::{Index, IndexOptions, MetricKind, ScalarKind};

use super::corpus::VectorId;

/// How many searches it can take at once. One more gets an error.
pub const SEARCHES_MAX: usize = 16;
const LINKS: usize = 16;
/// How many near passages are kept in view while linking one, and while searching.
const BREADTH_LINKING: usize = 128;
const BREADTH_SEARCHING: usize = 192;
const CAPACITY_MIN: usize = 1024;
/// Its last byte is the format's version.
const MAGIC: [u8; 4] = *b"FWG\x01";

pub struct Graph {
    index: Index,
    ids: HashSet<VectorId>,
    /// Since it was empty.
    removals: usize,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum GraphError {
    #[error("usearch failed: {0}")]
    Library(String),
    #[error("it is for vectors of another length")]
    Dimensions,
    #[error("it is damaged, or was saved by another release")]
    Unreadable,
}

/// A saved graph is the magic number, a checksum of the rest, this, and usearch's own bytes.
#[derive(Serialize, Deserialize)]
struct Head {
    library: String,
    dimensions: usize,
    removals: usize,
    ids: Vec<u64>,
}

impl Graph {
    pub fn new(dimensions: usize) -> Result<Graph, GraphError> {
        let options = IndexOptions {
            dimensions: (dimensions > 0).then_some(dimensions).ok_or(GraphError::Dimensions)?,
            metric: MetricKind::Cos,
            quantization: ScalarKind::I8,
            connectivity: LINKS,
            expansion_add: BREADTH_LINKING,
            expansion_search: BREADTH_SEARCHING,
            multi: false,
        };
        let mut graph = Graph { index: Index::new(&options).map_err(library)?, ids: HashSet::new(), removals: 0 };
        graph.reserve(CAPACITY_MIN)?;
        Ok(graph)
    }

    pub fn dimensions(&self) -> usize {
        self.index.dimensions()
    }

    pub fn ids(&self) -> &HashSet<VectorId> {
        &self.ids
    }

    pub fn removals(&self) -> usize {
        self.removals
    }

    pub fn memory_bytes(&self) -> usize {
        self.index.memory_usage()
    }

    /// It takes the place of one that was removed, if there is any.
    pub fn add(&mut self, id: VectorId, vector: &[i8]) -> Result<(), GraphError> {
        self.check(vector)?;
        if self.ids.len() >= self.index.capacity() {
            self.reserve(2 * self.ids.len())?;
        }
        if self.ids.insert(id) { self.index.add(id.0, vector).map_err(library) } else { Ok(()) }
    }

    pub fn remove(&mut self, id: VectorId) -> Result<(), GraphError> {
        if self.ids.remove(&id) {
            self.removals += self.index.remove(id.0).map_err(library)?;
        }
        Ok(())
    }

    /// Most likely the nearest of those that it `admits`.
    pub fn near(
        &self,
        vector: &[i8],
        count: usize,
        admits: Option<impl Fn(VectorId) -> bool>,
    ) -> Result<Vec<VectorId>, GraphError> {
        self.check(vector)?;
        let found = match admits {
            Some(admits) => self.index.filtered_search(vector, count, |key| admits(VectorId(key))),
            None => self.index.search(vector, count),
        };
        Ok(found.map_err(library)?.keys.into_iter().map(VectorId).collect())
    }

    pub fn save(&self) -> Result<Vec<u8>, GraphError> {
        let (library_version, ids) = (usearch::version().to_owned(), self.ids.iter().map(|id| id.0).collect());
        let head = Head { library: library_version, dimensions: self.dimensions(), removals: self.removals, ids };
        let mut bytes = postcard::to_extend(&head, [MAGIC, [0; 4]].concat()).expect("it is plain data");
        let start = bytes.len();
        bytes.resize(start + self.index.serialized_length(), 0);
        self.index.save_to_buffer(&mut bytes[start..]).map_err(library)?;
        let sum = checksum(&bytes[8..]);
        bytes[4..8].copy_from_slice(&sum.to_le_bytes());
        Ok(bytes)
    }

    pub fn load(bytes: &[u8]) -> Result<Graph, GraphError> {
        let checked = bytes.strip_prefix(&MAGIC).and_then(|rest| rest.split_first_chunk());
        let checked = checked.filter(|(sum, rest)| u32::from_le_bytes(**sum) == checksum(rest));
        let parts = checked.and_then(|(_, rest)| postcard::take_from_bytes::<Head>(rest).ok());
        let (head, saved) =
            parts.filter(|(head, _)| head.library == usearch::version()).ok_or(GraphError::Unreadable)?;
        let mut graph = Graph::new(head.dimensions)?;
        graph.index.load_from_buffer(saved).map_err(library)?;
        (graph.ids, graph.removals) = (head.ids.into_iter().map(VectorId).collect(), head.removals);
        graph.reserve(CAPACITY_MIN)?;
        let agrees = (graph.dimensions(), graph.index.size()) == (head.dimensions, graph.ids.len());
        agrees.then_some(graph).ok_or(GraphError::Unreadable)
    }

    /// It never shrinks.
    fn reserve(&mut self, capacity: usize) -> Result<(), GraphError> {
        self.index.reserve_capacity_and_threads(capacity, SEARCHES_MAX).map_err(library)
    }

    fn check(&self, vector: &[i8]) -> Result<(), GraphError> {
        if vector.len() == self.dimensions() { Ok(()) } else { Err(GraphError::Dimensions) }
    }
}

fn library(error: impl ToString) -> GraphError {
    GraphError::Library(error.to_string())
}
