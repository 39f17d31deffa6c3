//! Reads what this node itself holds and runs. It asks no other node, so it is cheap and never waits.

use std::collections::BTreeMap;
use std::sync::Arc;

use fatwood_engine::{Engine, ModelStats, Replica};
use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;

use super::status::{Holdings, ModelStatus, NodeStatus, ReplicaStatus};
use crate::backup::Backups;
use crate::cluster::Metadata;
use crate::cluster::catalog::{Catalog, Model, PartitionId, Pipeline, PipelineId, Topic, TopicId};
use crate::context::Context;
use crate::manifest::Name;
use crate::mirror::Mirrors;
use crate::models::{BreakerFigures, REMOTE_DEVICE, Roster, is_needed, showing_figures};
use crate::partition::{Partition, Partitions};
use crate::pipeline::{Census, Supervisor, Tally, WindowCensus};
use crate::telemetry::Health;

pub struct Observer {
    pub node: NodeStatus,
    /// Whether the ports speak TLS.
    pub tls: bool,
    /// The names of the engine's devices.
    pub devices: Vec<String>,
    pub engine: Engine,
    pub metadata: Metadata,
    pub partitions: Partitions,
    pub roster: Arc<Roster>,
    pub supervisor: Arc<Supervisor>,
    pub context: Context,
    pub backups: Backups,
    pub mirrors: Mirrors,
    /// Set once the node has applied the manifest it was started with.
    pub started: Arc<SetOnce<()>>,
}

/// One node's part of the status.
#[derive(Serialize, Deserialize)]
pub(super) struct Share {
    pub topics: BTreeMap<TopicId, Vec<Reading<Size>>>,
    pub models: Vec<ModelStatus>,
    pub pipelines: BTreeMap<PipelineId, Work>,
    /// Its replicas that are, each with the cause.
    #[serde(default)]
    pub damaged: Vec<(PartitionId, String)>,
    #[serde(default)]
    pub holdings: Holdings,
}

