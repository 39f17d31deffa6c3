//! What this node should do about its replica of one partition. It does no I/O.

use std::collections::BTreeSet;

use crate::cluster::NodeId;
use crate::cluster::catalog::Placement;
use crate::cluster::view::Claim;

#[derive(Debug, PartialEq)]
pub(super) enum Duty {
    /// Needs no replica. If it has one, the group has finished with it.
    None,
    /// Has a replica. If its log is empty it starts the group with these voters, or without any waits to be filled.
    Hold { founders: BTreeSet<NodeId> },
    /// Should have one, but the group may be counting on one that it has lost. Its leader must drop this node first.
    Lack,
}

pub(super) struct Holder {
    pub node: NodeId,
    /// No other node could hold a replica.
    pub is_alone: bool,
    /// Up to this version of the catalog, it has made every replica that it is a founder of.
    pub founded: u64,
}

impl Holder {
    /// `claim` is that of a leader which this node hears, and which is ready.
    pub fn duty(&self, placement: &Placement, claim: Option<&Claim>, has_folder: bool) -> Duty {
        let is_placed = placement.includes(self.node);
        let unneeded = claim.filter(|claim| !claim.includes(self.node));
        if self.is_alone {
            Duty::Hold { founders: BTreeSet::from([self.node]) }
        } else if placement.born > self.founded && placement.founders.contains(&self.node) {
            Duty::Hold { founders: placement.founders.clone() }
        } else if has_folder && !is_placed && unneeded.is_some_and(|claim| claim.revision == placement.revision) {
            Duty::None
        } else if has_folder || is_placed && unneeded.is_some() {
            Duty::Hold { founders: BTreeSet::new() }
        } else if is_placed {
            Duty::Lack
        } else {
            Duty::None
        }
    }
}
