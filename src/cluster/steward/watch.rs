//! What the steward decides about one group. It does no I/O, and the time is an argument.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::steering::Steering;
use crate::cluster::catalog::Placement;
use crate::cluster::group::{Members, Role, Standing};
use crate::cluster::view::{Claim, Phase, Picture, Report};
use crate::cluster::{GroupId, NodeId, Term};

/// How much longer each voter waits than the one before it in the placement.
const STAGGER: Duration = Duration::from_millis(300);
/// For a new group, whose founders open it at different times. Clients are about to learn who leads.
const FIRST_STAGGER: Duration = Duration::from_secs(3);
/// How long an election that is under way, or a leader whose claim has not arrived, is given.
const ELECTION_TIME: Duration = Duration::from_millis(700);
/// Other voters notice the same silence within a beat, so the first refusals are soon out of date.
const EAGER_TIME: Duration = Duration::from_secs(2);
const EAGER_RETRY: Duration = Duration::from_millis(80);
const RETRY: Duration = Duration::from_secs(1);
const NUDGE_DELAY: Duration = Duration::from_millis(200);
/// A member is in sync while it holds what had been committed between one and two of these ago.
const LAG_PERIOD: Duration = Duration::from_secs(2);
/// How long a leader lets things settle before it gives way to the preferred one.
const STEADY_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub(super) enum Act {
    Campaign,
    Nudge(NodeId),
    Reshape(Members),
    HandOver(NodeId),
}

pub(super) struct Scene<'a> {
    pub id: GroupId,
    pub standing: &'a Standing,
    pub placement: Option<&'a Placement>,
    pub picture: &'a Picture,
    pub now: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Verdict {
    pub act: Option<Act>,
    pub claim: Option<Claim>,
    /// It leads, but hears no majority.
    pub cut_off: bool,
    /// Time alone may change the verdict, or progress that wakes no one.
    pub pending: bool,
}

/// What is remembered of a group between rounds, within one term.
pub(super) struct Watch {
    term: Term,
    /// What is being waited out, since when, and when it was last acted on.
    waiting: Option<(Wait, Instant, Option<Instant>)>,
    tenure: Option<Tenure>,
}

#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Leader,
    /// With this much applied.
    News(u64),
    Heir(NodeId),
}

/// How much had been applied at the last two marks.
struct Tenure {
    marked: Instant,
    newer: u64,
    older: u64,
}

impl Scene<'_> {
    /// The report of a node that answers, and has had the chance to open this group.
    pub fn present(&self, node: NodeId) -> Option<&Report> {
        self.picture.heard(node).filter(|report| self.id == GroupId::Metadata || report.partitions > 0)
    }

    /// How many voters should stand before this node.
    fn rank(&self) -> u32 {
        let order = |node| (self.placement.and_then(|all| all.voters.iter().position(|&voter| voter == node)), node);
        let order = |node| (order(node).0.is_none(), order(node));
        let may_stand = |report: &Report| report.phase != Phase::Stopping && !report.lacking.contains(&self.id);
        let before = self.standing.members.voters.iter().filter(|&&voter| order(voter) < order(self.picture.node));
        before.filter(|&&voter| self.present(voter).is_some_and(may_stand)).count() as u32
    }
}

impl Watch {
    pub fn new(term: Term) -> Watch {
        Watch { term, waiting: None, tenure: None }
    }

    pub fn review(&mut self, scene: &Scene) -> Verdict {
        if self.term != scene.standing.term {
            *self = Watch::new(scene.standing.term);
        }
        let claim = scene.picture.heard_claim(scene.id).filter(|(leader, _)| *leader != scene.picture.node);
        match (&scene.standing.role, claim) {
            // Its successor will reach it soon. Until then it can commit nothing.
            (Role::Leader { .. }, Some((_, claim))) if claim.term > self.term => {
                Verdict { cut_off: true, ..Verdict::default() }
            }
            (Role::Leader { .. }, _) => self.lead(scene),
            (_, Some((leader, claim))) => self.follow(scene, leader, claim),
            (_, None) => self.seek_leader(scene),
        }
    }

