//! What the metadata's log holds, and what applying it does.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::access::AccessChange;
use super::runs::{self, Run};
use super::schemas::SchemaChange;
use super::{
    Bulletin, Catalog, Index, Kind, Lineage, Member, Mirror, Model, PARTITIONS_TOTAL_MAX, Pipeline, PipelineId,
    Placement, Redrives, Replay, Table, Topic, TopicId,
};
use crate::cluster::NodeId;
use crate::manifest::Name;

/// Enough for every topic to be deleted before a node gets round to removing the first.
const DELETED_TOPICS_MAX: usize = PARTITIONS_TOTAL_MAX as usize;
/// More updates than can pass while a node finds out what became of its own.
const STAMPS_MAX: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "changes are few, and live only until they are applied")]
pub enum Change {
    NameCluster(Uuid),
    PutTopic(Topic),
    PutModel(Model),
    PutPipeline(Box<Pipeline>),
    PutMirror(Box<Mirror>),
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
    Schemas(SchemaChange),
    PutRedrives(PipelineId, Redrives),
    PutLineage(PipelineId, Lineage),
    PutReplays(PipelineId, Vec<Replay>),
    PutRun(PipelineId, Run),
    Announce(Bulletin),
    Told { serial: u64 },
    PutTable(Table),
    PutIndex(Box<Index>),
}

/// Ends an update. One that was planned on a catalog that another has changed since is passed over.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    /// What the catalog's version becomes.
    pub version: u64,
    /// Random, so that its proposer can tell whether it was the one.
    pub id: u64,
}

impl Catalog {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::NameCluster(id) => self.cluster_id = id,
            Change::PutTopic(topic) => drop(self.topics.insert(topic.name.clone(), topic)),
            Change::PutModel(model) => drop(self.models.insert(model.name.clone(), model)),
            Change::PutPipeline(pipeline) => {
                self.pipelines.insert(pipeline.name.clone(), *pipeline);
                self.forget_deleted_pipelines();
            }
            Change::PutMirror(mirror) => drop(self.mirrors.insert(mirror.name.clone(), *mirror)),
            Change::PutTable(table) => drop(self.tables.insert(table.name.clone(), table)),
            Change::PutIndex(index) => drop(self.indexes.insert(index.name.clone(), *index)),
            Change::PutRedrives(pipeline, redrives) => drop(self.redrives.insert(pipeline, redrives)),
            Change::PutLineage(pipeline, lineage) => drop(self.lineages.insert(pipeline, lineage)),
            Change::PutReplays(pipeline, replays) => drop(self.replays.insert(pipeline, replays)),
            Change::PutRun(pipeline, run) => runs::put(self.runs.entry(pipeline).or_default(), run),
            Change::Announce(bulletin) => self.post(bulletin),
            Change::Told { serial } => self.note_told(serial),
            Change::Remove(Kind::Topic, name) => {
                let Some(topic) = self.topics.remove(&name) else { return };
                self.placements.remove(&topic.id);
                self.deleted_topics.push_back(topic.id);
                self.deleted_topics.drain(..self.deleted_topics.len().saturating_sub(DELETED_TOPICS_MAX));
            }
            Change::Remove(Kind::Model, name) => drop(self.models.remove(&name)),
            Change::Remove(Kind::Mirror, name) => drop(self.mirrors.remove(&name)),
            Change::Remove(Kind::Table, name) => drop(self.tables.remove(&name)),
            Change::Remove(Kind::Index, name) => drop(self.indexes.remove(&name)),
            Change::Remove(Kind::Pipeline, name) => {
                self.pipelines.remove(&name);
                self.forget_deleted_pipelines();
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
            Change::Schemas(change) => Arc::make_mut(&mut self.schemas).apply(change),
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

    fn forget_deleted_pipelines(&mut self) {
        let is_known = |id: &PipelineId| self.pipelines.values().any(|pipeline| pipeline.id == *id);
        self.redrives.retain(|id, _| is_known(id));
        self.replays.retain(|id, _| is_known(id));
        self.lineages.retain(|id, _| is_known(id));
        self.runs.retain(|id, _| is_known(id));
    }
}
