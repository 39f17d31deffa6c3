//! Replays and shadows: a pipeline's retained requests, answered again by another model or prompt.
//!
//! Aides do the asking. This starts a replay, ends it when they are through, and compares what they have written.

mod progress;
mod report;
mod starting;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Parts;
use crate::cluster::catalog::{Catalog, CatalogError, PartitionId, Pipeline, Replay, ReplayState, ReplayTerms};
use crate::cluster::{Metadata, MetadataError};
use crate::manifest::{KeyError, Name};
use crate::partition::{Courier, OrderError};
use crate::pipeline::{DeployError, Deployer, Supervisor};
use crate::telemetry::Health;
pub use report::{Example, Report, Side};
pub use starting::ReplayOrder;

#[derive(Clone)]
pub struct Replays {
    metadata: Metadata,
    courier: Courier,
    supervisor: Arc<Supervisor>,
    deployer: Arc<Deployer>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Deploy(#[from] DeployError),
    #[error("cannot read {place}; try again: {cause}")]
    Unled { place: String, cause: OrderError },
    #[error("no node that may run {0:?} is up; try again when one is")]
    Untried(Name),
    #[error("pipeline {of:?} has no shadow {model:?}")]
    NoShadow { of: Name, model: String },
    #[error("the report is made from the topic {0:?}, which has been deleted")]
    Deleted(Name),
}

#[derive(Serialize, Deserialize)]
pub struct Listing {
    /// Oldest first.
    pub replays: Vec<ReplayStatus>,
    pub shadows: Vec<ShadowStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct ReplayStatus {
    pub id: u32,
    #[serde(flatten)]
    pub terms: ReplayTerms,
    pub output: Name,
    pub dead_letter: Name,
    pub state: ReplayState,
    /// In offsets. `done` is unknown once it is cancelled, and while a partition has no leader.
    pub total: i64,
    pub done: Option<i64>,
    /// Why it stands still, as far as this node knows.
    pub trouble: Option<String>,
    pub started_ms: i64,
    pub ended_ms: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub struct ShadowStatus {
    pub model: Name,
    pub output: Name,
    pub dead_letter: Name,
    pub trouble: Option<String>,
}

impl Replays {
    pub(super) fn start(parts: &Parts) -> Replays {
        parts.spawn(progress::end_finished(parts.metadata.clone(), parts.courier.clone()));
        let Parts { metadata, courier, supervisor, deployer, .. } = parts;
        let (supervisor, deployer) = (supervisor.clone(), deployer.clone());
        Replays { metadata: metadata.clone(), courier: courier.clone(), supervisor, deployer }
    }

    pub async fn list(&self, pipeline: &str) -> Result<Listing, ReplayError> {
        let catalog = self.current_catalog().await?;
        let pipeline = catalog.pipeline(pipeline)?;
        let mut listing = Listing { replays: Vec::new(), shadows: Vec::new() };
        for replay in catalog.replays(pipeline) {
            listing.replays.push(self.status_of(&catalog, replay).await);
        }
        for aide in catalog.shadows_of(&pipeline.name).filter(|aide| aide.spec.input == pipeline.spec.output) {
            let (output, dead_letter) = (aide.spec.output.clone(), aide.dead_letter.clone());
            let status = |model| ShadowStatus { model, output, dead_letter, trouble: self.trouble(aide) };
            listing.shadows.extend(aide.spec.model.clone().map(status));
        }
        Ok(listing)
    }

    pub async fn status(&self, pipeline: &str, number: u32) -> Result<ReplayStatus, ReplayError> {
        let catalog = self.current_catalog().await?;
        Ok(self.status_of(&catalog, catalog.replay(catalog.pipeline(pipeline)?, number)?).await)
    }

    /// One that has ended stays as it is.
    pub async fn cancel(&self, pipeline: &str, number: u32) -> Result<ReplayStatus, ReplayError> {
        self.metadata.update(|catalog| Ok((catalog.cancel_replay(catalog.pipeline(pipeline)?, number)?, ()))).await?;
        self.metadata.spread().await;
        self.status(pipeline, number).await
    }

    async fn status_of(&self, catalog: &Catalog, replay: &Replay) -> ReplayStatus {
        let Replay { number, terms, output, dead_letter, total, state, started_ms, ended_ms, .. } = replay.clone();
        let done = match state {
            ReplayState::Running => progress::left(&self.courier, catalog, replay).await.map(|left| total - left),
            ReplayState::Finished => Some(total),
            ReplayState::Cancelled => None,
        };
        let trouble = catalog.aides_in(replay).find_map(|aide| self.trouble(aide));
        ReplayStatus { id: number, terms, output, dead_letter, state, total, done, trouble, started_ms, ended_ms }
    }

    fn trouble(&self, aide: &Pipeline) -> Option<String> {
        match self.supervisor.health(&aide.name) {
            Health::Paused => Some(format!("pipeline {:?} is paused", aide.name)),
            Health::Waiting { reason } | Health::Failed { error: reason } => Some(reason),
            _ => None,
        }
    }

    async fn current_catalog(&self) -> Result<Arc<Catalog>, MetadataError> {
        self.metadata.sync().await?;
        Ok(self.metadata.catalog())
    }
}

fn unled(catalog: &Catalog, partition: PartitionId) -> impl Fn(OrderError) -> ReplayError {
    move |cause| ReplayError::Unled { place: catalog.partition_name(partition), cause }
}

impl From<MetadataError> for ReplayError {
    fn from(error: MetadataError) -> ReplayError {
        DeployError::from(error).into()
    }
}

impl From<CatalogError> for ReplayError {
    fn from(error: CatalogError) -> ReplayError {
        DeployError::from(error).into()
    }
}

impl From<KeyError> for ReplayError {
    fn from(error: KeyError) -> ReplayError {
        CatalogError::from(error).into()
    }
}
