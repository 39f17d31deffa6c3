//! One pipeline, resolved against the catalog and its loaded model: what all its runners work from.

use std::sync::Arc;

use fatwood_storage::batch::Record;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::metrics::PipelineMetrics;
use super::recipe::Recipe;
use super::window::Sink;
use crate::cluster::catalog::{Catalog, Pipeline, Topic};
use crate::manifest::KeyError;
use crate::models::LoadedModel;
use crate::telemetry::traces::{Pace, Trace, Tracer};

/// For the records that a pipeline has read and not yet settled. The rest of its backlog stays on disk.
const MEMORY_BYTES_MAX: usize = 128 << 20;
/// What a record is charged besides its own bytes, for its tokens and its answer.
const RECORD_OVERHEAD_BYTES: usize = 8 << 10;
/// A record's text is held as it came, decoded, in the request, and in the result.
const RECORD_COPIES: usize = 4;
/// A runner that is reading also holds batches and records that are not charged yet, so runners take turns.
const READERS_MAX: usize = 8;

pub struct Stage {
    pub pipeline: Pipeline,
    pub input: Topic,
    pub recipe: Recipe,
    pub model: LoadedModel,
    pub metrics: PipelineMetrics,
    sinks: [Topic; 2],
    memory: Arc<Semaphore>,
    readers: Semaphore,
    tracer: Option<Tracer>,
    new_traces: Pace,
}

impl Stage {
    pub fn new(
        catalog: &Catalog,
        pipeline: &Pipeline,
        model: LoadedModel,
        metrics: PipelineMetrics,
        tracer: Option<Tracer>,
    ) -> Result<Stage, KeyError> {
        Ok(Stage {
            pipeline: pipeline.clone(),
            input: catalog.topics[&pipeline.spec.input].clone(),
            recipe: Recipe::new(&pipeline.name, &pipeline.spec, model.model.task())?,
            model,
            metrics,
            sinks: pipeline.sinks().map(|name| catalog.topics[name].clone()),
            memory: Arc::new(Semaphore::new(MEMORY_BYTES_MAX)),
            readers: Semaphore::new(READERS_MAX),
            tracer,
            new_traces: Pace::default(),
        })
    }

    /// Whether a stage made from `catalog` would do the same as this one, and have no other sinks to retire.
    pub fn is_current(&self, catalog: &Catalog) -> bool {
        let Pipeline { id, name, spec, former_sinks, .. } = &self.pipeline;
        let unchanged = |topic: &Topic| catalog.topics.get(&topic.name) == Some(topic);
        let retires = |now: &Pipeline| now.former_sinks.is_empty() || now.former_sinks == *former_sinks;
        catalog.pipelines.get(name).is_some_and(|now| now.id == *id && now.spec == *spec && !now.paused && retires(now))
            && self.sinks.iter().chain([&self.input]).all(unchanged)
    }

    pub fn runs(&self, model: &LoadedModel) -> bool {
        self.model.version == model.version && !self.model.model.is_stopped()
    }

    pub fn sink(&self, sink: Sink) -> &Topic {
        &self.sinks[sink as usize]
    }

    /// `None` unless traces are on, and `record` is sampled.
    pub fn trace(&self, record: &Record) -> Option<Trace> {
        self.tracer.as_ref()?.begin(&record.headers, &self.new_traces)
    }

    /// First come, first served. No record that has been handed on needs a turn to finish, so turns always end.
    pub async fn turn_to_read(&self) -> SemaphorePermit<'_> {
        self.readers.acquire().await.expect("the semaphore is never closed")
    }

    /// Waits for room to hold `record` until its outcome commits. A runner asks in input order, and its oldest record
    /// never waits for a later one, so the room always comes.
    pub async fn hold(&self, record: &Record) -> OwnedSemaphorePermit {
        let charge = (RECORD_OVERHEAD_BYTES + RECORD_COPIES * size_of_record(record)).min(MEMORY_BYTES_MAX);
        self.memory.clone().acquire_many_owned(charge as u32).await.expect("the semaphore is never closed")
    }

    /// Takes all the room for good, and so resolves when the records that hold some now have their outcomes.
    pub async fn drain(&self) {
        self.memory.acquire_many(MEMORY_BYTES_MAX as u32).await.expect("the semaphore is never closed").forget();
    }
}

pub fn size_of_record(record: &Record) -> usize {
    fatwood_storage::batch::record_bytes_max(record.key.as_deref(), record.value.as_deref(), &record.headers)
}
