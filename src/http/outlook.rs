//! Where every group stands, from this node's catalog and view at one moment. It asks no other node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::wording::partitions;
use crate::cluster::catalog::{Catalog, Placement, Topic, TopicId};
use crate::cluster::view::{Phase, Picture};
use crate::cluster::{GroupId, Metadata, NodeId, Term};

pub(super) struct Outlook {
    pub catalog: Arc<Catalog>,
    pub picture: Arc<Picture>,
    /// Every member, also before the catalog has arrived.
    pub nodes: BTreeSet<NodeId>,
    pub metadata: Replicas,
    partitions: BTreeMap<TopicId, Vec<Replicas>>,
}

/// A group's replicas as its leader has them. Without a leader, only `placed` is known.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Replicas {
    pub leader: Option<NodeId>,
    pub epoch: Option<Term>,
    pub voters: BTreeSet<NodeId>,
    pub learners: BTreeSet<NodeId>,
    pub in_sync: BTreeSet<NodeId>,
    /// The voters that it should have, the preferred leader first.
    pub placed: Vec<NodeId>,
    /// The learners that it should have.
    pub placed_learners: BTreeSet<NodeId>,
    pub settled: bool,
}

impl Replicas {
    fn of(group: GroupId, catalog: &Catalog, picture: &Picture) -> Replicas {
        let unplaced = Placement::default();
        let placement = catalog.placement(group).unwrap_or(&unplaced);
        let (placed, placed_learners) = (placement.voters.clone(), placement.learners.clone());
        let Some((leader, claim)) = picture.leader(group) else {
            return Replicas { placed, placed_learners, ..Replicas::default() };
        };
        let in_place = claim.voters == BTreeSet::from_iter(placed.clone()) && claim.learners == placed_learners;
        Replicas {
            leader: Some(leader),
            epoch: Some(claim.term),
            voters: claim.voters.clone(),
            learners: claim.learners.clone(),
            in_sync: claim.in_sync.clone(),
            settled: in_place && placed.first() == Some(&leader) && claim.in_sync == placement.members().collect(),
            placed,
            placed_learners,
        }
    }

    /// Whether `node` has a replica: by the leader's word, or without one by the placement.
    pub(super) fn includes(&self, node: NodeId) -> bool {
        match self.leader {
            Some(_) => self.voters.contains(&node) || self.learners.contains(&node),
            None => self.placed.contains(&node) || self.placed_learners.contains(&node),
        }
    }

    /// It has a leader, and fewer replicas in sync than it should have. One that only moves has enough throughout.
    pub(super) fn is_under_replicated(&self) -> bool {
        self.leader.is_some() && self.in_sync.len() < self.placed.len() + self.placed_learners.len()
    }
}

impl Outlook {
    pub fn of(metadata: &Metadata) -> Outlook {
        let (catalog, picture) = (metadata.catalog(), metadata.view().picture());
        let mut known = Vec::from_iter(metadata.peers().roll().borrow().addresses.keys().copied());
        known.retain(|&node| node > catalog.last_node());
        let replicas =
            |topic: &Topic| topic.partitions().map(|id| Replicas::of(id.into(), &catalog, &picture)).collect();
        Outlook {
            nodes: catalog.nodes.keys().copied().chain(known).chain([picture.node]).collect(),
            metadata: Replicas::of(GroupId::Metadata, &catalog, &picture),
            partitions: catalog.topics.values().map(|topic| (topic.id, replicas(topic))).collect(),
            catalog,
            picture,
        }
    }

    /// By index. `topic` is one of this outlook's catalog.
    pub fn partitions_of(&self, topic: &Topic) -> &[Replicas] {
        &self.partitions[&topic.id]
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Replicas> + Clone {
        self.partitions.values().flatten()
    }

    pub fn offline(&self) -> usize {
        self.partitions().filter(|group| group.leader.is_none()).count()
    }

    pub fn replicas_on(&self, node: NodeId) -> usize {
        self.partitions().filter(|group| group.includes(node)).count()
    }

    pub fn leaders_on(&self, node: NodeId) -> usize {
        self.partitions().filter(|group| group.leader == Some(node)).count()
    }

    pub fn down(&self) -> Vec<NodeId> {
        self.nodes.iter().copied().filter(|&node| !self.picture.is_up(node)).collect()
    }

    /// Whether the metadata has a leader, or enough voters to elect one.
    pub fn has_majority(&self) -> bool {
        let voters = &self.metadata.placed;
        let heard = voters.iter().filter(|&&voter| self.picture.heard(voter).is_some()).count();
        // Until it has reached a leader, a node's catalog may name the voters of long ago.
        let is_current = self.picture.heard(self.picture.node).is_some_and(|own| own.partitions > 0);
        self.metadata.leader.is_some() || is_current && 2 * heard > voters.len()
    }

    /// Whether every group is where it belongs, with its preferred leader and every replica in sync.
    pub fn is_in_place(&self) -> bool {
        let is_current = self.picture.all_heard().all(|(_, report)| report.partitions == self.catalog.version);
        is_current && self.metadata.settled && self.partitions().all(|group| group.settled)
    }

    /// Why the next node should not be stopped yet, if it should not.
    pub fn unsettled(&self) -> Option<String> {
        let trouble = |&node: &NodeId| match self.picture.heard(node).map(|report| report.phase) {
            None => Some(format!("node {node} does not answer")),
            Some(Phase::Starting) => Some(format!("node {node} is starting")),
            Some(Phase::Stopping) => Some(format!("node {node} is stopping")),
            Some(Phase::Serving) => self.catalog.nodes.get(&node)?.leaving.then(|| format!("node {node} is leaving")),
        };
        let behind = self.partitions().filter(|group| group.is_under_replicated()).count();
        self.nodes.iter().find_map(trouble).or_else(|| match (self.offline(), behind) {
            (0, 0) => (!self.is_in_place()).then(|| "replicas or leaders are moving".to_owned()),
            (0, behind) => Some(format!("a replica is behind in {}", partitions(behind))),
            (offline, _) => Some(format!("there is no leader for {}", partitions(offline))),
        })
    }
}
