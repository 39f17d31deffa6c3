//! One pipeline, resolved against the catalog and its loaded models: what all its runners work from.

use std::sync::Arc;

use fatwood_storage::batch::Record;
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

use super::budget::Budget;
use super::cast::Cast;
use super::conversation::Lines;
use super::enrich::Enricher;
use super::feedback::Joiner;
use super::gate::Gate;
use super::indexing::Indexer;
use super::metrics::PipelineMetrics;
use super::pending::Sink;
use super::recipe::Recipe;
use super::site::Site;
use super::tokens::Tokens;
use crate::cluster::catalog::{Catalog, Pipeline, Topic};
use crate::manifest::{KeyError, Name, PipelineSpec};
use crate::models::LoadedModel;
use crate::telemetry::traces::{Pace, Trace};

/// For a pipeline without a model, whose records have only guards and limits to wait for.
const TURNS_WITHOUT_MODEL: usize = 256;

pub struct Stage {
    pub site: Site,
    pub pipeline: Pipeline,
    pub input: Topic,
    pub recipe: Recipe,
    pub enricher: Enricher,
    pub gate: Gate,
    pub budget: Budget,
    pub lines: Lines,
    pub joiner: Option<Joiner>,
    pub indexer: Option<Indexer>,
    pub tokens: Option<Tokens>,
    pub metrics: PipelineMetrics,
    /// Cancelled when the node is stopping.
    pub closing: CancellationToken,
    cast: RwLock<Arc<Cast>>,
    /// In the order of [`Pipeline::written`].
    written: Vec<Topic>,
    new_traces: Pace,
}

impl Stage {
    pub fn new(
        site: &Site,
        catalog: &Catalog,
        pipeline: &Pipeline,
        cast: Cast,
        metrics: PipelineMetrics,
    ) -> Result<Stage, KeyError> {
        let metadata = site.metadata.clone();
        Ok(Stage {
            site: site.clone(),
            pipeline: pipeline.clone(),
            input: catalog.topics[&pipeline.spec.input].clone(),
            recipe: Recipe::of(pipeline, cast.task())?.consulting(move || metadata.catalog().schemas.clone()),
            enricher: Enricher::new(&pipeline.spec, &metrics.enrich),
            gate: Gate::new(site, pipeline, turns(&cast)),
            tokens: pipeline
                .spec
                .token_output
                .as_ref()
                .map(|it| Tokens::new(site, &pipeline.spec, &catalog.topics[it])),
            metrics,
            closing: CancellationToken::new(),
            cast: RwLock::new(Arc::new(cast)),
            written: pipeline.written().map(|name| catalog.topics[name].clone()).collect(),
            budget: Budget::new(catalog.topics[&pipeline.spec.input].settings.partitions),
            lines: Lines::default(),
            new_traces: Pace::default(),
            joiner: Joiner::of(pipeline),
            indexer: Indexer::of(site, catalog, pipeline)?,
        })
    }

    /// Whether a stage made from `catalog` would do the same as this one, and have no other sinks to retire.
    pub fn is_current(&self, catalog: &Catalog) -> bool {
        let Pipeline { id, name, spec, former_sinks, .. } = &self.pipeline;
        let unchanged = |topic: &Topic| catalog.topics.get(&topic.name) == Some(topic);
        let retires = |now: &Pipeline| now.former_sinks.is_empty() || now.former_sinks == *former_sinks;
        // Former sinks are let go by runners that were started from exactly the pipeline as it is.
        let agrees = |now: &Pipeline| now.spec == *spec || now.former_sinks.is_empty() && only_recasts(spec, &now.spec);
        catalog.pipelines.get(name).is_some_and(|now| now.id == *id && agrees(now) && !now.paused && retires(now))
            && self.written.iter().chain([&self.input]).all(unchanged)
    }

    /// For a request that begins now.
    pub fn cast(&self) -> Arc<Cast> {
        self.cast.read().clone()
    }

    /// A guard's.
    pub fn model(&self, name: &Name) -> LoadedModel {
        self.cast.read().guard(name).clone()
    }

    /// Gives the next requests to `new`, and lets those under way finish. False if that takes a new stage.
    pub fn recast(&self, new: Cast) -> bool {
        let old = self.cast();
        let fits = old.is_whole() && old.task() == new.task();
        if fits {
            self.gate.resize(turns(&new));
            *self.cast.write() = Arc::new(new);
        }
        fits
    }

    /// Why one of its models or feature servers answers nothing at the moment.
    pub fn outage(&self) -> Option<String> {
        self.cast().outage().or_else(|| self.enricher.outage())
    }

    pub fn sinks(&self) -> &[Topic] {
        &self.written[..self.written.len() - usize::from(self.pipeline.spec.token_output.is_some())]
    }

    pub fn sink(&self, sink: Sink) -> &Topic {
        &self.written[sink.0]
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Topic> {
        self.sinks()[Sink::OUTPUT.0..].iter()
    }

    /// Whether its records have anything to wait for.
    pub fn takes_turns(&self) -> bool {
        let spec = &self.pipeline.spec;
        spec.models().next().is_some()
            || !spec.limits.is_empty()
            || spec.deadline.is_some()
            || self.recipe.plan.is_some()
    }

    /// `None` unless traces are on, and `record` is sampled.
    pub fn trace(&self, record: &Record) -> Option<Trace> {
        self.site.tracer.as_ref()?.begin(&record.headers, &self.new_traces)
    }

    /// Gives no more turns, and resolves when the runners have settled what they can and let go of the rest.
    pub async fn drain(&self) {
        self.closing.cancel();
        self.gate.close();
        self.budget.drain().await;
    }
}

/// Some more than the models hold, so that the next requests are prepared by the time there is room.
fn turns(cast: &Cast) -> usize {
    cast.capacity().map_or(TURNS_WITHOUT_MODEL, |capacity| capacity + capacity / 4)
}

/// Whether an edit touches only the keys of an experiment, which reach the runners through the cast.
fn only_recasts(old: &PipelineSpec, new: &PipelineSpec) -> bool {
    let PipelineSpec { model, variants, rollout, tune, .. } = new.clone();
    let has_variants = !(old.variants.is_empty() && variants.is_empty());
    let model = if has_variants && new.first_model().is_some() { model } else { old.model.clone() };
    PipelineSpec { model, variants, rollout, tune, ..old.clone() } == *new
}
