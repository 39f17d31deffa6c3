use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Choice::{Elsewhere, Here, HereForNow, Nobody, Unled};
use super::*;
use crate::cluster::Term;
use crate::cluster::catalog::{Change, PartitionId, PipelineId, Placement, TopicId};
use crate::cluster::view::Claim;

const HOME: u64 = 1;
const LEADER: u64 = 2;

/// Four replicas of two partitions. The nodes that have a report are up, and hear each other.
struct Scene {
    pipeline: PipelineId,
    topic: TopicId,
    reports: BTreeMap<u64, Report>,
    in_sync: BTreeSet<u64>,
}

impl Scene {
    fn new() -> Scene {
        let pipeline = PipelineId::random();
        let able = Report { phase: Phase::Serving, pipelines: 7, crews: [pipeline].into(), ..Report::default() };
        let reports = (1..=4).map(|node| (node, able.clone())).collect();
        Scene { pipeline, topic: TopicId::random(), reports, in_sync: (1..=4).collect() }
    }

    fn report(&mut self, node: u64) -> &mut Report {
        self.reports.get_mut(&node).unwrap()
    }

    /// Of each node that is up.
    fn choices(&self, index: u32) -> Vec<Choice> {
        let input = PartitionId { topic: self.topic, index };
        let placement = Placement { runners: [(self.pipeline, NodeId(HOME))].into(), ..Placement::default() };
        let mut catalog = Catalog::default().after(vec![Change::Place(self.topic, vec![placement; 2].into())]);
        catalog.version = 7;
        let claim = Claim {
            term: Term(1),
            ready: true,
            voters: (1..=3).map(NodeId).collect(),
            learners: [NodeId(4)].into(),
            members_at: (Term(1), 0),
            in_sync: self.in_sync.iter().copied().map(NodeId).collect(),
            revision: 0,
        };
        let mut reports = self.reports.clone();
        reports.entry(LEADER).and_modify(|leader| leader.claims = Arc::new([(input.into(), claim)].into()));
        let picture = |node| Picture::new(NodeId(node), reports.iter().map(|(&node, it)| (NodeId(node), it.clone())));
        reports
            .keys()
            .map(|&node| choose(Source { pipeline: self.pipeline, input }, &catalog, &picture(node)))
            .collect()
    }
}

#[test]
fn the_home_comes_first_then_the_leader_and_then_the_others_share() {
    let mut scene = Scene::new();
    assert_eq!(scene.choices(0), [Here, Elsewhere, Elsewhere, Elsewhere]);
    scene.report(HOME).phase = Phase::Stopping;
    assert_eq!(scene.choices(0), [Elsewhere, Here, Elsewhere, Elsewhere]);
    scene.reports.remove(&HOME);
    assert_eq!(scene.choices(0), [Here, Elsewhere, Elsewhere]);
    scene.report(LEADER).crews.clear();
    assert_eq!(scene.choices(0), [Elsewhere, Here, Elsewhere]);
    assert_eq!(scene.choices(1), [Elsewhere, Elsewhere, Here]);
}

#[test]
fn a_home_that_is_only_behind_is_given_a_moment() {
    let mut scene = Scene::new();
    scene.in_sync.remove(&HOME);
    assert_eq!(scene.choices(0), [Elsewhere, HereForNow, Elsewhere, Elsewhere]);

    let mut scene = Scene::new();
    scene.report(HOME).crews.clear();
    assert_eq!(scene.choices(0)[1], Here);
    scene.report(HOME).pipelines = 6;
    assert_eq!(scene.choices(0)[1], HereForNow);
}

#[test]
fn no_runner_is_chosen_without_an_able_replica_or_a_leader() {
    let mut scene = Scene::new();
    (1..=3).for_each(|node| scene.report(node).crews.clear());
    scene.in_sync.remove(&4);
    assert_eq!(scene.choices(0), [Nobody; 4]);
    scene.reports.remove(&LEADER);
    assert_eq!(scene.choices(0), [Unled; 3]);
}
