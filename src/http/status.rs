//! A snapshot of the node: its topics, models and pipelines.

use std::sync::Arc;

use fatwood_engine::{ModelStats, PAGE_TOKENS, Replica, Task};
use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;

use crate::cluster::Metadata;
use crate::cluster::catalog::{Catalog, Model, Pipeline, Topic};
use crate::manifest::{Name, TopicSettings};
use crate::models::Roster;
use crate::partition::{Partition, Partitions};
use crate::pipeline::Supervisor;
use crate::telemetry::Health;

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub nodes: Vec<NodeStatus>,
    pub topics: Vec<TopicStatus>,
    pub models: Vec<ModelStatus>,
    pub pipelines: Vec<PipelineStatus>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NodeStatus {
    pub id: u64,
    pub version: String,
    /// The advertised address, or else the one it listens on.
    pub kafka: String,
    pub http: String,
    pub device: String,
}

#[derive(Serialize, Deserialize)]
pub struct TopicStatus {
    pub name: Name,
    #[serde(flatten)]
    pub settings: TopicSettings,
    /// How many partitions are not being served.
    pub offline: u32,
    pub records: i64,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct ModelStatus {
    pub name: Name,
    pub source: String,
    #[serde(flatten)]
    pub health: Health,
    pub task: Option<Task>,
    pub version: Option<String>,
    pub replicas: Vec<ReplicaStatus>,
    #[serde(skip)]
    pub stats: ModelStats,
}

#[derive(Serialize, Deserialize)]
pub struct ReplicaStatus {
    pub device: String,
    #[serde(flatten)]
    pub health: Health,
    /// 0 unless the model generates.
    pub kv_cache_tokens: u64,
    #[serde(skip)]
    pub stats: ModelStats,
}

impl ReplicaStatus {
    fn absent(device: &str, health: &Health) -> Self {
        Self { device: device.to_owned(), health: health.clone(), kv_cache_tokens: 0, stats: ModelStats::default() }
    }
}

impl From<Replica> for ReplicaStatus {
    fn from(Replica { device, failure, stats }: Replica) -> Self {
        let health = failure.map_or(Health::Running, |error| Health::Failed { error });
        Self { device, health, kv_cache_tokens: stats.kv_pages_total * PAGE_TOKENS as u64, stats }
    }
}

#[derive(Serialize, Deserialize)]
pub struct PipelineStatus {
    pub name: Name,
    pub input: Name,
    pub output: Name,
    pub dead_letter: Name,
    pub model: Name,
    #[serde(flatten)]
    pub health: Health,
    /// Input records above the committed watermarks.
    pub lag: i64,
    pub dropped: u64,
}

pub struct Observer {
    pub node: NodeStatus,
    /// The names of the engine's devices.
    pub devices: Vec<String>,
    pub metadata: Metadata,
    pub partitions: Partitions,
    pub roster: Arc<Roster>,
    pub supervisor: Arc<Supervisor>,
    /// Set once the node has applied the manifest it was started with.
    pub started: Arc<SetOnce<()>>,
}

impl Observer {
    pub fn status(&self) -> Status {
        let catalog = self.metadata.catalog();
        Status {
            nodes: vec![self.node.clone()],
            topics: catalog.topics.values().map(|topic| self.topic(topic)).collect(),
            models: catalog.models.values().map(|model| self.model(model)).collect(),
            pipelines: catalog.pipelines.values().map(|pipeline| self.pipeline(&catalog, pipeline)).collect(),
        }
    }

    /// Why the node is not ready, if it is not.
    pub fn unready(&self) -> Option<String> {
        let Status { topics, models, .. } = self.status();
        let topic = topics.iter().find(|topic| topic.offline > 0);
        let model = models.iter().find(|model| model.health != Health::Running);
        topic
            .map(|topic| format!("topic {:?} has offline partitions", topic.name))
            .or(model.map(|model| format!("model {:?} is not loaded", model.name)))
            .or((!self.started.initialized()).then(|| "the node is starting".to_owned()))
    }

    fn open(&self, topic: &Topic) -> Vec<Partition> {
        topic.partitions().filter_map(|id| self.partitions.get(id)).collect()
    }

    fn topic(&self, topic: &Topic) -> TopicStatus {
        let open = self.open(topic);
        TopicStatus {
            name: topic.name.clone(),
            settings: topic.settings,
            offline: topic.settings.partitions - open.len() as u32,
            records: open.iter().map(|partition| partition.end_offset() - partition.start_offset()).sum(),
            bytes: open.iter().map(Partition::size_bytes).sum(),
        }
    }

    fn model(&self, model: &Model) -> ModelStatus {
        let found = self.roster.get(&model.name);
        let loaded = found.as_ref().ok();
        let replicas: Vec<_> = match &found {
            Ok(loaded) => loaded.model.replicas().into_iter().map(ReplicaStatus::from).collect(),
            Err(health) => self.devices.iter().map(|device| ReplicaStatus::absent(device, health)).collect(),
        };
        // A model serves as long as any of its replicas does.
        let healthiest = replicas.iter().map(|replica| replica.health.clone()).min();
        ModelStatus {
            name: model.name.clone(),
            source: model.spec.source.to_string(),
            task: loaded.map(|loaded| loaded.model.task()),
            version: loaded.map(|loaded| loaded.version.to_string()),
            stats: loaded.map(|loaded| loaded.model.stats()).unwrap_or_default(),
            health: healthiest.unwrap_or(Health::Starting),
            replicas,
        }
    }

    fn pipeline(&self, catalog: &Catalog, pipeline: &Pipeline) -> PipelineStatus {
        let (mut lag, mut dropped) = (0, 0);
        for input in self.open(&catalog.topics[&pipeline.spec.input]) {
            let progress = input.progress(pipeline.id);
            lag += input.end_offset() - progress.as_ref().map_or(input.start_offset(), |progress| progress.watermark);
            dropped += progress.map_or(0, |progress| progress.dropped);
        }
        PipelineStatus {
            name: pipeline.name.clone(),
            input: pipeline.spec.input.clone(),
            output: pipeline.spec.output.clone(),
            dead_letter: pipeline.dead_letter.clone(),
            model: pipeline.spec.model.clone(),
            health: self.supervisor.health(&pipeline.name),
            lag,
            dropped,
        }
    }
}
