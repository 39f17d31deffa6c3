//! A snapshot of the whole cluster: its nodes, and all that is declared on it. The field names are the JSON keys.

mod context;
mod context_text;
mod gather;
mod mirrors;
mod pipeline;
mod recent;
mod screen;
mod service;
mod survival;
mod text;

use std::collections::BTreeSet;

use fatwood_engine::{ModelStats, PAGE_TOKENS, Task};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::context::Holdings;
use self::context::{IndexStatus, TableStatus};
pub use self::pipeline::PipelineStatus;
use self::pipeline::{AideStatus, RouteStatus, Runners};
pub use self::recent::RecentWork;
pub use self::text::table;
use crate::cluster::NodeId;
use crate::cluster::catalog::schemas::Usage;
use crate::manifest::{HostPort, Name, TopicSettings};
use crate::mirror::MirrorStatus;
use crate::telemetry::Health;

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub cluster: ClusterStatus,
    /// The node that answers comes first.
    pub nodes: Vec<MemberStatus>,
    /// Fatwood's own come last.
    pub topics: Vec<TopicStatus>,
    pub models: Vec<ModelStatus>,
    pub pipelines: Vec<PipelineStatus>,
    #[serde(default)]
    pub tables: Vec<TableStatus>,
    #[serde(default)]
    pub indexes: Vec<IndexStatus>,
    /// `None` while it holds no schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub registry: Option<Usage>,
    /// Only an admin sees any.
    #[serde(default)]
    pub mirrors: Vec<MirrorStatus>,
    /// Whether the ports of the node that answers speak TLS.
    #[serde(default)]
    pub tls: bool,
    #[serde(default)]
    pub visitor: Visitor,
}

/// Whoever asked.
#[derive(Default, Serialize, Deserialize)]
pub struct Visitor {
    /// `None` on a node that is open to all.
    pub user: Option<String>,
    pub admin: bool,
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
    /// The summary, with no topic named.
    #[serde(skip)]
    unnamed_summary: String,
}

/// What a node knows of itself before it has heard from any other.
#[derive(Clone, Serialize, Deserialize)]
pub struct NodeStatus {
    pub id: u64,
    pub version: String,
    /// The advertised address, or else the one it listens on.
    pub kafka: String,
    pub http: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grpc: Option<HostPort>,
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
    pub settings: Settings,
    /// How many partitions are not being served.
    pub offline: u32,
    /// How many are served, but have a replica that is down or behind.
    pub under_replicated: u32,
    /// These three count one replica of each partition.
    pub records: i64,
    pub bytes: Option<u64>,
    /// All the records that it has ever taken.
    #[serde(default)]
    pub appended: i64,
    #[serde(default)]
    pub internal: bool,
    /// By whoever asked.
    #[serde(default)]
    pub readable: bool,
    #[serde(default)]
    pub writable: bool,
    /// The first few replicas that are.
    #[serde(default)]
    pub damaged: Vec<Damage>,
}

#[derive(Serialize, Deserialize)]
pub struct Damage {
    pub partition: u32,
    pub node: NodeId,
    pub error: String,
}

/// As much of a topic's settings as a user may see.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(untagged)]
#[allow(clippy::large_enum_variant, reason = "most statuses have every topic whole")]
pub enum Settings {
    Shape(Shape),
    Whole(TopicSettings),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shape {
    partitions: u32,
    replication: u8,
}

impl Settings {
    pub fn partitions(self) -> u32 {
        match self {
            Settings::Shape(Shape { partitions, .. }) | Settings::Whole(TopicSettings { partitions, .. }) => partitions,
        }
    }

    pub fn whole(self) -> Option<TopicSettings> {
        if let Settings::Whole(whole) = self { Some(whole) } else { None }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ModelStatus {
    pub name: Name,
    /// Of the weights.
    pub source: String,
    /// For an adapter, the model that it runs on and where it comes from itself.
    #[serde(default)]
    pub base: Option<Name>,
    #[serde(default)]
    pub adapter: Option<String>,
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
    #[serde(default)]
    pub kv_cache_tokens_used: u64,
    /// Requests in its batch.
    #[serde(default)]
    pub running: u64,
    #[serde(skip)]
    pub stats: ModelStats,
}

impl ReplicaStatus {
    pub(super) fn new(node: NodeId, device: String, health: Health, stats: ModelStats) -> ReplicaStatus {
        let [kv_cache_tokens, kv_cache_tokens_used] =
            [stats.kv_pages_total, stats.kv_pages_used].map(|pages| pages * PAGE_TOKENS as u64);
        ReplicaStatus { node, device, health, kv_cache_tokens, kv_cache_tokens_used, running: stats.running, stats }
    }
}
