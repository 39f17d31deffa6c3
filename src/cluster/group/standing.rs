//! What the steward sees of a group, and how it changes the group's members.

use std::collections::{BTreeMap, BTreeSet};

use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{EntryPayload, LogIdOptionExt, LogIndexOptionExt, Membership, Precondition};

use super::{Group, GroupError, LogId, Types};
use crate::cluster::{NodeId, Term};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Members {
    pub voters: BTreeSet<NodeId>,
    pub learners: BTreeSet<NodeId>,
}

/// Positions are counts of entries.
#[derive(Clone, Debug)]
pub struct Standing {
    pub term: Term,
    pub role: Role,
    pub members: Members,
    pub appended: u64,
    pub applied: u64,
}

#[derive(Clone, Debug)]
pub enum Role {
    Leader {
        ready: bool,
        /// How much of the log each member is known to hold.
        matched: BTreeMap<NodeId, u64>,
        /// While a change of members has not committed, those from before it.
        former: Option<Members>,
        /// The term and the index of the last change that has.
        members_at: (Term, u64),
        /// Members that have lost entries which they acknowledged. They are left out of `matched`.
        reverted: BTreeSet<NodeId>,
    },
    Follower(NodeId),
    /// It knows of no leader in its term.
    Undecided,
}

impl Members {
    pub fn includes(&self, node: NodeId) -> bool {
        self.voters.contains(&node) || self.learners.contains(&node)
    }

    pub fn has_majority(&self, counts: impl Fn(NodeId) -> bool) -> bool {
        2 * self.voters.iter().filter(|&&voter| counts(voter)).count() > self.voters.len()
    }

    fn of(stored: &StoredMembershipOf<Types>) -> Members {
        Members { voters: stored.voter_ids().collect(), learners: stored.membership().non_write_voter_ids().collect() }
    }
}

impl Group {
    /// `None` once it has stopped.
    pub(in crate::cluster) fn standing(&self) -> Option<Standing> {
        let (elected, metrics) = (self.office.borrow().elected, self.raft.metrics());
        let metrics = metrics.borrow_watched();
        metrics.running_state.as_ref().ok()?;
        let (term, voted_for) = (Term(metrics.vote.leader_id.term), metrics.vote.leader_id.voted_for);
        let (members, committed) = (&metrics.membership_config, &metrics.committed_membership_config);
        let role = if metrics.state.is_leader() {
            let mut reverted = self.reverted.lock();
            reverted.retain(|node| members.membership().get_node(node).is_some());
            let reverted = reverted.clone();
            let sound = metrics.replication.iter().flatten().filter(|(node, _)| !reverted.contains(node));
            let matched = sound.map(|(&node, last)| (node, last.next_index())).collect();
            let former = (members.log_id() != committed.log_id()).then(|| Members::of(committed));
            let members_at = committed.log_id().map_or((Term(0), 0), |id| (Term(id.leader_id.term), id.index));
            Role::Leader { ready: elected == Some(term), matched, former, members_at, reverted }
        } else if metrics.vote.committed {
            Role::Follower(voted_for)
        } else {
            Role::Undecided
        };
        let (appended, applied) = (metrics.last_log_index.next_index(), metrics.last_applied.next_index());
        Some(Standing { term, role, members: Members::of(members), appended, applied })
    }

    /// Returns whether `member`, which lacks the entry `at`, once had it, as when its folder was restored from a backup.
    pub(super) fn note_conflict(&self, member: NodeId, at: LogId) -> bool {
        let held = self.raft.metrics().borrow_watched().replication.as_ref().and_then(|held| *held.get(&member)?);
        let has_lost = held >= Some(at);
        if has_lost && self.reverted.lock().insert(member) {
            tracing::warn!(group = %self.id, "node {member} has lost entries that it had acknowledged; refilling it");
            self.groups.touch();
        }
        has_lost
    }

    /// Changes the members, if they are still `from`. The voters may differ by one at most, so that every majority of
    /// the old ones overlaps every majority of the new.
    pub(in crate::cluster) async fn reshape(&self, from: &Members, to: Members) -> Result<(), GroupError> {
        let term = self.serving().ok_or(GroupError::NotLeader)?;
        let current = self.raft.metrics().borrow_watched().membership_config.clone();
        if Members::of(&current) != *from {
            return Err(GroupError::NotLeader);
        }
        let unchanged = Precondition::LastMembershipLogId { last_membership_log_id: *current.log_id() };
        let membership = Membership::new_with_defaults(vec![to.voters], to.learners);
        tokio::select! {
            done = self.raft.append_membership(membership, EntryPayload::Blank, [unchanged]) => {
                done.map(drop).map_err(|_| GroupError::NotLeader)
            }
            error = self.deposed(term) => Err(error),
        }
    }
}
