//! The routes that remove a node, and that follow its departure.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::error::{ErrorBody, ErrorKind};
use super::outlook::{Outlook, Replicas};
use super::wording::{nodes, partitions};
use crate::cluster::catalog::{Catalog, CatalogError, Topic};
use crate::cluster::{GroupId, Metadata, MetadataError, NodeId};
use crate::manifest::HostPort;

/// How long an obstacle must last to be believed. A node that stalls looks dead for a moment.
const OBSTACLE_PATIENCE: Duration = Duration::from_secs(4);
const RECHECK_PERIOD: Duration = Duration::from_millis(200);
/// How long a question about a departure is held, in the hope that the answer becomes "gone".
const HOLD: Duration = Duration::from_secs(1);
const METADATA: &str = "the cluster's metadata";

#[derive(Serialize, Deserialize)]
pub struct Departure {
    pub cluster: Uuid,
    pub gone: bool,
    /// How many partitions still count on the node.
    pub replicas: usize,
    /// What must change before it can go, other than the passing of time.
    pub obstacle: Option<String>,
    /// The HTTP addresses of the nodes that stay.
    pub staying: Vec<HostPort>,
}

/// Why a node cannot be taken out safely.
#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error(
        "it is down, and holds the only replica of {0}. Start it again; if its disk is lost, so is that partition, \
         and the topic must be deleted"
    )]
    OnlyReplica(String),
    #[error(
        "{group} has no majority, with {} down. Bring back what is down; \
         if it is lost for good, see `fatwood cluster recover`", nodes(.down)
    )]
    NoMajority { group: String, down: Vec<NodeId> },
    #[error("{group} would have no majority without it, with {} down. Start or remove what is down first", nodes(.down))]
    Needed { group: String, down: Vec<NodeId> },
}

/// Starts a departure. Asked again, it only tells how far that has come.
pub async fn start(State(metadata): State<Metadata>, Path(node): Path<NodeId>) -> Result<Json<Departure>, ErrorBody> {
    let refusal =
        |kind, reason: &dyn std::fmt::Display| ErrorBody::new(kind, format!("cannot remove node {node}: {reason}"));
    metadata.sync().await.map_err(|error| match error {
        MetadataError::NoMajority => {
            let (group, down) = (METADATA.to_owned(), Outlook::of(&metadata).down());
            refusal(ErrorKind::NoMajority, &Obstacle::NoMajority { group, down })
        }
        error => error.into(),
    })?;
    if metadata.catalog().staying().any(|(staying, _)| staying == node) {
        let deadline = Instant::now() + OBSTACLE_PATIENCE;
        while let Some(obstacle) = obstacle(&Outlook::of(&metadata), node) {
            if Instant::now() >= deadline {
                return Err(refusal(ErrorKind::Conflict, &obstacle));
            }
            sleep(RECHECK_PERIOD).await;
        }
        let dismiss = |catalog: &Catalog| if has_left(catalog, node) { Ok(Vec::new()) } else { catalog.dismiss(node) };
        metadata.update(|catalog| Ok((dismiss(catalog)?, ()))).await?;
    }
    departure(&metadata, node).map(Json)
}

/// Needs no majority. A node that is itself leaving gets to answer "gone" before it stops.
pub async fn follow(State(metadata): State<Metadata>, Path(node): Path<NodeId>) -> Result<Json<Departure>, ErrorBody> {
    let mut catalogs = metadata.watch();
    let is_told = tokio::select! {
        biased;
        () = metadata.peers().removed(), if node == metadata.node() => true,
        () = async { drop(catalogs.wait_for(|catalog| has_left(catalog, node)).await) } => false,
        () = sleep(HOLD) => false,
    };
    let known = departure(&metadata, node)?;
    Ok(Json(if is_told { Departure { gone: true, replicas: 0, obstacle: None, ..known } } else { known }))
}

