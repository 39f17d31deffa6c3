//! A snapshot of the whole cluster: its nodes, topics, models and pipelines. The field names are the JSON keys.

mod gather;
mod survival;
mod text;

use std::collections::BTreeSet;

use fatwood_engine::{ModelStats, Task};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::cluster::NodeId;
use crate::manifest::{HostPort, Name, TopicSettings};
use crate::telemetry::Health;

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub cluster: ClusterStatus,
    /// The node that answers comes first.
    pub nodes: Vec<MemberStatus>,
    pub topics: Vec<TopicStatus>,
    pub models: Vec<ModelStatus>,
    pub pipelines: Vec<PipelineStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct ClusterStatus {
    pub id: Uuid,
    /// Whether the node that answers reaches a majority.
    pub majority: bool,
    /// Whether every node serves, and every replica is in its place and in sync.
    pub settled: bool,
    /// How many more nodes, whichever they are, can be lost with every partition still served.
    pub spare_nodes: usize,
    /// The same in a sentence, with the nodes that it hangs on.
    pub summary: String,
}

/// What a node knows of itself before it has heard from any other.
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
pub struct MemberStatus {
    /// What is not known of a node that is down is empty.
    #[serde(flatten)]
    pub node: NodeStatus,
    pub state: NodeState,
    pub peer: Option<HostPort>,
    pub labels: BTreeSet<Name>,
    pub replicas: usize,
    pub leaders: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Up,
    Starting,
    Stopping,
    /// It is being removed, whether it runs or not.
    Leaving,
    /// It answers other nodes, but not this one.
    Unreachable,
    Down,
}

#[derive(Serialize, Deserialize)]
pub struct TopicStatus {
    pub name: Name,
    #[serde(flatten)]
    pub settings: TopicSettings,
    /// How many partitions are not being served.
    pub offline: u32,
    /// How many are served, but have a replica that is down or behind.
    pub under_replicated: u32,
    /// These two count one replica of each partition.
    pub records: i64,
    pub bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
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

#[derive(Clone, Serialize, Deserialize)]
pub struct ReplicaStatus {
    pub node: NodeId,
    pub device: String,
    #[serde(flatten)]
    pub health: Health,
    /// 0 unless the model generates.
    pub kv_cache_tokens: u64,
    #[serde(skip)]
    pub stats: ModelStats,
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
    pub runners: Vec<Runners>,
}

/// The partitions of a pipeline's input that one node works.
#[derive(Serialize, Deserialize)]
pub struct Runners {
    pub node: NodeId,
    pub partitions: Vec<u32>,
}
