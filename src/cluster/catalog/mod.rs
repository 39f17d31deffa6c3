//! The cluster's metadata as a plain value: its nodes, topics, models, pipelines and users, and where each belongs.
//!
//! A planner checks a request against the catalog and returns [`Change`]s. Applying them checks nothing, so an
//! old entry means the same to every later release.

pub mod access;
mod ids;
mod news;
mod nodes;
mod placement;
mod plan;
mod recovery;
mod redrive;
mod spread;
mod summary;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::access::{Access, AccessChange};
use super::NodeId;
use crate::manifest::{KeyError, ModelSpec, Name, PipelineSpec, Start, Suggestion, TopicSettings};
pub use ids::{PartitionId, PipelineId, TopicId};
pub use nodes::{Member, NODES_MAX, Profile};
pub use placement::Placement;
pub use redrive::{Redrive, RedriveProgress, Redrives};
pub use summary::{Action, Kind, Summary};

pub const PARTITIONS_TOTAL_MAX: u64 = 10_000;
/// Enough for every topic to be deleted before a node gets round to removing the first.
const DELETED_TOPICS_MAX: usize = PARTITIONS_TOTAL_MAX as usize;
const PRODUCER_IDS_PER_BLOCK: i64 = 1000;
/// More updates than can pass while a node finds out what became of its own.
const STAMPS_MAX: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Catalog {
    pub cluster_id: Uuid,
    /// Counts the updates.
    pub version: u64,
    pub nodes: BTreeMap<NodeId, Member>,
    pub topics: BTreeMap<Name, Topic>,
    pub models: BTreeMap<Name, Model>,
    pub pipelines: BTreeMap<Name, Pipeline>,
    pub redrives: BTreeMap<PipelineId, Redrives>,
    pub access: Arc<Access>,
    /// The latest to be deleted. Only their records may be removed: any other topic may be newer than this catalog.
    deleted_topics: VecDeque<TopicId>,
    producer_ids_reserved: i64,
    last_node: NodeId,
    metadata: Placement,
    placements: BTreeMap<TopicId, Arc<[Placement]>>,
    /// The ids of the latest updates, up to `version`.
    stamps: VecDeque<u64>,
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
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "changes are few, and live only until they are applied")]
pub enum Change {
    NameCluster(Uuid),
    PutTopic(Topic),
    PutModel(Model),
    PutPipeline(Box<Pipeline>),
    Remove(Kind, Name),
    ReserveProducerIds { until: i64 },
    PutNode(NodeId, Member),
    RemoveNode(NodeId),
    PlaceMetadata(Placement),
    Place(TopicId, Arc<[Placement]>),
    Stamp(Stamp),
    SkipNodeIds { last: NodeId },
    Inherit(Box<Catalog>),
    Access(AccessChange),
    PutRedrives(PipelineId, Redrives),
}

/// Ends an update. One that was planned on a catalog that another has changed since is passed over.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    /// What the catalog's version becomes.
    pub version: u64,
    /// Random, so that its proposer can tell whether it was the one.
    pub id: u64,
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
    #[error("replication is 1, 3 or 5, not {0}: an even number of replicas survives no more than one fewer")]
    Replication(u8),
    #[error("no node {0} in this cluster; `fatwood status` lists them")]
    UnknownNode(NodeId),
    #[error("node {0} is the only one that stays, so it cannot be removed")]
    LastNode(NodeId),
    #[error("a cluster has at most {NODES_MAX} nodes")]
    TooManyNodes,
    #[error("pipeline {0:?} is still redriving its former dead-letter topic; try again when that has finished")]
    Redriving(Name),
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
    /// Where its outcomes go: the dead letters, the output, and the routes' outputs.
    pub fn sinks(&self) -> impl Iterator<Item = &Name> {
        [&self.dead_letter].into_iter().chain(self.spec.outputs())
    }

    /// Its sinks, and the topic for its tokens.
    pub fn written(&self) -> impl Iterator<Item = &Name> {
        self.sinks().chain(&self.spec.token_output)
    }

    /// Everything in a partition that was added later is newer than the pipeline, so none of it is skipped.
    pub fn start_of(&self, input: PartitionId) -> Start {
        if input.index < self.first_partitions { self.spec.start } else { Start::Earliest }
    }

    fn uses(&self, topic: &Name) -> bool {
        self.spec.input == *topic || self.written().any(|it| it == topic) || self.former_sinks.contains(topic)
    }
}

