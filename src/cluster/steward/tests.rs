use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::time::Instant;

use super::watch::{Act, Scene, Verdict, Watch};
use crate::cluster::catalog::{PartitionId, Placement, TopicId};
use crate::cluster::group::{Members, Role, Standing};
use crate::cluster::view::{Claim, Phase, Picture, Report};
use crate::cluster::{GroupId, NodeId, Term};

const GROUP: GroupId = GroupId::Partition(PartitionId { topic: TopicId(uuid::Uuid::nil()), index: 0 });
const TERM: Term = Term(3);

fn nodes<T: FromIterator<NodeId>>(ids: &[u64]) -> T {
    ids.iter().copied().map(NodeId).collect()
}

/// One node's steward, with one group of a hundred entries.
struct Rig {
    node: NodeId,
    standing: Standing,
    placement: Placement,
    reports: BTreeMap<NodeId, Report>,
    watch: Watch,
    now: Instant,
}

impl Rig {
    /// Node 1 has been leading, and all of nodes 1 to 6 are heard.
    fn follower(node: u64, voters: &[u64]) -> Rig {
        let members = Members { voters: nodes(voters), learners: BTreeSet::new() };
        let serving = Report { phase: Phase::Serving, catalog: 1, partitions: 1, ..Report::default() };
        Rig {
            node: NodeId(node),
            standing: Standing { term: TERM, role: Role::Follower(NodeId(1)), members, appended: 100, applied: 100 },
            placement: Placement { voters: nodes(voters), revision: 1, ..Placement::default() },
            reports: (1..=6).map(|id| (NodeId(id), serving.clone())).collect(),
            watch: Watch::new(TERM),
            now: Instant::now(),
        }
    }

    fn leader(voters: &[u64]) -> Rig {
        let mut rig = Rig::follower(1, voters);
        rig.catch_up_all_but(&[]);
        rig
    }

    fn catch_up_all_but(&mut self, lagging: &[u64]) {
        let Members { voters, learners } = &self.standing.members;
        let matched = voters.union(learners).map(|&node| (node, if lagging.contains(&node.0) { 10 } else { 100 }));
        let (matched, reverted) = (matched.collect(), BTreeSet::new());
        self.standing.role = Role::Leader { ready: true, matched, former: None, members_at: (TERM, 50), reverted };
    }

    fn report(&mut self, node: u64) -> &mut Report {
        self.reports.get_mut(&NodeId(node)).unwrap()
    }

    fn hear_claim(&mut self, leader: u64, term: Term) {
        let Members { voters, learners } = self.standing.members.clone();
        let claim =
            Claim { term, ready: true, in_sync: voters.clone(), voters, learners, members_at: (term, 0), revision: 1 };
        self.report(leader).claims = BTreeMap::from([(GROUP, claim)]).into();
    }

    fn after(&mut self, millis: u64) -> Verdict {
        self.now += Duration::from_millis(millis);
        let picture = Picture::new(self.node, self.reports.clone());
        let (standing, placement) = (&self.standing, Some(&self.placement));
        self.watch.review(&Scene { id: GROUP, standing, placement, picture: &picture, now: self.now })
    }

    /// Does what the leader decides until it has nothing more to do, and returns the voters after each step.
    fn steer(&mut self) -> Vec<BTreeSet<NodeId>> {
        let mut history = vec![self.standing.members.voters.clone()];
        for _ in 0..50 {
            match self.after(0).act.or_else(|| self.after(6000).act) {
                Some(Act::Reshape(members)) => self.standing.members = members,
                Some(Act::HandOver(heir)) => self.node = heir,
                None => return history,
                act => panic!("a leader decided on {act:?}"),
            }
            assert!(self.standing.members.voters.contains(&self.node));
            self.catch_up_all_but(&[]);
            history.push(self.standing.members.voters.clone());
        }
        panic!("the group never comes to rest: {history:?}");
    }
}

#[test]
fn a_follower_of_a_leader_that_is_heard_does_nothing_however_long_that_is_idle() {
    let mut rig = Rig::follower(2, &[1, 2, 3]);
    rig.hear_claim(1, TERM);
    let verdict = [rig.after(0), rig.after(3_600_000)];
    assert!(verdict.iter().all(|verdict| verdict.act.is_none() && !verdict.pending));
}

#[test]
fn when_the_leader_goes_silent_the_voters_stand_in_the_order_of_the_placement() {
    let [mut second, mut third] = [2, 3].map(|node| Rig::follower(node, &[1, 2, 3]));
    [&mut second, &mut third].into_iter().for_each(|rig| _ = rig.reports.remove(&NodeId(1)));
    assert_eq!(second.after(0).act, Some(Act::Campaign));
    assert_eq!([third.after(0).act, third.after(299).act, third.after(1).act], [None, None, Some(Act::Campaign)]);
}

#[test]
fn a_learner_a_node_that_is_stopping_and_one_that_hears_no_majority_never_stand() {
    let [mut learner, mut stopping, mut cut_off] = [4, 2, 2].map(|node| Rig::follower(node, &[1, 2, 3]));
    stopping.report(2).phase = Phase::Stopping;
    cut_off.reports.retain(|node, _| node.0 == 2);
    for rig in [&mut learner, &mut stopping, &mut cut_off] {
        assert_eq!([rig.after(0).act, rig.after(60_000).act], [None, None]);
    }
}