fn departure(metadata: &Metadata, node: NodeId) -> Result<Departure, ErrorBody> {
    let outlook = Outlook::of(metadata);
    let gone = has_left(&outlook.catalog, node);
    if !gone && !outlook.catalog.nodes.contains_key(&node) {
        return Err(CatalogError::UnknownNode(node).into());
    }
    Ok(Departure {
        cluster: metadata.cluster_id(),
        gone,
        replicas: if gone { 0 } else { outlook.replicas_on(node) },
        obstacle: if gone { None } else { delay(&outlook, node) },
        staying: outlook.catalog.staying().map(|(_, profile)| profile.http.clone()).collect(),
    })
}

/// Ids are given in order, from 1.
fn has_left(catalog: &Catalog, node: NodeId) -> bool {
    (NodeId(1)..=catalog.last_node()).contains(&node) && !catalog.nodes.contains_key(&node)
}

fn obstacle(outlook: &Outlook, node: NodeId) -> Option<Obstacle> {
    let of_topics = outlook.catalog.topics.values().flat_map(|topic| {
        let groups = topic.partitions().zip(outlook.partitions_of(topic));
        groups.map(|(id, group)| (id.into(), group, format!("partition {} of topic {:?}", id.index, topic.name)))
    });
    let mut groups = [(GroupId::Metadata, &outlook.metadata, METADATA.to_owned())].into_iter().chain(of_topics);
    groups.find_map(|(id, group, name)| obstacle_in(outlook, node, id, group, name))
}

fn obstacle_in(outlook: &Outlook, node: NodeId, id: GroupId, replicas: &Replicas, group: String) -> Option<Obstacle> {
    let Outlook { picture, .. } = outlook;
    // Once a node is leaving, the placement no longer shows what it had. If it died as the leader, its last word does.
    let last_word = picture.last_report(node).and_then(|report| report.claims.get(&id));
    let voters = match (replicas.leader, last_word) {
        (Some(_), _) => replicas.voters.clone(),
        (None, Some(claim)) => claim.voters.clone(),
        (None, None) => BTreeSet::from_iter(replicas.placed.iter().copied()),
    };
    if !voters.contains(&node) && !replicas.includes(node) {
        return None;
    }
    let down = Vec::from_iter(voters.iter().copied().filter(|&voter| !picture.is_up(voter)));
    let is_majority = |count: usize| 2 * count > voters.len();
    let up = voters.len() - down.len();
    if down == [node] && voters.len() == 1 && replicas.placed_learners.is_empty() {
        Some(Obstacle::OnlyReplica(group))
    } else if !is_majority(up) {
        Some(Obstacle::NoMajority { group, down })
    } else if !voters.contains(&node) || down.contains(&node) {
        None
    } else if !down.is_empty() && !is_majority(up - 1) {
        Some(Obstacle::Needed { group, down })
    } else {
        // A sole voter hands its vote over, if any node is there to take it.
        let mut heirs = outlook.catalog.staying().map(|(heir, _)| heir).filter(|&heir| heir != node).peekable();
        let has_none = heirs.peek().is_some() && !heirs.any(|heir| picture.is_up(heir));
        has_none.then(|| Obstacle::Needed { group, down: outlook.down() })
    }
}

/// What holds up a departure that has begun.
fn delay(outlook: &Outlook, node: NodeId) -> Option<String> {
    let held = outlook.partitions().chain([&outlook.metadata]).filter(|group| group.voters.contains(&node));
    let heirs = BTreeSet::from_iter(held.flat_map(|group| group.placed.iter().filter(|it| !group.voters.contains(it))));
    let absent = Vec::from_iter(outlook.down().into_iter().filter(|down| heirs.contains(down)));
    match obstacle(outlook, node) {
        Some(obstacle @ (Obstacle::OnlyReplica(_) | Obstacle::NoMajority { .. })) => Some(obstacle.to_string()),
        _ if !absent.is_empty() => {
            Some(format!("replicas must move to {}. Start or remove what is down", nodes(&absent)))
        }
        _ => {
            let is_offline = |topic: &&Topic| outlook.partitions_of(topic).iter().any(|group| group.leader.is_none());
            let topic = outlook.catalog.topics.values().find(is_offline)?;
            Some(format!("there is no leader for {}, first in topic {:?}", partitions(outlook.offline()), topic.name))
        }
    }
}
