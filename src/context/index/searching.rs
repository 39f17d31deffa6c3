//! One search, from its query to its passages.

use std::time::{Duration, Instant};

use super::Indexes;
use super::asking::{Favour, Job};
use super::corpus::Demand;
use super::shelf::Misfit;
use super::terms::{Found, Passage, Search, SearchError, Timing};
use super::turns::TURN_MAX;
use super::vector::Vector;
use crate::cluster::catalog::{Generation, Index};
use crate::manifest::{Name, RetrieveSpec};

/// Far more than a model reads of a query. The rest is not worth sending to another node.
const QUERY_BYTES_MAX: usize = 128 << 10;
/// A reranker is given so many passages for each that is wanted, and at least the second number.
const RERANKED_FOR_EACH: usize = 4;
const RERANKED_MIN: usize = 16;

impl Indexes {
    /// Sees every vector that was committed before the call, and waits for as long as that takes.
    pub async fn search(&self, index: &str, search: &Search) -> Result<Found, SearchError> {
        self.search_near(index, search, None).await
    }

    /// With a `vector`, the query is not embedded, and only a reranker reads it.
    pub async fn search_near(&self, name: &str, search: &Search, vector: Option<&[f32]>) -> Result<Found, SearchError> {
        loop {
            let catalog = self.metadata.catalog();
            let index = catalog.indexes.get(name).ok_or_else(|| SearchError::Unknown(name.to_owned()))?;
            match self.attempt(index, search, vector).await {
                // The next generation has taken over meanwhile.
                Err(SearchError::Unavailable(_)) if self.serving(name)? != index.serving.id => {}
                outcome => return outcome,
            }
        }
    }

    async fn attempt(&self, index: &Index, search: &Search, vector: Option<&[f32]>) -> Result<Found, SearchError> {
        let (demands, generation) = (search.demands(index)?, &index.serving);
        let query = &search.query[..search.query.floor_char_boundary(QUERY_BYTES_MAX)];
        let favour = |model: &Name, job| Favour {
            model: model.clone(),
            query: query.to_owned(),
            priority: search.priority,
            job,
        };
        let (mut timing_ms, mut lap) = (Timing::default(), Instant::now());
        // A vector that does not fit is the fault of whoever made it.
        let (numbers, refuse): (_, fn(String) -> SearchError) = match vector {
            Some(numbers) => (numbers.to_vec(), SearchError::Invalid),
            None if query.trim().is_empty() => {
                return Ok(Found { passages: Vec::new(), exact: true, generation: generation.number, timing_ms });
            }
            None => (self.models.ask(favour(&generation.model, Job::Embed(generation.id))).await?, SearchError::Failed),
        };
        let vector = Vector::new(&numbers).ok_or_else(|| refuse("the query's vector is zero, or not finite".into()))?;
        timing_ms.query = milliseconds(split(&mut lap));

        let reranked = (RERANKED_FOR_EACH * search.top).clamp(RERANKED_MIN, RetrieveSpec::TOP_MAX as usize);
        let count = if search.rerank.is_some() { reranked } else { search.top };
        let nearest = self.nearest(generation, vector, demands, count, search.exact).await?;
        let (mut passages, exact) = nearest.map_err(|Misfit(own)| {
            refuse(format!("the query's vector has {} dimensions, but the index's have {own}", numbers.len()))
        })?;
        let searched = split(&mut lap);
        self.metrics.observe(exact, searched);
        timing_ms.search = milliseconds(searched);

        if let Some(model) = search.rerank.as_ref().filter(|_| !passages.is_empty()) {
            let texts = passages.iter().map(|passage| passage.text.clone()).collect();
            reorder(&mut passages, self.models.ask(favour(model, Job::Rank(texts))).await?);
            passages.truncate(search.top);
            timing_ms.rerank = milliseconds(split(&mut lap));
        }
        Ok(Found { passages, exact, generation: generation.number, timing_ms })
    }

    async fn nearest(
        &self,
        generation: &Generation,
        query: Vector,
        demands: Vec<Demand>,
        top: usize,
        exact: bool,
    ) -> Result<Result<(Vec<Passage>, bool), Misfit>, SearchError> {
        let follower = self.fresh(generation.id).await?;
        // The turn goes with the work, which carries on if its caller leaves.
        let turn = self.turns.take().await;
        let held = turn.clone();
        let found = follower.read_as_is(move |holding, store| {
            let _turn = &held;
            holding.nearest(store, &query, &demands, top, exact)
        });
        turn.lend_to(TURN_MAX, found).await.map_err(|_| super::ended())
    }
}

fn reorder(passages: &mut [Passage], scores: Vec<f32>) {
    passages.iter_mut().zip(scores).for_each(|(passage, score)| passage.score = score);
    passages.sort_by(|a, b| b.score.total_cmp(&a.score).then_with(|| (&a.key, a.chunk).cmp(&(&b.key, b.chunk))));
}

fn split(lap: &mut Instant) -> Duration {
    std::mem::replace(lap, Instant::now()).elapsed()
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
