//! What a node tells the others about itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::cluster::catalog::PipelineId;
use crate::cluster::{GroupId, NodeId, Term};
use crate::manifest::{HostPort, Name};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub release: String,
    pub device: String,
    /// Its gRPC port, if it has one.
    pub grpc: Option<HostPort>,
    pub phase: Phase,
    /// The version of the catalog that it has.
    pub catalog: u64,
    /// The version of the catalog that its partitions are in step with. 0 until it has opened them.
    pub partitions: u64,
    /// The version of the catalog that its runners are in step with, but for `loading`. 0 until it has begun.
    pub pipelines: u64,
    /// The models that it is still fetching or loading.
    pub loading: BTreeSet<Name>,
    /// The pipelines that it can run: its labels allow them, and it has their models loaded.
    pub crews: BTreeSet<PipelineId>,
    /// Whether it has too little disk left to take producers' records.
    pub disk_full: bool,
    /// The other nodes that answer it.
    pub hears: BTreeSet<NodeId>,
    /// Groups that are placed on it, and of which it has no replica. It may have lost one, and with it a vote.
    pub lacking: Arc<BTreeSet<GroupId>>,
    /// The groups that it leads. This stands in for all their heartbeats.
    pub claims: Arc<BTreeMap<GroupId, Claim>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Starting,
    /// It serves clients, so it may be handed leadership.
    Serving,
    Stopping,
}

/// A leader's account of its group. It is made only while the leader hears a majority.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub term: Term,
    /// Whether it has applied all that earlier leaders committed.
    pub ready: bool,
    pub voters: BTreeSet<NodeId>,
    /// With those whose removal has not committed yet.
    pub learners: BTreeSet<NodeId>,
    /// The term and the index of the last committed change of members.
    pub members_at: (Term, u64),
    /// The members that answer, and hold all that was committed a few seconds ago. The leader is one.
    pub in_sync: BTreeSet<NodeId>,
    /// Of the placement that the leader is working towards.
    pub revision: u64,
}

impl Claim {
    pub fn includes(&self, node: NodeId) -> bool {
        self.voters.contains(&node) || self.learners.contains(&node)
    }
}
