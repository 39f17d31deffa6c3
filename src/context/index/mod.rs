//! The reading side of indexes: every node's copy of each index's vectors, and searches of them.

mod asking;
mod corpus;
mod graph;
mod holding;
mod linker;
mod metrics;
mod searching;
mod shelf;
mod slots;
mod terms;
#[cfg(test)]
mod tests;
mod turns;
mod vector;

use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use prometheus_client::registry::Registry;
use tokio::time::sleep;

use self::asking::Models;
use self::holding::Holding;
use self::metrics::Metrics;
pub use self::terms::{Filter, Found, IndexCopy, Passage, Search, SearchError, Timing};
use self::turns::Turns;
use super::follow::{Follower, Followers, Ground};
use crate::cluster::Metadata;
use crate::cluster::catalog::{PartitionId, PipelineId};
use crate::models::Roster;
use crate::partition::Courier;
use crate::partition::orders::{FindHeld, FindProgress};

/// How often one who waits for documents to be embedded asks how far that has come.
const PROGRESS_PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Indexes {
    metadata: Metadata,
    courier: Courier,
    followers: Followers<Holding>,
    models: Models,
    turns: Turns,
    metrics: Metrics,
}

impl Indexes {
    pub fn start(ground: &Ground, roster: Arc<Roster>, registry: &mut Registry) -> Indexes {
        let followers = Followers::start(ground);
        Indexes {
            metadata: ground.metadata.clone(),
            courier: ground.courier.clone(),
            models: Models::start(ground.metadata.clone(), roster),
            turns: Turns::new(graph::SEARCHES_MAX),
            metrics: Metrics::register(&followers, registry),
            followers,
        }
    }

    pub async fn shutdown(&self) {
        self.followers.shutdown().await;
    }

    /// This node's, one for each generation.
    pub fn copies(&self) -> Vec<IndexCopy> {
        copies(&self.followers)
    }

    /// Resolves once the documents that were acknowledged before the call can be found on this node.
    pub async fn ready(&self, index: &str) -> Result<(), SearchError> {
        loop {
            let generation = self.serving(index)?;
            match self.embedded(generation).and_then(|()| self.fresh(generation)).await {
                Err(_) if self.serving(index)? != generation => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Resolves once the generation's aide has settled the documents that were acknowledged before the call.
    pub async fn embedded(&self, generation: PipelineId) -> Result<(), SearchError> {
        for partition in self.input_of(generation)? {
            let mut held = None;
            loop {
                if held.is_none() {
                    held = self.courier.send(partition, FindHeld).await.ok();
                }
                let progress = self.courier.send(partition, FindProgress { pipeline: generation }).await;
                let watermark = progress.ok().flatten().map(|progress| progress.watermark);
                if held.as_ref().is_some_and(|held| held.is_empty() || watermark >= Some(held.end)) {
                    break;
                }
                sleep(PROGRESS_PERIOD).await;
                self.input_of(generation)?;
            }
        }
        Ok(())
    }

    /// Counts the generation's documents, once this node has the vectors that were committed before the call.
    pub async fn caught_up(&self, generation: PipelineId) -> Result<u64, SearchError> {
        let follower = self.fresh(generation).await?;
        follower.read_as_is(|holding, _| Ok(holding.documents() as u64)).await.map_err(|_| ended())
    }

    async fn fresh(&self, generation: PipelineId) -> Result<Follower<Holding>, SearchError> {
        let follower = self.followers.get(&generation.to_string()).ok_or_else(ended)?;
        follower.fresh().await.map_err(|_| ended())?;
        Ok(follower)
    }

    fn serving(&self, index: &str) -> Result<PipelineId, SearchError> {
        let serving = self.metadata.catalog().indexes.get(index).map(|index| index.serving.id);
        serving.ok_or_else(|| SearchError::Unknown(index.to_owned()))
    }

    fn input_of(&self, generation: PipelineId) -> Result<Vec<PartitionId>, SearchError> {
        let catalog = self.metadata.catalog();
        let generation = catalog.generations().find(|it| it.id == generation).ok_or_else(ended)?;
        Ok(catalog.topics.get(&generation.spec.topic).ok_or_else(ended)?.partitions().collect())
    }
}

fn copies(followers: &Followers<Holding>) -> Vec<IndexCopy> {
    let copy = |follower: Follower<Holding>| {
        let (assignment, standing) = (follower.assignment(), follower.standing());
        let census = *follower.figures().lock();
        IndexCopy {
            index: assignment.name.clone(),
            generation: assignment.terms,
            health: standing.health,
            lag: standing.lag,
            documents: census.documents as u64,
            passages: census.passages as u64,
            unlinked: census.unlinked as u64,
            bytes: standing.bytes,
            memory_bytes: (census.corpus_bytes + census.graph_bytes) as u64,
        }
    };
    followers.all().into_iter().map(copy).collect()
}

fn ended() -> SearchError {
    SearchError::Unavailable("the index has been replaced, or this node is stopping".to_owned())
}
