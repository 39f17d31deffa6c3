//! The cluster's metadata as a plain value: its topics, models and pipelines.
//!
//! A planner checks a request against the catalog and returns [`Change`]s. Once committed, they apply without
//! conditions, so an old entry means the same to every later release.

mod ids;
mod plan;
mod summary;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::manifest::{KeyError, ModelSpec, Name, PipelineSpec, Start, Suggestion, TopicSettings};
pub use ids::{PartitionId, PipelineId, TopicId};
pub use summary::{Action, Kind, Summary};

pub const PARTITIONS_TOTAL_MAX: u64 = 10_000;
/// Enough for every topic to be deleted before a node gets round to removing the first.
const DELETED_TOPICS_MAX: usize = PARTITIONS_TOTAL_MAX as usize;
const PRODUCER_IDS_PER_BLOCK: i64 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub cluster_id: Uuid,
    pub topics: BTreeMap<Name, Topic>,
    pub models: BTreeMap<Name, Model>,
    pub pipelines: BTreeMap<Name, Pipeline>,
    /// The latest to be deleted. Only their records may be removed: any other topic may be newer than this catalog.
    deleted_topics: VecDeque<TopicId>,
    producer_ids_reserved: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Name,
    pub settings: TopicSettings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub name: Name,
    pub spec: ModelSpec,
    /// The hub's commit, or a digest of the folder.
    pub revision: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pipeline {
    pub id: PipelineId,
    pub name: Name,
    pub spec: PipelineSpec,
    pub dead_letter: Name,
    /// How many partitions the input had when the pipeline was made.
    pub first_partitions: u32,
    /// Topics written before an edit. Until the runners have fenced them, only they know what they have settled.
    pub former_sinks: BTreeSet<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    NameCluster(Uuid),
    PutTopic(Topic),
    PutModel(Model),
    PutPipeline(Box<Pipeline>),
    Remove(Kind, Name),
    ReserveProducerIds { until: i64 },
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CatalogError {
    #[error("topic {0:?} already exists")]
    TopicExists(Name),
    #[error("no {kind} {name:?}{suggestion}")]
    Unknown { kind: Kind, name: String, suggestion: Suggestion },
    #[error("{kind} {name:?} is used by pipeline {pipeline:?}; delete that pipeline first")]
    InUse { kind: Kind, name: Name, pipeline: Name },
    #[error("the topic name {0:?} is reserved for Fatwood's own use")]
    Internal(Name),
    #[error("a topic has 1 to {max} partitions, not {0}", max = TopicSettings::PARTITIONS_MAX)]
    PartitionCount(u32),
    #[error("that would make {0} partitions in all, and the limit is {PARTITIONS_TOTAL_MAX}")]
    TooManyPartitions(u64),
    #[error("the limit on a batch is 1 to {max} bytes, not {0}", max = TopicSettings::BATCH_BYTES_MAX)]
    BatchBytes(usize),
    #[error(transparent)]
    Manifest(#[from] KeyError),
}

impl Topic {
    fn new(name: Name, settings: TopicSettings) -> Topic {
        Topic { id: TopicId::random(), name, settings }
    }

    pub fn partition(&self, index: u32) -> Option<PartitionId> {
        (index < self.settings.partitions).then_some(PartitionId { topic: self.id, index })
    }

    pub fn partitions(&self) -> impl Iterator<Item = PartitionId> + use<> {
        let topic = self.id;
        (0..self.settings.partitions).map(move |index| PartitionId { topic, index })
    }

    /// The partition of this topic that takes the outcomes of `input`.
    pub fn sink_for(&self, input: PartitionId) -> PartitionId {
        PartitionId { topic: self.id, index: input.index % self.settings.partitions }
    }
}

impl Pipeline {
    pub fn sinks(&self) -> [&Name; 2] {
        [&self.spec.output, &self.dead_letter]
    }

    /// Everything in a partition that was added later is newer than the pipeline, so none of it is skipped.
    pub fn start_of(&self, input: PartitionId) -> Start {
        if input.index < self.first_partitions { self.spec.start } else { Start::Earliest }
    }

    fn uses(&self, topic: &Name) -> bool {
        self.spec.input == *topic || self.sinks().contains(&topic) || self.former_sinks.contains(topic)
    }
}

impl Catalog {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::NameCluster(id) => self.cluster_id = id,
            Change::PutTopic(topic) => drop(self.topics.insert(topic.name.clone(), topic)),
            Change::PutModel(model) => drop(self.models.insert(model.name.clone(), model)),
            Change::PutPipeline(pipeline) => drop(self.pipelines.insert(pipeline.name.clone(), *pipeline)),
            Change::Remove(Kind::Topic, name) => {
                self.deleted_topics.extend(self.topics.remove(&name).map(|topic| topic.id));
                self.deleted_topics.drain(..self.deleted_topics.len().saturating_sub(DELETED_TOPICS_MAX));
            }
            Change::Remove(Kind::Model, name) => drop(self.models.remove(&name)),
            Change::Remove(Kind::Pipeline, name) => drop(self.pipelines.remove(&name)),
            Change::ReserveProducerIds { until } => self.producer_ids_reserved = until,
        }
    }

    /// What this catalog would become.
    pub fn after(&self, changes: Vec<Change>) -> Catalog {
        let mut catalog = self.clone();
        changes.into_iter().for_each(|change| catalog.apply(change));
        catalog
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Topic> {
        self.topics.values().find(|topic| topic.id == id)
    }

    pub fn has_deleted(&self, id: TopicId) -> bool {
        self.deleted_topics.contains(&id)
    }

    /// Plans a topic that a user asked for.
    pub fn create_topic(&self, name: Name, settings: TopicSettings) -> Result<Vec<Change>, CatalogError> {
        if name.is_internal() {
            return Err(CatalogError::Internal(name));
        }
        self.create_internal_topic(name, settings)
    }

    /// Plans a topic whose name may be a reserved one.
    pub fn create_internal_topic(&self, name: Name, settings: TopicSettings) -> Result<Vec<Change>, CatalogError> {
        if self.topics.contains_key(&name) {
            return Err(CatalogError::TopicExists(name));
        }
        check_settings(&settings)?;
        self.check_room(settings.partitions)?;
        Ok(vec![Change::PutTopic(Topic::new(name, settings))])
    }

    pub fn delete_topic(&self, name: &str) -> Result<Vec<Change>, CatalogError> {
        self.delete(Kind::Topic, name)
    }

    pub fn delete(&self, kind: Kind, name: &str) -> Result<Vec<Change>, CatalogError> {
        let name = self.find(kind, name)?.clone();
        if kind == Kind::Topic && name.is_internal() {
            return Err(CatalogError::Internal(name));
        }
        let user = self.pipelines.values().find(|pipeline| match kind {
            Kind::Topic => pipeline.uses(&name),
            Kind::Model => pipeline.spec.model == name,
            Kind::Pipeline => false,
        });
        match user {
            Some(pipeline) => Err(CatalogError::InUse { kind, name, pipeline: pipeline.name.clone() }),
            None => Ok(vec![Change::Remove(kind, name)]),
        }
    }

    /// Lets go of the topics that `started` wrote before an edit, now that its runners have fenced them.
    pub fn release_former_sinks(&self, started: &Pipeline) -> Vec<Change> {
        if started.former_sinks.is_empty() || self.pipelines.get(&started.name) != Some(started) {
            return Vec::new();
        }
        vec![Change::PutPipeline(Box::new(Pipeline { former_sinks: BTreeSet::new(), ..started.clone() }))]
    }

    pub fn reserve_producer_ids(&self) -> (Vec<Change>, Range<i64>) {
        let block = self.producer_ids_reserved..self.producer_ids_reserved + PRODUCER_IDS_PER_BLOCK;
        (vec![Change::ReserveProducerIds { until: block.end }], block)
    }

    fn find(&self, kind: Kind, name: &str) -> Result<&Name, CatalogError> {
        fn among<'a, T>(known: &'a BTreeMap<Name, T>, kind: Kind, name: &str) -> Result<&'a Name, CatalogError> {
            known.get_key_value(name).map(|(name, _)| name).ok_or_else(|| {
                let suggestion = Suggestion::among(name, known.keys().map(Name::as_str));
                CatalogError::Unknown { kind, name: name.to_owned(), suggestion }
            })
        }
        match kind {
            Kind::Topic => among(&self.topics, kind, name),
            Kind::Model => among(&self.models, kind, name),
            Kind::Pipeline => among(&self.pipelines, kind, name),
        }
    }

    fn check_room(&self, more: u32) -> Result<(), CatalogError> {
        let counts = self.topics.values().map(|topic| topic.settings.partitions);
        let total: u64 = counts.chain([more]).map(u64::from).sum();
        if total > PARTITIONS_TOTAL_MAX { Err(CatalogError::TooManyPartitions(total)) } else { Ok(()) }
    }
}

fn check_settings(settings: &TopicSettings) -> Result<(), CatalogError> {
    if !(1..=TopicSettings::PARTITIONS_MAX).contains(&settings.partitions) {
        return Err(CatalogError::PartitionCount(settings.partitions));
    }
    if !(1..=TopicSettings::BATCH_BYTES_MAX).contains(&settings.max_batch_bytes) {
        return Err(CatalogError::BatchBytes(settings.max_batch_bytes));
    }
    Ok(())
}
