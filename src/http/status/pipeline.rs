//! A pipeline's row in the status.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::RecentWork;
use super::service::ServiceStatus;
use crate::cluster::NodeId;
use crate::cluster::catalog::{Aide, Chore, RedriveProgress};
use crate::context::memory::MemoryStatus;
use crate::manifest::{CacheSpec, Format, Guard, Lookup, Name, OutputSchema, RetrieveSpec};
use crate::pipeline::WindowStatus;
use crate::telemetry::Health;

#[derive(Serialize, Deserialize)]
pub struct PipelineStatus {
    pub name: Name,
    pub input: Name,
    pub output: Name,
    pub dead_letter: Name,
    pub model: Option<Name>,
    #[serde(flatten)]
    pub health: Health,
    /// Input records above the committed watermarks.
    pub lag: i64,
    pub dropped: u64,
    /// `None` unless one is under way.
    #[serde(default)]
    pub redrive: Option<RedriveProgress>,
    pub runners: Vec<Runners>,
    #[serde(default)]
    pub format: Format,
    #[serde(default)]
    pub prompt: Option<String>,
    #[serde(default)]
    pub recent: RecentWork,
    #[serde(default)]
    pub filter: Option<String>,
    #[serde(default)]
    pub value: Option<String>,
    #[serde(default)]
    pub reject: Option<String>,
    #[serde(default)]
    pub routes: Vec<RouteStatus>,
    #[serde(default)]
    pub guards: Vec<Guard>,
    #[serde(default)]
    pub token_output: Option<Name>,
    #[serde(default)]
    pub cache: Option<CacheSpec>,
    #[serde(default)]
    pub output_schema: Option<OutputSchema>,
    #[serde(default)]
    pub service: ServiceStatus,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub windows: Option<WindowStatus>,
    #[serde(default)]
    pub feedback: Option<Name>,
    #[serde(default)]
    pub aide: Option<AideStatus>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lookup: BTreeMap<String, Lookup>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retrieve: Option<RetrieveSpec>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<MemoryStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct AideStatus {
    /// The pipeline that it works for, or the index.
    pub of: Name,
    pub role: AideRole,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AideRole {
    Join,
    Replay,
    Shadow,
    Embed,
}

impl AideStatus {
    pub(super) fn new(aide: &Aide) -> AideStatus {
        let role = match &aide.chore {
            Chore::Join => AideRole::Join,
            Chore::Rerun(rerun) if rerun.replay().is_some() => AideRole::Replay,
            Chore::Rerun(_) => AideRole::Shadow,
            Chore::Embed => AideRole::Embed,
        };
        AideStatus { of: aide.of.clone(), role }
    }
}

#[derive(Serialize, Deserialize)]
pub struct RouteStatus {
    /// `None` for a user who may not see it.
    pub when: Option<String>,
    pub output: Name,
}

/// The partitions of a pipeline's input that one node works.
#[derive(Serialize, Deserialize)]
pub struct Runners {
    pub node: NodeId,
    pub partitions: Vec<u32>,
}
