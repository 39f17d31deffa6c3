//! Which node works an input partition. Every node decides by the same rule, from its own view. It does no I/O.

#[cfg(test)]
mod tests;

use crate::cluster::NodeId;
use crate::cluster::catalog::Catalog;
use crate::cluster::view::{Phase, Picture, Report};
use crate::partition::Source;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    /// This node.
    Here,
    /// This node, in the place of one that may be able again in a moment.
    HereForNow,
    Elsewhere,
    /// No node is able.
    Nobody,
    /// The partition has no leader to say which replicas are in sync.
    Unled,
}

/// The partition's home if that is able, else its leader, else another replica. An able node is up, is not stopping,
/// has a crew for the pipeline, and is in sync.
pub fn choose(source: Source, catalog: &Catalog, picture: &Picture) -> Choice {
    let Some((leader, claim)) = picture.leader(source.input) else { return Choice::Unled };
    let placement = catalog.placement(source.input);
    let home = placement.and_then(|placement| placement.runners.get(&source.pipeline)).copied();
    // The partitions of a home that is lost do not all go to the same replica.
    let members = claim.voters.union(&claim.learners).copied();
    let mut others = Vec::from_iter(members.filter(|&node| Some(node) != home && node != leader));
    let first = source.input.index as usize % others.len().max(1);
    others.rotate_left(first);

    let report_of = |node: NodeId| picture.last_report(node).filter(|_| picture.is_up(node));
    let has_crew = |report: &Report| report.crews.contains(&source.pipeline);
    let mut here = Choice::Here;
    for node in home.into_iter().chain([leader]).chain(others) {
        let Some(report) = report_of(node).filter(|report| report.phase != Phase::Stopping) else { continue };
        if has_crew(report) && claim.in_sync.contains(&node) {
            return if node == picture.node { here } else { Choice::Elsewhere };
        }
        // A new leader takes a moment to find its followers in sync, and a node to follow a new catalog.
        if has_crew(report) || (1..catalog.version).contains(&report.pipelines) {
            here = Choice::HereForNow;
        }
    }
    Choice::Nobody
}