/// What one replica says of its partition.
#[derive(Serialize, Deserialize)]
pub(super) struct Reading<T> {
    pub index: u32,
    pub end: i64,
    pub leads: bool,
    pub figures: T,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Size {
    pub records: i64,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Backlog {
    pub lag: i64,
    pub dropped: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Work {
    pub health: Health,
    /// The input partitions that this node works.
    pub running: Vec<u32>,
    pub inputs: Vec<Reading<Backlog>>,
    #[serde(default)]
    pub recent: Tally,
    /// The watermarks of its redrive.
    #[serde(default)]
    pub redriven: Vec<(PartitionId, Offset)>,
    #[serde(default)]
    pub queue: Census,
    #[serde(default)]
    pub windows: WindowCensus,
}

impl Observer {
    pub(super) fn share(&self, catalog: &Catalog) -> Share {
        let size = |partition: &Partition, end| Size {
            records: end - partition.start_offset().0,
            bytes: partition.size_bytes(),
        };
        Share {
            topics: catalog.topics.values().map(|topic| (topic.id, self.read(topic, size))).collect(),
            models: self.models(catalog).into_iter().map(|model| self.with_outage(model)).collect(),
            pipelines: catalog.pipelines.values().map(|it| (it.id, self.work(catalog, it))).collect(),
            damaged: self.partitions.damaged(),
            holdings: Holdings::of(&self.context, catalog),
        }
    }

    /// Those that this node needs, as far as loading goes. A broken model must not make the log's node unready.
    pub(super) fn models(&self, catalog: &Catalog) -> Vec<ModelStatus> {
        let needed = catalog.models.values().filter(|model| is_needed(catalog, &model.name, self.roster.labels()));
        let needed = Vec::from_iter(needed);
        let showing = showing_figures(&needed);
        needed.iter().map(|model| self.model(model, showing.contains(&model.name))).collect()
    }

    pub(super) fn breakers(&self, catalog: &Catalog) -> Vec<(Name, BreakerFigures)> {
        let read = |name: &Name| Some((name.clone(), self.roster.get(name).ok()?.model.breaker()));
        catalog.models.keys().filter_map(read).collect()
    }

    fn with_outage(&self, mut model: ModelStatus) -> ModelStatus {
        if let Some(outage) = self.roster.get(&model.name).ok().and_then(|loaded| loaded.model.outage()) {
            let failed = Health::Failed { error: format!("the model {outage}") };
            let healths = model.replicas.iter_mut().map(|replica| &mut replica.health).chain([&mut model.health]);
            healths.filter(|health| **health == Health::Running).for_each(|health| health.clone_from(&failed));
        }
        model
    }

    fn read<T>(&self, topic: &Topic, figures: impl Fn(&Partition, i64) -> T) -> Vec<Reading<T>> {
        let read = |partition: Partition| {
            let (index, end, leads) = (partition.id().index, partition.end_offset().0, partition.serving().is_some());
            Reading { index, end, leads, figures: figures(&partition, end) }
        };
        topic.partitions().filter_map(|id| self.partitions.get(id)).map(read).collect()
    }

    fn work(&self, catalog: &Catalog, pipeline: &Pipeline) -> Work {
        let backlog = |input: &Partition, end: i64| {
            let progress = input.progress(pipeline.id);
            let watermark = progress.as_ref().map_or(input.start_offset(), |progress| progress.watermark);
            // The watermark is read after the end, and may have passed it since.
            Backlog { lag: (end - watermark.0).max(0), dropped: progress.map_or(0, |progress| progress.dropped) }
        };
        Work {
            health: self.supervisor.health(&pipeline.name),
            running: self.supervisor.running(pipeline.id),
            inputs: self.read(&catalog.topics[&pipeline.spec.input], backlog),
            recent: self.supervisor.recent(&pipeline.name),
            redriven: self.supervisor.redriven(catalog, pipeline.id),
            queue: self.supervisor.census(pipeline.id),
            windows: self.supervisor.windows(&pipeline.name),
        }
    }

    fn model(&self, model: &Model, shows_figures: bool) -> ModelStatus {
        let shown = |stats| if shows_figures { stats } else { ModelStats::default() };
        let (node, found) = (self.metadata.node(), self.roster.get(&model.name));
        let present = |Replica { device, failure, stats }| {
            let health = failure.map_or(Health::Running, |error| Health::Failed { error });
            ReplicaStatus::new(node, device, health, shown(stats))
        };
        let absent = |device: &String, health: &Health| {
            ReplicaStatus::new(node, device.clone(), health.clone(), ModelStats::default())
        };
        let replicas = match &found {
            Ok(loaded) => loaded.model.replicas().into_iter().map(present).collect(),
            Err(health) if model.spec.source.is_remote() => vec![absent(&REMOTE_DEVICE.to_owned(), health)],
            Err(health) => self.devices.iter().map(|device| absent(device, health)).collect(),
        };
        let loaded = found.ok();
        ModelStatus {
            task: loaded.as_ref().map(|loaded| loaded.model.task()),
            version: loaded.as_ref().map(|loaded| loaded.version.to_string()),
            stats: loaded.map(|loaded| shown(loaded.model.stats())).unwrap_or_default(),
            ..ModelStatus::of(model, replicas)
        }
    }
}

impl ModelStatus {
    /// A model serves as long as any of its replicas does.
    pub(super) fn of(model: &Model, replicas: Vec<ReplicaStatus>) -> ModelStatus {
        let reason = match model.owner {
            Some(_) => "no pipeline that can run asks it, so it is not loaded",
            None => "no node that is up may run its pipelines",
        };
        let unwanted = || Health::Waiting { reason: reason.to_owned() };
        ModelStatus {
            name: model.name.clone(),
            source: model.weights().spec.source.to_string(),
            base: model.spec.base.clone(),
            adapter: model.base.is_some().then(|| model.spec.source.to_string()),
            health: replicas.iter().map(|replica| replica.health.clone()).min().unwrap_or_else(unwanted),
            task: None,
            version: None,
            replicas,
            stats: ModelStats::default(),
        }
    }
}
