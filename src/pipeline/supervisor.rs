//! Keeps this node's models loaded and its pipelines running as the catalog says.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::registry::Registry;

use super::crew::Crew;
use super::metrics::Metrics;
use super::stage::Stage;
use crate::cluster::catalog::{Catalog, Pipeline, PipelineId, Topic};
use crate::cluster::{Metadata, MetadataError};
use crate::manifest::Name;
use crate::models::Roster;
use crate::partition::Partitions;
use crate::telemetry::Health;

pub struct Supervisor {
    metadata: Metadata,
    partitions: Partitions,
    roster: Arc<Roster>,
    metrics: Metrics,
    /// For each pipeline its runners, or why it has none.
    crews: Mutex<BTreeMap<Name, Result<Crew, String>>>,
    reconciling: tokio::sync::Mutex<()>,
}

impl Supervisor {
    pub fn new(metadata: Metadata, partitions: Partitions, roster: Arc<Roster>, registry: &mut Registry) -> Supervisor {
        let metrics = Metrics::register(registry);
        Supervisor { metadata, partitions, roster, metrics, crews: Mutex::default(), reconciling: Default::default() }
    }

    pub fn health(&self, pipeline: &Name) -> Health {
        match self.crews.lock().get(pipeline) {
            None => Health::Starting,
            Some(Ok(crew)) => crew.health(),
            Some(Err(error)) => Health::Failed { error: error.clone() },
        }
    }

    /// The partitions of its input that are worked on this node now.
    pub fn running(&self, pipeline: PipelineId) -> Vec<u32> {
        let crews = self.crews.lock();
        crews.values().flatten().filter(|crew| crew.stage.pipeline.id == pipeline).flat_map(Crew::running).collect()
    }

    /// Returns once the catalog is in force. What cannot start says why in its health, and the next call tries again.
    pub async fn reconcile(&self) -> Result<(), MetadataError> {
        let _turn = self.reconciling.lock().await;
        let catalog = self.metadata.catalog();
        self.claim_inputs().await;
        self.roster.reconcile(&catalog).await;
        self.stop_outdated(&catalog).await;
        let starting: Vec<_> = catalog.pipelines.values().map(|pipeline| self.start(&catalog, pipeline)).collect();
        for (pipeline, started) in catalog.pipelines.values().zip(starting) {
            futures::future::OptionFuture::from(started).await;
            if !pipeline.former_sinks.is_empty() && self.health(&pipeline.name) == Health::Running {
                self.metadata.update(|catalog| Ok((catalog.release_former_sinks(pipeline), ()))).await?;
            }
        }
        self.forget_deleted(&catalog).await;
        Ok(())
    }

    /// Fixes where each pipeline starts in its input's partitions, which also holds back their retention. Neither may
    /// wait for a model to load.
    pub async fn claim_inputs(&self) {
        let catalog = self.metadata.catalog();
        let mut claims = Vec::new();
        for pipeline in catalog.pipelines.values() {
            let inputs = catalog.topics[&pipeline.spec.input].partitions().filter_map(|id| self.partitions.get(id));
            claims.extend(inputs.filter(|input| input.progress(pipeline.id).is_none()).map(|input| async move {
                if let Err(error) = input.start_runner(pipeline.id, pipeline.start_of(input.id()), Vec::new()).await {
                    tracing::warn!(pipeline = %pipeline.name, partition = %input.id(), "cannot fix its start yet: {error}");
                }
            }));
        }
        futures::future::join_all(claims).await;
    }

    pub async fn shutdown(&self) {
        self.stop_outdated(&Catalog::default()).await;
    }

    async fn stop_outdated(&self, catalog: &Catalog) {
        let is_current = |crew: &Crew| {
            let model = self.roster.get(&crew.stage.pipeline.spec.model);
            model.is_ok_and(|model| crew.stage.is_current(catalog, &model))
        };
        let outdated: Vec<_> =
            self.crews.lock().extract_if(.., |_, crew| !crew.as_ref().is_ok_and(is_current)).collect();
        for (name, crew) in outdated {
            if let Ok(crew) = crew {
                crew.stop().await;
            }
            if !catalog.pipelines.contains_key(&name) {
                self.metrics.remove(&name);
            }
        }
    }

    /// Starts the runners of `pipeline` unless it has them. The future resolves when they are past starting.
    fn start(&self, catalog: &Catalog, pipeline: &Pipeline) -> Option<impl Future<Output = ()> + use<>> {
        let start = || {
            let model = &pipeline.spec.model;
            let model = self.roster.get(model).map_err(|_| format!("its model {model:?} is not loaded"))?;
            let stage = Stage::new(catalog, pipeline, model, self.metrics.of(&pipeline.name));
            Ok(Crew::start(stage.map_err(|error| error.to_string())?, &self.partitions))
        };
        self.crews.lock().entry(pipeline.name.clone()).or_insert_with(start).as_ref().ok().map(Crew::started)
    }

    /// A deleted pipeline's watermark would hold back its input's retention for ever.
    async fn forget_deleted(&self, catalog: &Catalog) {
        let open = catalog.topics.values().flat_map(Topic::partitions).filter_map(|id| self.partitions.get(id));
        for partition in open.collect::<Vec<_>>() {
            for id in partition.pipelines() {
                if catalog.pipelines.values().all(|pipeline| pipeline.id != id)
                    && let Err(error) = partition.forget(id).await
                {
                    tracing::warn!(partition = %partition.id(), "a deleted pipeline's progress stays for now: {error}");
                }
            }
        }
    }
}
