//! Spreads things evenly over nodes, and moves as few as it can. Replicas, leaders and runners all use it.

use std::collections::HashMap;

use crate::cluster::NodeId;

/// Something that needs `count` different nodes out of `allowed`.
#[derive(Clone, Debug)]
pub(super) struct Want {
    /// Each family is spread by itself first, since one topic may carry all the load.
    pub family: usize,
    pub weight: usize,
    pub count: usize,
    pub allowed: Vec<NodeId>,
    /// Going in, where it is now. Coming out, where it should be.
    pub held: Vec<NodeId>,
}

#[derive(Default)]
struct Load {
    in_family: HashMap<(usize, NodeId), usize>,
    in_all: HashMap<NodeId, usize>,
}

impl Load {
    fn of(&self, want: &Want, node: NodeId) -> (usize, usize) {
        (*self.in_family.get(&(want.family, node)).unwrap_or(&0), *self.in_all.get(&node).unwrap_or(&0))
    }

    fn add(&mut self, want: &Want, node: NodeId) {
        *self.in_family.entry((want.family, node)).or_default() += 1;
        *self.in_all.entry(node).or_default() += want.weight;
    }

    fn remove(&mut self, want: &Want, node: NodeId) {
        *self.in_family.entry((want.family, node)).or_default() -= 1;
        *self.in_all.entry(node).or_default() -= want.weight;
    }

    fn lightest_free(&self, want: &Want) -> Option<NodeId> {
        let free = want.allowed.iter().filter(|node| !want.held.contains(node));
        free.copied().min_by_key(|&node| self.of(want, node))
    }

    /// Moves one of the places of `want`, if that evens out its family, or the whole at no cost to its family.
    fn improve(&mut self, want: &mut Want) -> bool {
        let heaviest = (0..want.held.len()).max_by_key(|&place| self.of(want, want.held[place]));
        let (Some(place), Some(to)) = (heaviest, self.lightest_free(want)) else { return false };
        let from = want.held[place];
        let (here, there) = (self.of(want, from), self.of(want, to));
        let better = (there.0 + 1, there.1 + want.weight) < here;
        if better {
            self.remove(want, from);
            self.add(want, to);
            want.held[place] = to;
        }
        better
    }
}

/// Fills every want. What is allowed to stay where it is moves only with `rebalance`.
pub(super) fn spread(wants: &mut [Want], rebalance: bool) {
    let mut load = Load::default();
    for want in wants.iter_mut() {
        want.held.retain(|node| want.allowed.contains(node));
        want.held.truncate(want.count);
        want.held.iter().for_each(|&node| load.add(want, node));
    }
    for want in wants.iter_mut() {
        while let Some(node) = load.lightest_free(want).filter(|_| want.held.len() < want.count) {
            load.add(want, node);
            want.held.push(node);
        }
    }
    // Each move lowers the sum of the squares of the loads, or takes what weighs nothing to a lighter node. So this ends.
    let mut moving = rebalance;
    while moving {
        moving = wants.iter_mut().map(|want| usize::from(load.improve(want))).sum::<usize>() > 0;
    }
}