    fn lead(&mut self, scene: &Scene) -> Verdict {
        let Standing { role: Role::Leader { ready, former, members_at, .. }, members, .. } = scene.standing else {
            return Verdict::default();
        };
        if !members.has_majority(|voter| scene.picture.heard(voter).is_some()) {
            return Verdict { cut_off: true, ..Verdict::default() };
        }
        let in_sync = self.in_sync(scene);
        let everyone = former.iter().chain([members]).flat_map(|members| members.voters.union(&members.learners));
        let learners = everyone.copied().filter(|node| !members.voters.contains(node)).collect();
        let placement = scene.placement.filter(|_| *ready && former.is_none());
        let steering = placement.map(|placement| Steering { scene, placement, in_sync: &in_sync });
        let mut act = steering.as_ref().and_then(Steering::next);
        let pending = steering.is_none_or(|steering| !steering.has_arrived());
        match act {
            Some(Act::HandOver(heir)) if scene.picture.heard(scene.picture.node).is_some_and(is_staying) => {
                act = act.filter(|_| self.is_due(Wait::Heir(heir), scene.now, STEADY_TIME, |_| 5 * RETRY));
            }
            _ => self.waiting = None,
        }
        let revision = scene.placement.map_or(0, |placement| placement.revision);
        let claim = Claim {
            term: self.term,
            ready: *ready,
            voters: members.voters.clone(),
            learners,
            members_at: *members_at,
            in_sync,
            revision,
        };
        Verdict { act, claim: Some(claim), cut_off: false, pending }
    }

    fn in_sync(&mut self, scene: &Scene) -> BTreeSet<NodeId> {
        let Standing { role: Role::Leader { matched, members_at, .. }, applied, members, .. } = scene.standing else {
            return BTreeSet::new();
        };
        let tenure = self.tenure.get_or_insert(Tenure { marked: scene.now, newer: *applied, older: *applied });
        if scene.now >= tenure.marked + LAG_PERIOD {
            *tenure = Tenure { marked: scene.now, newer: *applied, older: tenure.newer };
        }
        let has_replica = |node| scene.present(node).is_some_and(|report| !report.lacking.contains(&scene.id));
        // A learner must also be past its floor, or it would be a voter that does not vote.
        let due = |node| tenure.older.max(if members.voters.contains(&node) { 1 } else { members_at.1 + 1 });
        let current = matched.iter().filter(|&(&node, &held)| held >= due(node) && has_replica(node));
        current.map(|(&node, _)| node).chain([scene.picture.node]).collect()
    }

    /// A leader sends nothing while it has nothing new, so a follower that has missed something must ask.
    fn follow(&mut self, scene: &Scene, leader: NodeId, claim: &Claim) -> Verdict {
        let Standing { term, role, appended, applied, .. } = scene.standing;
        let agrees = *term == claim.term && matches!(role, Role::Follower(known) if *known == leader);
        if agrees && applied == appended || !claim.includes(scene.picture.node) {
            self.waiting = None;
            return Verdict::default();
        }
        let due = self.is_due(Wait::News(*applied), scene.now, NUDGE_DELAY, |_| RETRY);
        Verdict { act: due.then_some(Act::Nudge(leader)), pending: true, ..Verdict::default() }
    }

    fn seek_leader(&mut self, scene: &Scene) -> Verdict {
        let (node, members) = (scene.picture.node, &scene.standing.members);
        let may_stand = members.voters.contains(&node) && scene.picture.heard(node).is_some_and(is_staying);
        if !may_stand || !members.has_majority(|voter| scene.picture.heard(voter).is_some()) {
            self.waiting = None;
            return Verdict::default();
        }
        let delay = match scene.standing.role {
            _ if self.term == Term(0) => scene.rank() * FIRST_STAGGER,
            Role::Follower(leader) if leader == node || scene.present(leader).is_none() => scene.rank() * STAGGER,
            _ => ELECTION_TIME + scene.rank() * STAGGER,
        };
        let retry = |waited| if waited < delay + EAGER_TIME { EAGER_RETRY } else { RETRY };
        let due = self.is_due(Wait::Leader, scene.now, delay, retry);
        Verdict { act: due.then_some(Act::Campaign), pending: true, ..Verdict::default() }
    }

    /// Whether to act on `wait`: first after `delay`, and then as often as `retry` says for the time it has lasted.
    fn is_due(&mut self, wait: Wait, now: Instant, delay: Duration, retry: impl Fn(Duration) -> Duration) -> bool {
        self.waiting.take_if(|(waiting, ..)| *waiting != wait);
        let (_, since, acted) = self.waiting.get_or_insert((wait, now, None));
        let due = now >= acted.map_or(*since + delay, |acted| acted + retry(now - *since));
        if due {
            *acted = Some(now);
        }
        due
    }
}

fn is_staying(report: &Report) -> bool {
    report.phase != Phase::Stopping
}
