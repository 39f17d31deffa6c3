//! Carries out promotions and rollbacks, and tells how things stand, from any node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use super::evidence::Evidence;
use super::judge::{self, FindBroken};
use super::report::{Experiment, Steered, Versions};
use crate::cluster::catalog::{Catalog, CatalogError, Lineage, Move, Pipeline, PipelineId, SteerError, VariantId};
use crate::cluster::{Metadata, MetadataError, unblock};
use crate::learning::Parts;
use crate::manifest::{Name, PipelineSpec};
use crate::partition::{Courier, OrderError};
use crate::pipeline::{DeployError, Deployer};

const ASKED: &str = "on request";
/// How long a report waits for a backlog of feedback to be read. The next one carries on from there.
const REPORT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum HelmError {
    #[error(transparent)]
    Unknown(#[from] CatalogError),
    #[error("pipeline {0:?} {1}")]
    Refused(Name, SteerError),
    #[error("version {0} cannot be made live, so nothing has changed: {1}")]
    Unfit(VariantId, DeployError),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error(transparent)]
    NotInForce(DeployError),
    #[error("cannot read the pipeline's outcomes: {0}")]
    Unread(#[from] OrderError),
}

#[derive(Clone)]
pub struct Helm {
    pub(super) metadata: Metadata,
    pub(super) courier: Courier,
    deployer: Arc<Deployer>,
    /// Kept, so that the judge and the reports read each record once.
    evidence: Arc<Mutex<BTreeMap<PipelineId, Arc<tokio::sync::Mutex<Evidence>>>>>,
}

impl Helm {
    pub fn start(parts: &Parts) -> Helm {
        let Parts { metadata, courier, deployer, supervisor, .. } = parts;
        let supervisor = supervisor.clone();
        metadata.peers().answer(move |_, FindBroken(pipeline)| {
            let supervisor = supervisor.clone();
            async move { supervisor.broken_versions(&pipeline) }
        });
        let (metadata, courier, deployer) = (metadata.clone(), courier.clone(), deployer.clone());
        let helm = Helm { metadata, courier, deployer, evidence: Arc::default() };
        parts.spawn(judge::keep(helm.clone()));
        helm
    }

    /// Of the newest candidate, unless another version is `wanted`.
    pub async fn promote(&self, name: &str, wanted: Option<VariantId>) -> Result<Steered, HelmError> {
        self.steer(name, |lineage, spec| lineage.promotion(wanted, spec)).await
    }

    pub async fn roll_back(&self, name: &str) -> Result<Steered, HelmError> {
        self.steer(name, Lineage::rollback).await
    }

    pub async fn versions(&self, name: &str) -> Result<Versions, HelmError> {
        self.metadata.catch_up().await;
        let catalog = self.catalog();
        find(&catalog, name).map(|(pipeline, lineage)| Versions::of(pipeline, lineage))
    }

    pub async fn experiment(&self, name: &str) -> Result<Experiment, HelmError> {
        self.metadata.catch_up().await;
        let catalog = self.catalog();
        let (pipeline, lineage) = find(&catalog, name)?;
        let mut evidence = self.evidence(pipeline, lineage).await;
        evidence.dossier.has_all_grades = false;
        let reading = async {
            while pipeline.spec.marks_variants() && !evidence.dossier.has_all_grades {
                evidence.read(&self.courier, &catalog, pipeline).await?;
            }
            Ok::<(), OrderError>(())
        };
        let is_current = timeout(REPORT_PATIENCE, reading).await.ok().transpose()?.is_some();
        let (pipeline, lineage) = (pipeline.clone(), lineage.clone());
        Ok(unblock(move || Experiment::of(&pipeline, &lineage, &evidence.dossier, is_current)).await)
    }

    /// With a lineage for each pipeline that an earlier release has stored, and no edit has given one yet.
    fn catalog(&self) -> Arc<Catalog> {
        let catalog = self.metadata.catalog();
        let seeds = catalog.seed_lineages();
        if seeds.is_empty() { catalog } else { Arc::new(catalog.after(seeds)) }
    }

    /// Returns once the move is in force on the nodes.
    async fn steer(
        &self,
        name: &str,
        choose: impl Fn(&Lineage, &PipelineSpec) -> Result<Move, SteerError>,
    ) -> Result<Steered, HelmError> {
        loop {
            self.metadata.sync().await?;
            let catalog = self.catalog();
            let (pipeline, before) = find(&catalog, name)?;
            let chosen = choose(before, &pipeline.spec).map_err(refusal(pipeline))?;
            if let Some(after) = self.make(&catalog, pipeline, &chosen, ASKED).await? {
                let models = BTreeSet::from([after.live().model.name.clone()]);
                self.deployer.put_in_force(&models).await.map_err(HelmError::NotInForce)?;
                return Ok(Steered::of(pipeline, before, &after));
            }
        }
    }

    /// Tries the model that would be live, and commits the move. Gives the new lineage, or `None` if the one in `seen`
    /// has changed meanwhile.
    pub(super) async fn make(
        &self,
        seen: &Catalog,
        pipeline: &Pipeline,
        chosen: &Move,
        reason: &str,
    ) -> Result<Option<Lineage>, HelmError> {
        let planned = seen.after(seen.steer(pipeline, chosen, reason).map_err(refusal(pipeline))?);
        let (_, after) = find(&planned, pipeline.name.as_str())?;
        let heir = after.live();
        if !matches!(chosen, Move::Withdraw(_)) {
            let tried = self.deployer.audition(&heir.model, pipeline, seen, &planned).await;
            tried.map_err(|error| HelmError::Unfit(heir.id, error))?;
        }
        let commit = self.metadata.update(|now| {
            let is_as_seen = now.pipelines.get(&pipeline.name).is_some_and(|it| it.spec == pipeline.spec)
                && now.lineage(pipeline) == seen.lineage(pipeline)
                && now.models.get(&heir.model.name) == seen.models.get(&heir.model.name);
            let changes = now.steer(pipeline, chosen, reason).ok().filter(|_| is_as_seen);
            let after = changes.clone().and_then(|changes| now.after(changes).lineage(pipeline).cloned());
            Ok((changes.unwrap_or_default(), after))
        });
        Ok(commit.await?)
    }

    /// What has been read for just this lineage. Any change to it begins the reading anew.
    pub(super) async fn evidence(&self, pipeline: &Pipeline, lineage: &Lineage) -> OwnedMutexGuard<Evidence> {
        let new = || Evidence::new(lineage, &pipeline.spec);
        let shared = self.evidence.lock().entry(pipeline.id).or_insert_with(|| Arc::new(new().into())).clone();
        let mut evidence = shared.lock_owned().await;
        if !evidence.is_for(lineage, &pipeline.spec) {
            *evidence = new();
        }
        evidence
    }

    pub(super) fn forget_outdated(&self, catalog: &Catalog) {
        self.evidence.lock().retain(|id, evidence| {
            let pipeline = catalog.pipelines.values().find(|pipeline| pipeline.id == *id);
            let Some((pipeline, lineage)) = pipeline.and_then(|it| Some((it, catalog.lineage(it)?))) else {
                return false;
            };
            evidence.try_lock().ok().is_none_or(|evidence| evidence.is_for(lineage, &pipeline.spec))
        });
    }
}

fn find<'a>(catalog: &'a Catalog, name: &str) -> Result<(&'a Pipeline, &'a Lineage), HelmError> {
    let pipeline = catalog.pipeline(name)?;
    Ok((pipeline, catalog.lineage(pipeline).ok_or(SteerError::NoModel).map_err(refusal(pipeline))?))
}

fn refusal(pipeline: &Pipeline) -> impl FnOnce(SteerError) -> HelmError {
    |error| HelmError::Refused(pipeline.name.clone(), error)
}