#[test]
fn a_follower_that_has_missed_a_commit_or_an_election_asks_its_leader() {
    let [mut behind, mut unaware] = [2, 2].map(|node| Rig::follower(node, &[1, 2, 3]));
    behind.hear_claim(1, TERM);
    behind.standing.applied = 99;
    assert_eq!([behind.after(0).act, behind.after(200).act], [None, Some(Act::Nudge(NodeId(1)))]);
    unaware.hear_claim(3, Term(4));
    assert_eq!([unaware.after(0).act, unaware.after(200).act], [None, Some(Act::Nudge(NodeId(3)))]);
}

#[test]
fn a_leader_without_a_majority_or_with_a_successor_claims_nothing() {
    let [mut alone, mut replaced] = [(); 2].map(|()| Rig::leader(&[1, 2, 3]));
    alone.reports.retain(|node, _| node.0 == 1);
    replaced.hear_claim(2, Term(4));
    assert!([alone.after(0), replaced.after(0)].iter().all(|verdict| verdict.cut_off && verdict.claim.is_none()));
}

#[test]
fn a_follower_that_stops_taking_entries_drops_out_of_sync_within_seconds() {
    let mut rig = Rig::leader(&[1, 2, 3]);
    rig.standing.applied = 10;
    rig.catch_up_all_but(&[3]);
    assert_eq!(rig.after(0).claim.unwrap().in_sync, nodes(&[1, 2, 3]));
    rig.standing.applied = 100;
    assert_eq!(rig.after(2000).claim.unwrap().in_sync, nodes(&[1, 2, 3]));
    assert_eq!(rig.after(2000).claim.unwrap().in_sync, nodes(&[1, 2]));
}

#[test]
fn a_lone_voter_stays_alone_until_both_new_ones_are_in_sync() {
    let mut rig = Rig::leader(&[1]);
    rig.placement.voters = nodes(&[1, 2, 3]);
    rig.standing.members.learners = nodes(&[2, 3]);
    rig.catch_up_all_but(&[3]);
    assert_eq!(rig.after(0).act, None);
    rig.catch_up_all_but(&[]);
    assert_eq!(rig.steer(), [nodes(&[1]), nodes(&[1, 2]), nodes(&[1, 2, 3])]);
}

#[test]
fn a_voter_that_has_lost_its_replica_comes_back_only_as_a_learner() {
    let mut rig = Rig::leader(&[1, 2, 3]);
    rig.report(3).lacking = BTreeSet::from([GROUP]).into();
    assert_eq!(rig.steer(), [nodes(&[1, 2, 3]), nodes(&[1, 2])]);
    rig.report(3).lacking = Default::default();
    assert_eq!(rig.after(0).act, Some(Act::Reshape(Members { voters: nodes(&[1, 2]), learners: nodes(&[3]) })));
}

#[test]
fn a_leader_that_is_stopping_hands_over_at_once_to_a_voter_in_sync() {
    let mut rig = Rig::leader(&[1, 2, 3]);
    rig.catch_up_all_but(&[2]);
    rig.report(1).phase = Phase::Stopping;
    assert_eq!(rig.after(0).act, Some(Act::HandOver(NodeId(3))));
}

#[test]
fn a_leader_whose_disk_is_full_gives_way_to_one_with_room_and_does_not_come_back() {
    let mut rig = Rig::leader(&[1, 2, 3]);
    [1, 2].into_iter().for_each(|node| rig.report(node).disk_full = true);
    assert_eq!((rig.steer().len(), rig.node), (2, NodeId(3)));
}

#[test]
fn a_leader_whose_catalog_is_behind_moves_nothing() {
    let mut rig = Rig::leader(&[1, 2, 3]);
    rig.placement.voters = nodes(&[2, 3, 4]);
    rig.report(2).catalog = 2;
    assert_eq!(rig.steer().len(), 1);
}

fn some_of(ids: &[u64], sizes: std::ops::RangeInclusive<usize>) -> impl Strategy<Value = Vec<u64>> + use<> {
    prop::sample::subsequence(ids.to_vec(), sizes).prop_shuffle()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_group_reaches_any_placement_by_steps_of_one_voter_that_each_leave_a_majority_alive(
        others in some_of(&[2, 3, 4, 5, 6, 7], 0..=4),
        wanted in some_of(&[1, 2, 3, 4, 5, 6], 1..=6),
        count in prop::sample::select(vec![1, 3, 5]),
    ) {
        // Node 7 is dead.
        prop_assume!(others != [7]);
        let mut rig = Rig::leader(&[&[1], &others[..]].concat());
        let (voters, learners) = wanted.split_at(count.min(wanted.len()));
        (rig.placement.voters, rig.placement.learners) = (nodes(voters), nodes(learners));
        let history = rig.steer();
        for (before, after) in history.iter().zip(&history[1..]) {
            prop_assert!(before.symmetric_difference(after).count() <= 1);
            prop_assert!(after.len() > 2 || !after.contains(&NodeId(7)));
        }
        prop_assert_eq!(&rig.standing.members, &Members { voters: nodes(voters), learners: nodes(learners) });
        prop_assert_eq!(rig.node, NodeId(voters[0]));
    }
}
