//! The cluster as one node sees it at one moment. It only steers: no promise rests on its being right.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Claim, Report};
use crate::cluster::{GroupId, NodeId};

#[derive(Clone, Debug)]
pub struct Picture {
    pub node: NodeId,
    /// This node's too.
    pub(super) sightings: BTreeMap<NodeId, Sighting>,
}

#[derive(Clone, Debug)]
pub(super) struct Sighting {
    pub report: Arc<Report>,
    /// When it stopped answering, if it has.
    pub lost: Option<Instant>,
}

impl Picture {
    /// A picture in which `node` hears exactly the nodes in `reports`.
    pub fn new(node: NodeId, reports: impl IntoIterator<Item = (NodeId, Report)>) -> Picture {
        let sight = |(node, report)| (node, Sighting { report: Arc::new(report), lost: None });
        Picture { node, sightings: reports.into_iter().map(sight).collect() }
    }

    /// The current report of a node that answers this one, or is this one.
    pub fn heard(&self, node: NodeId) -> Option<&Report> {
        self.sightings.get(&node).filter(|sighting| sighting.lost.is_none()).map(|sighting| &*sighting.report)
    }

    pub fn all_heard(&self) -> impl Iterator<Item = (NodeId, &Report)> {
        self.sightings
            .iter()
            .filter(|(_, sighting)| sighting.lost.is_none())
            .map(|(&node, sighting)| (node, &*sighting.report))
    }

    /// What a node last said, however long ago.
    pub fn last_report(&self, node: NodeId) -> Option<&Report> {
        self.sightings.get(&node).map(|sighting| &*sighting.report)
    }

    /// How long ago a node that was heard stopped answering.
    pub fn silence(&self, node: NodeId) -> Option<Duration> {
        self.sightings.get(&node)?.lost.map(|lost| lost.elapsed())
    }

    /// Whether this node hears it, or hears one that does. Clients may well reach a node that this one cannot.
    pub fn is_up(&self, node: NodeId) -> bool {
        self.all_heard().any(|(heard, report)| heard == node || report.hears.contains(&node))
    }

    /// Whom to send a group's requests to.
    pub fn leader(&self, group: impl Into<GroupId>) -> Option<(NodeId, &Claim)> {
        let group = group.into();
        let up = self.sightings.iter().filter(|&(&node, sighting)| sighting.lost.is_none() || self.is_up(node));
        newest(up.map(|(&node, sighting)| (node, &*sighting.report)), group).filter(|(_, claim)| claim.ready)
    }

    /// The newest claim of any node, up or not.
    pub fn last_claim(&self, group: impl Into<GroupId>) -> Option<&Claim> {
        Some(newest(self.sightings.iter().map(|(&node, sighting)| (node, &*sighting.report)), group.into())?.1)
    }

    /// The newest claim among the nodes that this one hears, ready or not.
    pub fn heard_claim(&self, group: impl Into<GroupId>) -> Option<(NodeId, &Claim)> {
        newest(self.all_heard(), group.into())
    }
}

fn newest<'a>(reports: impl Iterator<Item = (NodeId, &'a Report)>, group: GroupId) -> Option<(NodeId, &'a Claim)> {
    let claims = reports.filter_map(|(node, report)| Some((node, report.claims.get(&group)?)));
    claims.max_by_key(|(_, claim)| claim.term)
}
