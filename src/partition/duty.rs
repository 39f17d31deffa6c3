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
    /// Should have one, and the group is known not to count on any.
    Refill,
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
        } else if has_folder {
            Duty::Hold { founders: BTreeSet::new() }
        } else if is_placed && unneeded.is_some() {
            Duty::Refill
        } else if is_placed {
            Duty::Lack
        } else {
            Duty::None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Term;

    const HOLDER: Holder = Holder { node: NodeId(1), is_alone: false, founded: 5 };

    fn nodes<T: FromIterator<NodeId>>(ids: &[u64]) -> T {
        ids.iter().copied().map(NodeId).collect()
    }

    fn placed(voters: &[u64], born: u64) -> Placement {
        Placement { voters: nodes(voters), founders: nodes(&[1, 2, 3]), born, revision: 9, ..Placement::default() }
    }

    fn claim(voters: &[u64], revision: u64) -> Claim {
        let (learners, in_sync) = Default::default();
        let term = Term(2);
        Claim { term, ready: true, voters: nodes(voters), learners, members_at: (term, 4), in_sync, revision }
    }

    #[test]
    fn a_founder_founds_once_and_after_that_a_missing_folder_is_a_loss() {
        assert_eq!(HOLDER.duty(&placed(&[1, 2, 3], 6), None, false), Duty::Hold { founders: nodes(&[1, 2, 3]) });
        let old = placed(&[1, 2, 3], 5);
        assert_eq!(HOLDER.duty(&old, None, false), Duty::Lack);
        assert_eq!(HOLDER.duty(&old, Some(&claim(&[1, 2, 3], 9)), false), Duty::Lack);
        assert_eq!(HOLDER.duty(&old, Some(&claim(&[2, 3], 9)), false), Duty::Refill);
    }

    #[test]
    fn a_replica_is_kept_until_a_leader_that_knows_of_its_move_does_without_it() {
        let (moved, kept) = (placed(&[2, 3, 4], 5), Duty::Hold { founders: BTreeSet::new() });
        assert_eq!(HOLDER.duty(&moved, None, true), kept);
        assert_eq!(HOLDER.duty(&moved, Some(&claim(&[1, 2, 3], 9)), true), kept);
        assert_eq!(HOLDER.duty(&moved, Some(&claim(&[2, 3, 4], 8)), true), kept);
        assert_eq!(HOLDER.duty(&moved, Some(&claim(&[2, 3, 4], 9)), true), Duty::None);
    }
}