impl Catalog {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::NameCluster(id) => self.cluster_id = id,
            Change::PutTopic(topic) => drop(self.topics.insert(topic.name.clone(), topic)),
            Change::PutModel(model) => drop(self.models.insert(model.name.clone(), model)),
            Change::PutPipeline(pipeline) => {
                self.pipelines.insert(pipeline.name.clone(), *pipeline);
                self.forget_redrives_of_deleted();
            }
            Change::PutRedrives(pipeline, redrives) => drop(self.redrives.insert(pipeline, redrives)),
            Change::Remove(Kind::Topic, name) => {
                let Some(topic) = self.topics.remove(&name) else { return };
                self.placements.remove(&topic.id);
                self.deleted_topics.push_back(topic.id);
                self.deleted_topics.drain(..self.deleted_topics.len().saturating_sub(DELETED_TOPICS_MAX));
            }
            Change::Remove(Kind::Model, name) => drop(self.models.remove(&name)),
            Change::Remove(Kind::Pipeline, name) => {
                self.pipelines.remove(&name);
                self.forget_redrives_of_deleted();
            }
            Change::ReserveProducerIds { until } => self.producer_ids_reserved = until,
            Change::PutNode(node, member) => {
                self.last_node = self.last_node.max(node);
                self.nodes.insert(node, member);
            }
            Change::RemoveNode(node) => drop(self.nodes.remove(&node)),
            Change::SkipNodeIds { last } => self.last_node = last,
            Change::Inherit(catalog) => *self = *catalog,
            Change::Access(change) => Arc::make_mut(&mut self.access).apply(change),
            Change::PlaceMetadata(placement) => self.metadata = placement,
            Change::Place(topic, placements) => drop(self.placements.insert(topic, placements)),
            Change::Stamp(stamp) => {
                self.version = stamp.version;
                self.stamps.push_back(stamp.id);
                self.stamps.drain(..self.stamps.len().saturating_sub(STAMPS_MAX));
            }
        }
    }

    /// Whether the update with this stamp was applied. `None` if its turn has not come, or was too long ago.
    pub fn has_applied(&self, stamp: Stamp) -> Option<bool> {
        let updates_since = self.version.checked_sub(stamp.version)?;
        Some(*self.stamps.iter().nth_back(updates_since as usize)? == stamp.id)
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

    /// A partition, as users know it.
    pub fn partition_name(&self, id: PartitionId) -> String {
        self.topic_by_id(id.topic).map_or_else(|| id.to_string(), |topic| format!("{}/{}", topic.name, id.index))
    }

    pub fn has_deleted(&self, id: TopicId) -> bool {
        self.deleted_topics.contains(&id)
    }

    /// Plans a topic that a user asked for.
    pub fn create_topic(&self, name: Name, settings: TopicSettings) -> Result<Vec<Change>, CatalogError> {
        if name.is_internal() {
            return Err(CatalogError::Internal(name));
        }
        let changes = self.create_internal_topic(name, settings)?;
        self.check_room(settings.partitions)?;
        Ok(changes)
    }

    /// Plans a topic whose name may be a reserved one. Those do not count towards the limit on partitions.
    pub fn create_internal_topic(&self, name: Name, settings: TopicSettings) -> Result<Vec<Change>, CatalogError> {
        if self.topics.contains_key(&name) {
            return Err(CatalogError::TopicExists(name));
        }
        check_settings(&settings)?;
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
            Kind::Model => pipeline.spec.uses_model(&name),
            Kind::Pipeline => false,
        });
        match user {
            Some(pipeline) => Err(CatalogError::InUse { kind, name, pipeline: pipeline.name.clone() }),
            None => Ok(vec![Change::Remove(kind, name)]),
        }
    }

    /// Plans nothing if the pipeline is that way already.
    pub fn set_paused(&self, name: &str, paused: bool) -> Result<Vec<Change>, CatalogError> {
        let pipeline = &self.pipelines[self.find(Kind::Pipeline, name)?];
        let change = || Change::PutPipeline(Box::new(Pipeline { paused, ..pipeline.clone() }));
        Ok(Vec::from_iter((pipeline.paused != paused).then(change)))
    }

    /// Lets go of the topics that `started` wrote before an edit, now that its runners have fenced them. A redrive
    /// keeps them until it has finished, since it may read one and have written any.
    pub fn release_former_sinks(&self, started: &Pipeline) -> Vec<Change> {
        let is_current = self.pipelines.get(&started.name) == Some(started);
        if started.former_sinks.is_empty() || !is_current || self.redrive(started.id).is_some() {
            return Vec::new();
        }
        vec![Change::PutPipeline(Box::new(Pipeline { former_sinks: BTreeSet::new(), ..started.clone() }))]
    }

    pub fn reserve_producer_ids(&self) -> (Vec<Change>, Range<i64>) {
        let block = self.producer_ids_reserved..self.producer_ids_reserved + PRODUCER_IDS_PER_BLOCK;
        (vec![Change::ReserveProducerIds { until: block.end }], block)
    }

    pub fn find(&self, kind: Kind, name: &str) -> Result<&Name, CatalogError> {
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
        let counts =
            self.topics.values().filter(|topic| !topic.name.is_internal()).map(|topic| topic.settings.partitions);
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
    if settings.replication.is_multiple_of(2) || settings.replication > TopicSettings::REPLICATION_MAX {
        return Err(CatalogError::Replication(settings.replication));
    }
    Ok(())
}
