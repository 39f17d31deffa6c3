//! The routes that show the cluster, and that add and remove nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use serde::{Deserialize, Serialize};

use super::error::{ErrorBody, ErrorKind};
use crate::cluster::catalog::{Catalog, Placement};
use crate::cluster::view::Picture;
use crate::cluster::{GroupId, Metadata, NodeId, Term};
use crate::manifest::Name;

/// Every replicated log, as this node sees it.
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

/// As the leader has them. Without a leader, only `placed` is known.
#[derive(Default, Serialize, Deserialize)]
pub struct Replicas {
    pub leader: Option<NodeId>,
    pub epoch: Option<Term>,
    pub voters: BTreeSet<NodeId>,
    pub learners: BTreeSet<NodeId>,
    pub in_sync: BTreeSet<NodeId>,
    /// The voters that it should have, the preferred leader first.
    pub placed: Vec<NodeId>,
    pub settled: bool,
}

impl Replicas {
    fn of(group: GroupId, catalog: &Catalog, picture: &Picture) -> Replicas {
        let unplaced = Placement::default();
        let placement = catalog.placement(group).unwrap_or(&unplaced);
        let placed = placement.voters.clone();
        let Some((leader, claim)) = picture.leader(group) else { return Replicas { placed, ..Replicas::default() } };
        let in_place = claim.voters == BTreeSet::from_iter(placed.clone()) && claim.learners == placement.learners;
        Replicas {
            leader: Some(leader),
            epoch: Some(claim.term),
            voters: claim.voters.clone(),
            learners: claim.learners.clone(),
            in_sync: claim.in_sync.clone(),
            settled: in_place && placed.first() == Some(&leader) && claim.in_sync == placement.members().collect(),
            placed,
        }
    }
}

impl Replication {
    pub fn of(metadata: &Metadata) -> Replication {
        let (catalog, picture) = (metadata.catalog(), metadata.view().picture());
        let ids = catalog.topics.values().flat_map(|topic| topic.partitions().map(move |id| (topic, id)));
        let partitions = Vec::from_iter(ids.map(|(topic, id)| PartitionReplicas {
            topic: topic.name.clone(),
            partition: id.index,
            replicas: Replicas::of(id.into(), &catalog, &picture),
        }));
        let metadata = Replicas::of(GroupId::Metadata, &catalog, &picture);
        let is_current = picture.all_heard().all(|(_, report)| report.partitions == catalog.version);
        let settled = is_current && metadata.settled && partitions.iter().all(|partition| partition.replicas.settled);
        Replication { nodes: catalog.nodes.keys().copied().collect(), settled, metadata, partitions }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenOptions {
    life_seconds: u64,
}

#[derive(Serialize, Deserialize)]
pub struct JoinToken {
    pub token: String,
}

pub async fn show(State(metadata): State<Metadata>) -> Json<Replication> {
    Json(Replication::of(&metadata))
}

pub async fn token(
    State(metadata): State<Metadata>,
    Query(options): Query<TokenOptions>,
) -> Result<Json<JoinToken>, ErrorBody> {
    let token = metadata.peers().token(Duration::from_secs(options.life_seconds));
    let portless = "this node has no peer port, because the default one was taken; restart it with --peer";
    Ok(Json(JoinToken { token: token.ok_or_else(|| ErrorBody::new(ErrorKind::Conflict, portless))?.to_string() }))
}

pub async fn remove(State(metadata): State<Metadata>, Path(node): Path<NodeId>) -> Result<Json<()>, ErrorBody> {
    let dismissed = metadata.update(|catalog| Ok((catalog.dismiss(node)?, ()))).await;
    dismissed.map(Json).map_err(|error| ErrorBody::new(ErrorKind::Conflict, error))
}
