//! How a group comes by a leader: canvassing, voting and handing over.
//!
//! Canvassing is Raft's pre-vote, with the view in place of heartbeats. A node raises its term only once a majority
//! has said that it would win, so one that was cut off or paused does not unseat a sound leader when it returns.

use std::cmp::Reverse;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::VoteRequest;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::format::{Position, StoredVote};
use super::{Group, GroupError, Groups, LogId};
use crate::cluster::peers::Call;
use crate::cluster::{GroupId, NodeId, Term};

const CANVASS_PATIENCE: Duration = Duration::from_millis(500);
/// How long a replica that has promised its vote turns lesser candidates away, so that votes do not split.
const PLEDGE_LIFE: Duration = Duration::from_millis(300);
/// How long writes may be refused for a handover that does not come about.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Pledge {
    merit: (Position, Reverse<NodeId>),
    given: Instant,
}

#[derive(Serialize, Deserialize)]
struct Canvass {
    group: GroupId,
    last: Position,
}

impl Call for Canvass {
    const NAME: &'static str = "raft.canvass";
    type Answer = bool;
}

#[derive(Serialize, Deserialize)]
pub(super) struct Vote {
    pub group: GroupId,
    pub vote: StoredVote,
    pub last: Option<Position>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Voted {
    pub vote: StoredVote,
    pub granted: bool,
    pub last: Option<Position>,
}

impl Call for Vote {
    const NAME: &'static str = "raft.vote";
    /// `None` from a node that has no say.
    type Answer = Option<Voted>;
}

/// From the leader of `term`, to the replica that should follow it.
#[derive(Serialize, Deserialize)]
struct TakeOver {
    group: GroupId,
    term: Term,
}

impl Call for TakeOver {
    const NAME: &'static str = "raft.take_over";
    type Answer = ();
}

/// From a follower that is out of touch with these groups, to their leader. An idle one would not notice.
#[derive(Serialize, Deserialize)]
struct Nudge(Vec<GroupId>);

impl Call for Nudge {
    const NAME: &'static str = "raft.nudge";
    type Answer = ();
}

impl Group {
    /// A lone voter has no one to wait for, so it stands for election at once.
    pub(super) async fn lead_if_alone(&self) -> Result<(), GroupError> {
        let voters = self.raft.with_raft_state(|state| Vec::from_iter(state.membership_state.effective().voter_ids()));
        if voters.await.map_err(|_| GroupError::Stopped)? == [self.node()] && self.credentials().is_some() {
            self.stand().await?;
            self.lead().await?;
        }
        Ok(())
    }

    /// Stands for election, if a majority would vote for this node.
    pub(in crate::cluster) async fn campaign(&self) -> Result<(), GroupError> {
        let (node, last) = (self.node(), self.credentials().ok_or(GroupError::NotLeader)?);
        let standing = self.standing().ok_or(GroupError::Stopped)?;
        let ask = async |voter| (voter, self.groups.0.peers.call(voter, Canvass { group: self.id, last }).await);
        let mut answers = FuturesUnordered::from_iter(standing.members.voters.iter().copied().map(ask));
        let gather = async {
            let mut willing = Vec::new();
            while !standing.members.has_majority(|voter| willing.contains(&voter)) {
                let (voter, answer) = answers.next().await?;
                willing.extend(matches!(answer, Ok(true)).then_some(voter));
            }
            Some(())
        };
        let won = timeout(CANVASS_PATIENCE, gather).await.is_ok_and(|won| won.is_some());
        if won && self.term() == standing.term && self.pledge_to(node, last) {
            self.groups.0.tally.lock().elections += 1;
            return self.stand().await;
        }
        self.pledge.lock().take_if(|pledge| pledge.merit.1 == Reverse(node));
        Ok(())
    }

