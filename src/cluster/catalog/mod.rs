//! The cluster's metadata as a plain value: its nodes, topics, models, pipelines and users, and where each belongs.
//!
//! A planner checks a request against the catalog and returns [`Change`]s. Applying them checks nothing, so an
//! old entry means the same to every later release.

pub mod access;
mod adapters;
mod aides;
mod bulletin;
mod change;
mod deletion;
mod error;
mod ids;
mod implied;
mod indexes;
mod lineage;
mod memory;
mod mirrors;
mod news;
mod nodes;
mod placement;
mod plan;
mod recovery;
mod redrive;
mod replays;
mod requests;
mod runs;
pub mod schemas;
mod sources;
mod spread;
mod summary;
mod tables;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::access::Access;
use self::schemas::Schemas;
use super::NodeId;
use crate::manifest::{ModelSpec, Name, PipelineSpec, Start, Suggestion, TopicSettings};
pub use aides::{Aide, AideError, Chore, Occasion, Rerun};
pub use bulletin::{Bulletin, Milestone};
pub use change::{Change, Stamp};
pub use error::CatalogError;
pub use ids::{PartitionId, PipelineId, TopicId};
pub use indexes::{Generation, Index};
pub use lineage::{Lineage, Move, Standing, SteerError, VariantId, Version};
pub use mirrors::{Flow, Likeness, Mirror};
pub use nodes::{Member, NODES_MAX, Profile};
pub use placement::Placement;
pub use redrive::{Redrive, RedriveProgress, Redrives};
pub use replays::{Judge, Replay, ReplayState, ReplayTerms};
pub use runs::{Marks, Point, Run, RunProgress, RunReport, RunState, Shift, Syllabus};
pub use summary::{Action, Kind, Summary};
pub use tables::Table;

pub const PARTITIONS_TOTAL_MAX: u64 = 10_000;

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
    pub mirrors: BTreeMap<Name, Mirror>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tables: BTreeMap<Name, Table>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub indexes: BTreeMap<Name, Index>,
    pub redrives: BTreeMap<PipelineId, Redrives>,
    pub access: Arc<Access>,
    #[serde(serialize_with = "Schemas::serialize_once")]
    pub schemas: Arc<Schemas>,
    lineages: BTreeMap<PipelineId, Lineage>,
    replays: BTreeMap<PipelineId, Vec<Replay>>,
    runs: BTreeMap<PipelineId, Vec<Run>>,
    /// Those that follow the first `bulletins_told`.
    bulletins: VecDeque<Bulletin>,
    bulletins_told: u64,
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
    /// The hub's commit, or a digest of the folder. An adapter's is that of its own files.
    pub revision: String,
    /// The model under an adapter, as it was when that was applied or tuned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<Box<Model>>,
    /// The pipeline for which it was tuned or restored. `None` for one that a manifest declares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<PipelineId>,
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
    /// Those that took its results before an edit. They may have been deleted since.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub former_outputs: BTreeSet<TopicId>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// `None` for one that a manifest declares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aide: Option<Aide>,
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
    pub fn topic_by_id(&self, id: TopicId) -> Option<&Topic> {
        self.topics.values().find(|topic| topic.id == id)
    }

    /// Each once: the pipeline's outputs, and those that it had before.
    pub fn result_topics(&self, pipeline: &Pipeline) -> Vec<&Topic> {
        let former = pipeline.former_outputs.iter().filter_map(|&id| self.topic_by_id(id));
        pipeline.spec.outputs().map(|name| &self.topics[name]).chain(former).collect()
    }

    /// A partition, as users know it.
    pub fn partition_name(&self, id: PartitionId) -> String {
        self.topic_by_id(id.topic).map_or_else(|| id.to_string(), |topic| format!("{}/{}", topic.name, id.index))
    }

    pub fn has_deleted(&self, id: TopicId) -> bool {
        self.deleted_topics.contains(&id)
    }

    pub fn pipeline(&self, name: &str) -> Result<&Pipeline, CatalogError> {
        Ok(&self.pipelines[self.find(Kind::Pipeline, name)?])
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
            Kind::Mirror => among(&self.mirrors, kind, name),
            Kind::Table => among(&self.tables, kind, name),
            Kind::Index => among(&self.indexes, kind, name),
        }
    }
}
