//! One pipeline, resolved against the catalog and its loaded models: what all its runners work from.

use std::collections::BTreeMap;

use fatwood_storage::batch::Record;
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

use super::feedback::Joiner;
use super::gate::Gate;
use super::memory::Memory;
use super::metrics::PipelineMetrics;
use super::recipe::Recipe;
use super::site::Site;
use super::tokens::Tokens;
use super::window::Sink;
use crate::cluster::catalog::{Catalog, Pipeline, Topic};
use crate::manifest::{KeyError, Name};
use crate::models::{LoadedModel, Served};
use crate::telemetry::traces::{Pace, Trace};

/// For a pipeline without a model, whose records have only guards and limits to wait for.
const TURNS_WITHOUT_MODEL: usize = 256;

/// The models that a pipeline uses, its guards' too.
pub type Cast = BTreeMap<Name, LoadedModel>;

pub struct Stage {
    pub site: Site,
    pub pipeline: Pipeline,
    pub input: Topic,
    pub recipe: Recipe,
    pub gate: Gate,
    pub memory: Memory,
    pub joiner: Option<Joiner>,
    pub tokens: Option<Tokens>,
    pub metrics: PipelineMetrics,
    /// Cancelled when the node is stopping.
    pub closing: CancellationToken,
    cast: RwLock<Cast>,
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
        let model = pipeline.spec.model.as_ref().map(|name| &cast[name].model);
        // Some more than the model holds, so that the next requests are prepared by the time it has room.
        let turns = model.map_or(TURNS_WITHOUT_MODEL, |model| model.capacity() + model.capacity() / 4);
        Ok(Stage {
            site: site.clone(),
            pipeline: pipeline.clone(),
            input: catalog.topics[&pipeline.spec.input].clone(),
            recipe: Recipe::new(&pipeline.name, &pipeline.spec, model.map(Served::task))?,
            gate: Gate::new(site, pipeline, turns),
            tokens: pipeline
                .spec
                .token_output
                .as_ref()
                .map(|it| Tokens::new(site, &pipeline.spec, &catalog.topics[it])),
            metrics,
            closing: CancellationToken::new(),
            cast: RwLock::new(cast),
            written: pipeline.written().map(|name| catalog.topics[name].clone()).collect(),
            memory: Memory::new(catalog.topics[&pipeline.spec.input].settings.partitions),
            new_traces: Pace::default(),
            joiner: Joiner::of(pipeline),
        })
    }

    /// Whether a stage made from `catalog` would do the same as this one, and have no other sinks to retire.
    pub fn is_current(&self, catalog: &Catalog) -> bool {
        let Pipeline { id, name, spec, former_sinks, .. } = &self.pipeline;
        let unchanged = |topic: &Topic| catalog.topics.get(&topic.name) == Some(topic);
        let retires = |now: &Pipeline| now.former_sinks.is_empty() || now.former_sinks == *former_sinks;
        catalog.pipelines.get(name).is_some_and(|now| now.id == *id && now.spec == *spec && !now.paused && retires(now))
            && self.written.iter().chain([&self.input]).all(unchanged)
    }

    /// The version for a request that begins now.
    pub fn model(&self, name: &Name) -> LoadedModel {
        self.cast.read()[name].clone()
    }

    /// Gives the next requests to `new`, and lets those under way finish. False if that takes a new stage.
    pub fn recast(&self, new: Cast) -> bool {
        let mut cast = self.cast.write();
        let is_alike = |old: &Served, new: &Served| {
            !old.is_stopped() && (old.task(), old.capacity()) == (new.task(), new.capacity())
        };
        let fits = cast.iter().all(|(name, old)| new.get(name).is_some_and(|new| is_alike(&old.model, &new.model)));
        if fits {
            *cast = new;
        }
        fits
    }

    /// Why one of its models answers nothing at the moment.
    pub fn outage(&self) -> Option<String> {
        let describe =
            |(name, loaded): (&Name, &LoadedModel)| Some(format!("its model {name:?} {}", loaded.model.outage()?));
        self.cast.read().iter().find_map(describe)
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
        spec.models().next().is_some() || !spec.limits.is_empty() || spec.deadline.is_some()
    }

    /// `None` unless traces are on, and `record` is sampled.
    pub fn trace(&self, record: &Record) -> Option<Trace> {
        self.site.tracer.as_ref()?.begin(&record.headers, &self.new_traces)
    }

    /// Gives no more turns, and resolves when the runners have settled what they can and let go of the rest.
    pub async fn drain(&self) {
        self.closing.cancel();
        self.gate.close();
        self.memory.drain().await;
    }
}