    /// Stops taking writes, lets `heir` catch up, and has it stand for election.
    pub(in crate::cluster) async fn hand_over(&self, heir: NodeId) -> Result<(), GroupError> {
        let term = self.serving().ok_or(GroupError::NotLeader)?;
        self.edit_office(|office| office.resigning = true);
        let handing = async {
            // Answered after the proposals that are on their way.
            let appended = self.raft.with_raft_state(|state| state.log_ids.last().copied()).await.ok()?;
            self.wait_for(|metrics| {
                let held = *metrics.replication.as_ref()?.get(&heir)?;
                let all = metrics.last_log_index.map_or(0, |last| last + 1).max(appended.next_index());
                (held.next_index() >= all && metrics.last_applied.next_index() >= all).then_some(())
            })
            .await
            .ok()?;
            self.groups.0.peers.call(heir, TakeOver { group: self.id, term }).await.ok()?;
            Some(self.wait_for_office(|office| office.elected != Some(term)).await)
        };
        if let Ok(Some(_)) = timeout(HANDOVER_PATIENCE, handing).await {
            self.groups.0.tally.lock().handovers += 1;
        }
        self.edit_office(|office| office.resigning = false);
        Ok(())
    }

    async fn stand(&self) -> Result<(), GroupError> {
        self.raft.trigger().elect(false).await.map_err(|_| GroupError::Stopped)
    }

    fn would_vote(&self, candidate: NodeId, last: Position) -> bool {
        let is_led = self.groups.0.view.picture().heard_claim(self.id).is_some_and(|(leader, _)| leader != candidate);
        self.credentials().is_some_and(|own| last >= own) && !is_led && self.pledge_to(candidate, last)
    }

    fn pledge_to(&self, candidate: NodeId, last: Position) -> bool {
        let (mut pledge, merit) = (self.pledge.lock(), (last, Reverse(candidate)));
        let free = pledge.as_ref().is_none_or(|pledge| merit >= pledge.merit || pledge.given.elapsed() > PLEDGE_LIFE);
        if free {
            *pledge = Some(Pledge { merit, given: Instant::now() });
        }
        free
    }

    async fn vote(&self, request: Vote) -> Option<Voted> {
        self.credentials()?;
        // The candidate has canvassed, or was told to take over. So the lease of the last leader is no reason to refuse.
        let leadership_transfer_from = Some(self.raft.with_raft_state(|state| *state.vote_ref()).await.ok()?);
        let (vote, last_log_id) = (request.vote.into(), request.last.map(LogId::from));
        let answer = self.raft.vote(VoteRequest { vote, last_log_id, leadership_transfer_from }).await.ok()?;
        let last = answer.last_log_id.map(Position::from);
        Some(Voted { vote: answer.vote.into(), granted: answer.vote_granted, last })
    }

    async fn take_over(&self, leader: NodeId, term: Term) {
        let vote = self.raft.server_metrics().borrow_watched().vote;
        if (vote.leader_id.voted_for, vote.leader_id.term) == (leader, term.0) {
            drop(self.stand().await);
        }
    }
}

impl Groups {
    pub(in crate::cluster) async fn nudge(&self, leader: NodeId, groups: Vec<GroupId>) {
        drop(self.0.peers.call(leader, Nudge(groups)).await);
    }

    pub(super) fn serve_elections(&self) {
        let groups = self.clone();
        self.0.peers.answer(move |candidate, Canvass { group, last }| {
            std::future::ready(groups.get(group).is_some_and(|group| group.would_vote(candidate, last)))
        });
        let groups = self.clone();
        self.0.peers.answer(move |_, request: Vote| {
            let group = groups.get(request.group);
            async move { group?.vote(request).await }
        });
        let groups = self.clone();
        self.0.peers.answer(move |leader, TakeOver { group, term }| {
            let group = groups.get(group);
            async move {
                if let Some(group) = group {
                    group.take_over(leader, term).await;
                }
            }
        });
        let groups = self.clone();
        self.0.peers.answer(move |_, Nudge(ids)| {
            let nudged = Vec::from_iter(ids.into_iter().filter_map(|id| groups.get(id)));
            async move {
                for group in nudged {
                    drop(group.raft.trigger().heartbeat().await);
                }
            }
        });
    }
}
