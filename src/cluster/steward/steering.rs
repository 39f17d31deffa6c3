//! How a leader moves its group to where the catalog places it, one safe step at a time.

use std::collections::BTreeSet;

use super::watch::{Act, Scene};
use crate::cluster::catalog::Placement;
use crate::cluster::group::{Members, Role};
use crate::cluster::view::{Phase, Report};
use crate::cluster::{GroupId, NodeId};

pub(super) struct Steering<'a> {
    pub scene: &'a Scene<'a>,
    pub placement: &'a Placement,
    pub in_sync: &'a BTreeSet<NodeId>,
}

impl Steering<'_> {
    pub fn next(&self) -> Option<Act> {
        let picture = self.scene.picture;
        let own = picture.heard(picture.node)?;
        if own.phase == Phase::Stopping {
            return self
                .heirs()
                .chain(self.members().voters.iter().copied())
                .find(|&node| self.can_lead(node))
                .map(Act::HandOver);
        }
        if own.disk_full
            && self.placement.voters.contains(&picture.node)
            && let Some(heir) = self.heirs().find(|&node| self.can_lead(node))
        {
            return Some(Act::HandOver(heir));
        }
        // An older catalog could undo what a newer one has asked for.
        if picture.all_heard().any(|(_, report)| report.catalog > own.catalog) {
            return None;
        }
        let step = self.drop_lacking().or_else(|| self.add_learners()).or_else(|| self.promote());
        let step = step.or_else(|| self.demote()).or_else(|| self.drop_learners());
        // A stand-in gives way only to the preferred leader, since every move holds clients up.
        let choices = if self.placement.voters.contains(&picture.node) { 1 } else { usize::MAX };
        let heir = || self.heirs().take(choices).find(|&node| self.can_lead(node));
        step.map(Act::Reshape).or_else(|| heir().map(Act::HandOver))
    }

    /// Whether nothing is left to do, except for nodes that are down.
    pub fn has_arrived(&self) -> bool {
        let members = self.members();
        let in_place = |node| self.in_sync.contains(&node) || self.scene.present(node).is_none();
        self.placement.members().chain(members.voters.iter().copied()).all(in_place) && self.next().is_none()
    }

    fn members(&self) -> &Members {
        &self.scene.standing.members
    }

    fn heirs(&self) -> impl Iterator<Item = NodeId> {
        self.placement.voters.iter().copied()
    }

    fn can_lead(&self, node: NodeId) -> bool {
        // A leader with a full disk still serves reads, which is more than one that is going does.
        let stays = self.scene.picture.heard(self.scene.picture.node).is_some_and(|own| own.phase != Phase::Stopping)
            && self.placement.voters.contains(&self.scene.picture.node);
        let has_room = |report: &Report| !report.disk_full || !stays;
        let serves = self.scene.present(node).is_some_and(|report| report.phase == Phase::Serving && has_room(report));
        serves
            && node != self.scene.picture.node
            && self.members().voters.contains(&node)
            && self.in_sync.contains(&node)
    }

    /// The members without `node`, unless the rest could not commit.
    fn without(&self, node: NodeId) -> Option<Members> {
        let mut members = self.members().clone();
        members.voters.remove(&node);
        members.learners.remove(&node);
        (node != self.scene.picture.node && members.has_majority(|voter| self.in_sync.contains(&voter)))
            .then_some(members)
    }

    /// A node that has lost its replica, or part of it, has forgotten what it acknowledged. It must leave, and start as a learner.
    fn drop_lacking(&self) -> Option<Members> {
        let lacking = self.scene.picture.all_heard().filter(|(_, report)| report.lacking.contains(&self.scene.id));
        let Role::Leader { reverted, .. } = &self.scene.standing.role else { return None };
        let forgetful = lacking.map(|(node, _)| node).chain(reverted.iter().copied());
        forgetful.filter(|&node| self.members().includes(node)).find_map(|node| self.without(node))
    }

    fn add_learners(&self) -> Option<Members> {
        let has_replica = |node| {
            self.scene.picture.heard(node).is_some_and(|report| match self.scene.id {
                GroupId::Metadata => true,
                id => report.partitions >= self.placement.revision && !report.lacking.contains(&id),
            })
        };
        let mut members = self.members().clone();
        members
            .learners
            .extend(self.placement.members().filter(|&node| !self.members().includes(node) && has_replica(node)));
        (members != *self.members()).then_some(members)
    }

    /// Waits until all the new voters are in sync, so that a group passes quickly through an even number of them.
    fn promote(&self) -> Option<Members> {
        let new = Vec::from_iter(self.heirs().filter(|node| !self.members().voters.contains(node)));
        let (mut members, first) = (self.members().clone(), *new.first()?);
        members.learners.remove(&first);
        members.voters.insert(first);
        let ready = |node: &NodeId| self.in_sync.contains(node) && self.members().learners.contains(node);
        (new.iter().all(ready) && members.has_majority(|voter| self.in_sync.contains(&voter))).then_some(members)
    }

    fn demote(&self) -> Option<Members> {
        let voters = &self.members().voters;
        if !self.heirs().all(|node| voters.contains(&node)) {
            return None;
        }
        let mut surplus = voters.iter().copied().filter(|node| !self.placement.voters.contains(node));
        surplus.find_map(|node| {
            let mut members = self.without(node)?;
            members.learners.extend(self.placement.learners.get(&node));
            Some(members)
        })
    }

    fn drop_learners(&self) -> Option<Members> {
        let mut members = self.members().clone();
        members.learners.retain(|&node| self.placement.includes(node));
        (members != *self.members()).then_some(members)
    }
}
