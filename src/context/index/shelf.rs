//! A corpus and its graph, as searches and the threads that change them share them.
//!
//! The graph only makes searches quicker. What it lacks is scanned, and all that it finds is checked and scored anew.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::corpus::{Corpus, Demand, Hit};
use super::graph::Graph;
use super::slots::{Slot, SlotSet};
use super::vector::{Vector, coarse};

/// Scanning so many passages takes about as long as a search of the graph.
pub const SCAN_MAX: usize = 10_000;

/// Whoever takes both locks takes the corpus's first.
pub struct Shelf {
    pub corpus: RwLock<Corpus>,
    pub graph: RwLock<Option<Graph>>,
    /// Apart, so that it can be read without a wait.
    pub census: Arc<Mutex<Census>>,
    pub scan_max: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Census {
    pub documents: usize,
    pub passages: usize,
    /// None while the corpus is too small to need a graph.
    pub unlinked: usize,
    pub corpus_bytes: usize,
    pub graph_bytes: usize,
}

#[derive(Debug, PartialEq)]
pub struct Nearest {
    pub hits: Vec<Hit>,
    /// Whether every passage that meets the demands was compared.
    pub is_exact: bool,
}

/// The vectors have so many dimensions, and the query has not.
#[derive(Debug, PartialEq)]
pub struct Misfit(pub usize);

impl Shelf {
    pub fn new(scan_max: usize) -> Shelf {
        Shelf { corpus: RwLock::default(), graph: RwLock::default(), census: Arc::default(), scan_max }
    }

    /// Searches see all of the change or none.
    pub fn change<T>(&self, change: impl FnOnce(&mut Corpus) -> T) -> T {
        let mut corpus = self.corpus.write();
        let (outcome, mut census) = (change(&mut corpus), self.census.lock());
        *census = Census {
            documents: corpus.documents(),
            passages: corpus.passages(),
            unlinked: if corpus.passages() > self.scan_max { corpus.unlinked().len() } else { 0 },
            corpus_bytes: corpus.memory_bytes(),
            graph_bytes: census.graph_bytes,
        };
        outcome
    }

    pub fn nearest(&self, query: &Vector, demands: &[Demand], top: usize, exact: bool) -> Result<Nearest, Misfit> {
        let corpus = self.corpus.read();
        if corpus.passages() > 0 && query.numbers().len() != corpus.dimensions() {
            return Err(Misfit(corpus.dimensions()));
        }
        let admitted = corpus.sift(demands);
        let count = admitted.as_ref().map_or(corpus.passages(), SlotSet::count);
        // The smaller the share that is admitted, the more of the graph a search must cross.
        let is_few = count.saturating_mul(count) <= self.scan_max.saturating_mul(corpus.passages());
        let candidates = if exact || is_few { None } else { self.candidates(&corpus, query, admitted.as_ref(), top) };
        let is_exact = candidates.is_none();
        let hits = match (candidates, admitted) {
            (Some(candidates), _) => corpus.best(query, candidates.into_iter(), top),
            (None, Some(admitted)) => corpus.best(query, admitted.iter(), top),
            (None, None) => corpus.best(query, corpus.slots(), top),
        };
        Ok(Nearest { hits, is_exact })
    }

    /// `None` if the graph is of no help.
    fn candidates(&self, corpus: &Corpus, query: &Vector, admitted: Option<&SlotSet>, top: usize) -> Option<Vec<Slot>> {
        if 2 * corpus.unlinked().len() > corpus.passages() {
            return None;
        }
        let is_admitted = |slot: &Slot| admitted.is_none_or(|admitted| admitted.contains(*slot));
        let find = |id| corpus.slots_of(id).filter(is_admitted);
        // More than are wanted, since the graph's order is rough, and some of what it has may have departed.
        let (count, admits) = (3 * top + 16, admitted.map(|_| |id| find(id).next().is_some()));
        let near = self.graph.read().as_ref()?.near(&coarse(query.numbers()), count, admits).ok()?;
        let mut slots = Vec::from_iter(near.into_iter().flat_map(find));
        // One that is being linked is in both.
        slots.retain(|slot| !corpus.unlinked().contains(slot));
        (slots.len() >= top)
            .then(|| slots.into_iter().chain(corpus.unlinked().iter().copied().filter(is_admitted)).collect())
    }
}
