//! `GET /api/cluster`: every replicated log, as this node sees it.

use axum::extract::State;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};

use super::outlook::{Outlook, Replicas};
use super::rights::sees_topic;
use crate::auth::Pass;
use crate::cluster::{Metadata, NodeId};
use crate::manifest::Name;

#[derive(Serialize, Deserialize)]
pub struct Replication {
    pub nodes: Vec<NodeId>,
    /// Whether every group is where it belongs, with its preferred leader and every replica in sync.
    pub settled: bool,
    pub metadata: Replicas,
    pub partitions: Vec<PartitionReplicas>,
}

#[derive(Serialize, Deserialize)]
pub struct PartitionReplicas {
    pub topic: Name,
    pub partition: u32,
    #[serde(flatten)]
    pub replicas: Replicas,
}

pub async fn show(State(metadata): State<Metadata>, pass: Extension<Pass>) -> Json<Replication> {
    let outlook = Outlook::of(&metadata);
    let mut partitions = Vec::new();
    for topic in outlook.catalog.topics.values().filter(|topic| sees_topic(&pass, &topic.name)) {
        let row = |(partition, replicas)| PartitionReplicas { topic: topic.name.clone(), partition, replicas };
        partitions.extend((0..).zip(outlook.partitions_of(topic).iter().cloned()).map(row));
    }
    let (nodes, settled) = (outlook.catalog.nodes.keys().copied().collect(), outlook.is_in_place());
    Json(Replication { nodes, settled, metadata: outlook.metadata, partitions })
}
