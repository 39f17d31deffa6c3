//! Where each group's replicas, its leader and its runners belong. Leaders then move their groups there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::spread::{Want, spread};
use super::{Catalog, Change, PartitionId, Pipeline, PipelineId, Topic, TopicId};
use crate::cluster::{GroupId, NodeId};
use crate::manifest::{Name, TopicSettings};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    /// The first should lead.
    pub voters: Vec<NodeId>,
    pub learners: BTreeSet<NodeId>,
    /// Where each pipeline that reads this partition should run.
    pub runners: BTreeMap<PipelineId, NodeId>,
    /// The group's first voters.
    pub founders: BTreeSet<NodeId>,
    /// The version of the catalog that made the group.
    pub born: u64,
    /// The version that last changed who its members should be.
    pub revision: u64,
}

impl Placement {
    pub fn includes(&self, node: NodeId) -> bool {
        self.voters.contains(&node) || self.learners.contains(&node)
    }

    /// The voters, and then the learners.
    pub fn members(&self) -> impl Iterator<Item = NodeId> {
        self.voters.iter().chain(&self.learners).copied()
    }
}

impl Catalog {
    pub fn placement(&self, group: impl Into<GroupId>) -> Option<&Placement> {
        match group.into() {
            GroupId::Metadata => Some(&self.metadata),
            GroupId::Partition(id) => self.placements.get(&id.topic)?.get(id.index as usize),
        }
    }

    /// Of every partition.
    pub fn placements(&self) -> impl Iterator<Item = (PartitionId, &Placement)> {
        let of_topic = self.placements.iter().map(|(&topic, all)| (topic, (0..).zip(all.iter())));
        of_topic.flat_map(|(topic, all)| all.map(move |(index, placement)| (PartitionId { topic, index }, placement)))
    }

    /// Plans the placements that this catalog needs, now that it has been changed from `before`. Replicas and leaders
    /// move only when the members change, or to join a pipeline's input.
    pub fn place(&self, before: &Catalog, is_up: impl Fn(NodeId) -> bool) -> Vec<Change> {
        let nodes = Vec::from_iter(self.staying().map(|(node, _)| node));
        if nodes.is_empty() {
            return Vec::new();
        }
        let rebalance = !before.staying().map(|(node, _)| node).eq(nodes.iter().copied());
        let (up, version) = (nodes.iter().copied().filter(|&node| is_up(node)).collect(), before.version + 1);
        let planner = Planner { catalog: self, nodes, up, version };

        let metadata = planner.place_metadata();
        let mut drafts = planner.place_partitions(metadata.voters[0], rebalance);
        planner.place_runners(&mut drafts);
        planner.place_redrives(&mut drafts);
        let mut changes = Vec::from_iter((metadata != self.metadata).then_some(Change::PlaceMetadata(metadata)));
        for (topic, drafts) in drafts {
            let old = |index| self.placement(PartitionId { topic, index });
            let placements: Arc<[_]> = (0..).zip(drafts).map(|(index, new)| planner.date(new, old(index))).collect();
            if self.placements.get(&topic) != Some(&placements) {
                changes.push(Change::Place(topic, placements));
            }
        }
        changes
    }
}

struct Planner<'a> {
    catalog: &'a Catalog,
    nodes: Vec<NodeId>,
    up: Vec<NodeId>,
    version: u64,
}

type Drafts = BTreeMap<TopicId, Vec<Placement>>;

