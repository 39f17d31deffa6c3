//! What becomes of the catalog when one node carries on without the others.

use super::{Catalog, Change, Member, Stamp};
use crate::cluster::NodeId;

// The lost majority may have given out ids that this catalog never heard of.
const NODE_IDS_SKIPPED: u64 = 100;
const PRODUCER_IDS_SKIPPED: i64 = 1 << 32;

impl Catalog {
    /// Plans a whole update, which leaves `survivor` as the only member, and every group placed on it.
    pub fn leave_alone(&self, survivor: NodeId) -> Vec<Change> {
        let mut changes = Vec::from_iter(self.nodes.iter().map(|(&node, member)| {
            if node == survivor {
                Change::PutNode(node, Member { leaving: false, ..member.clone() })
            } else {
                Change::RemoveNode(node)
            }
        }));
        changes.push(Change::SkipNodeIds { last: NodeId(self.last_node.0 + NODE_IDS_SKIPPED) });
        changes.push(Change::ReserveProducerIds { until: self.producer_ids_reserved + PRODUCER_IDS_SKIPPED });
        changes.extend(self.after(changes.clone()).place(self, |node| node == survivor));
        changes.push(Change::Stamp(Stamp { version: self.version + 1, id: rand::random() }));
        changes
    }
}