impl Planner<'_> {
    /// Always odd: one voter more adds no safety, and one more that must answer.
    fn voter_count(&self, replication: u8) -> usize {
        (usize::from(replication).min(self.nodes.len()) - 1) | 1
    }

    /// Every node has a replica, and so reads the catalog locally.
    fn place_metadata(&self) -> Placement {
        let old = &self.catalog.metadata;
        let mut voters = self.nodes.clone();
        voters.sort_by_key(|node| {
            let place = old.voters.iter().position(|voter| voter == node);
            (place.is_none(), self.nodes.len() < 3 && !self.up.contains(node), place)
        });
        voters.truncate(self.voter_count(TopicSettings::REPLICATION_MAX));
        let learners = self.catalog.nodes.keys().copied().filter(|node| !voters.contains(node)).collect();
        self.date(Placement { voters, learners, ..Placement::default() }, Some(old))
    }

    /// Below three nodes, `sole_voter` votes in every group, so that two are never less available than one.
    fn place_partitions(&self, sole_voter: NodeId, rebalance: bool) -> Drafts {
        let allowed = if self.nodes.len() < 3 { vec![sole_voter] } else { self.nodes.clone() };
        let units = self.units();
        let mut replicas = Vec::from_iter(units.iter().map(|(&(family, index), topics)| {
            let count = topics.iter().map(|topic| self.voter_count(topic.settings.replication)).max().unwrap_or(1);
            let mut held = Vec::new();
            for old in topics.iter().filter_map(|topic| self.catalog.placement(topic.partition(index)?)) {
                held.extend(Vec::from_iter(old.voters.iter().filter(|node| !held.contains(*node))));
            }
            // Fatwood's own topics are quiet, and must not push a user's aside.
            let weight = topics.iter().filter(|topic| !topic.name.is_internal()).count();
            Want { family, weight, count, allowed: allowed.clone(), held }
        }));
        let mut leaders = Vec::from_iter(replicas.iter().map(|want| Want { count: 1, ..want.clone() }));
        spread(&mut replicas, rebalance);
        for (leader, replicas) in leaders.iter_mut().zip(&replicas) {
            leader.allowed.clone_from(&replicas.held);
            leader.held.truncate(1);
        }
        spread(&mut leaders, rebalance);

        let mut drafts = Drafts::new();
        for ((topics, leader), Want { mut held, .. }) in units.values().zip(leaders).zip(replicas) {
            held.sort_by_key(|node| !leader.held.contains(node));
            for topic in topics {
                let voters = held[..self.voter_count(topic.settings.replication)].to_vec();
                let copied = self.nodes.len() == 2 && topic.settings.replication > 1;
                let learners = self.nodes.iter().copied().filter(|&node| copied && node != sole_voter).collect();
                drafts.entry(topic.id).or_default().push(Placement { voters, learners, ..Placement::default() });
            }
        }
        drafts
    }

    /// The partitions that sit together: those with one index, along a chain of pipelines. Upstream comes first.
    fn units(&self) -> BTreeMap<(usize, u32), Vec<&Topic>> {
        let mut filled_from: BTreeMap<&Name, &Name> = BTreeMap::new();
        for pipeline in self.catalog.pipelines.values() {
            pipeline.written().for_each(|sink| _ = filled_from.entry(sink).or_insert(&pipeline.spec.input));
        }
        let mut chains: BTreeMap<&Name, Vec<(usize, &Topic)>> = BTreeMap::new();
        for topic in self.catalog.topics.values() {
            let upstream = std::iter::successors(Some(&topic.name), |name| filled_from.get(name).copied());
            let (depth, root) = upstream.enumerate().last().expect("it starts with the topic");
            chains.entry(root).or_default().push((depth, topic));
        }
        let mut units: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (family, mut chain) in chains.into_values().enumerate() {
            chain.sort_by_key(|(depth, _)| *depth);
            for (_, topic) in chain {
                topic.partitions().for_each(|id| units.entry((family, id.index)).or_default().push(topic));
            }
        }
        units
    }

    fn place_runners(&self, drafts: &mut Drafts) {
        let (mut inputs, mut wants) = (Vec::new(), Vec::new());
        for (family, pipeline) in self.catalog.pipelines.values().enumerate() {
            let eligible = self.eligible(pipeline);
            for input in self.catalog.topics[&pipeline.spec.input].partitions() {
                let leader = drafts[&input.topic][input.index as usize].voters[0];
                let old = self.catalog.placement(input).and_then(|old| old.runners.get(&pipeline.id));
                let held = vec![old.copied().filter(|old| eligible.contains(old)).unwrap_or(leader)];
                // Where leaders are spread over all who can run it, a runner has no better place than its leader.
                let with_leader = self.nodes.len() >= 3 && eligible == self.nodes;
                let allowed = if with_leader { vec![leader] } else { eligible.clone() };
                wants.push(Want { family, weight: 1, count: 1, allowed, held });
                inputs.push((pipeline.id, input));
            }
        }
        spread(&mut wants, true);
        for ((pipeline, input), want) in inputs.into_iter().zip(wants) {
            let (Some(&home), Some(drafts)) = (want.held.first(), drafts.get_mut(&input.topic)) else { continue };
            let draft = &mut drafts[input.index as usize];
            draft.runners.insert(pipeline, home);
            // A second replica on a node that can run the model lets the pipeline fail over.
            let others = want.allowed.iter().copied().filter(|&node| node != home);
            let standby = others.min_by_key(|&node| (!draft.includes(node), node < home));
            draft.learners.extend([home].into_iter().chain(standby).filter(|node| !draft.voters.contains(node)));
        }
    }

    /// While it lasts, a redrive has replicas of its dead letters on two nodes that can run it. It has no homes, so that
    /// it moves no other runner.
    fn place_redrives(&self, drafts: &mut Drafts) {
        for pipeline in self.catalog.pipelines.values() {
            let Some(redrive) = self.catalog.redrive(pipeline.id) else { continue };
            let (eligible, Some(drafts)) = (self.eligible(pipeline), drafts.get_mut(&redrive.topic)) else { continue };
            for (id, _) in redrive.ranges().filter(|_| eligible != self.nodes) {
                let (draft, mut hosts) = (&mut drafts[id.index as usize], eligible.clone());
                hosts.rotate_left(id.index as usize % eligible.len().max(1));
                hosts.sort_by_key(|&node| !draft.includes(node));
                draft.learners.extend(hosts.into_iter().take(2).filter(|node| !draft.voters.contains(node)));
            }
        }
    }

    fn eligible(&self, pipeline: &Pipeline) -> Vec<NodeId> {
        let able = self.catalog.staying().filter(|(_, profile)| pipeline.spec.may_run_on(&profile.labels));
        able.map(|(node, _)| node).collect()
    }

    /// Fills in a draft's history.
    fn date(&self, new: Placement, old: Option<&Placement>) -> Placement {
        let Some(old) = old else {
            // Founders must have a majority to begin, and the group then moves to where it belongs.
            let is_viable = 2 * new.voters.iter().filter(|node| self.up.contains(node)).count() > new.voters.len();
            let founders = if is_viable || self.up.len() < new.voters.len() { &new.voters } else { &self.up };
            let founders = founders.iter().copied().take(new.voters.len()).collect();
            return Placement { founders, born: self.version, revision: self.version, ..new };
        };
        let same = (&new.voters, &new.learners) == (&old.voters, &old.learners);
        let revision = if same { old.revision } else { self.version };
        Placement { founders: old.founders.clone(), born: old.born, revision, ..new }
    }
}
