//! What becomes of the catalog when one node carries on without the others, or a new one from a backup.

use uuid::Uuid;

use super::{Catalog, Change, Member, Profile, Stamp};
use crate::cluster::NodeId;

// The lost majority may have given out ids that this catalog never heard of.
const NODE_IDS_SKIPPED: u64 = 100;
const PRODUCER_IDS_SKIPPED: i64 = 1 << 32;
const SCHEMA_IDS_SKIPPED: u32 = 100_000;
/// Far more than a cluster gives out, so that a later restore of the same backup starts above an earlier one.
const PRODUCER_IDS_PER_SECOND: i64 = 1 << 20;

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
        changes.push(Change::Schemas(self.schemas.skip_ids(SCHEMA_IDS_SKIPPED)));
        changes.extend(self.after(changes.clone()).place(self, |node| node == survivor));
        changes.push(Change::Stamp(Stamp { version: self.version + 1, id: rand::random() }));
        changes
    }

    /// What this catalog becomes in another `cluster`, `age_seconds` later, and the id of the only node there.
    pub fn bequeath(&self, cluster: Uuid, age_seconds: u32) -> (NodeId, Catalog) {
        let node = NodeId(self.last_node.0 + 1);
        // The node's first start replaces it.
        let stand_in = self.nodes.values().next().expect("a catalog has a node").profile.clone();
        let until = self.producer_ids_reserved + i64::from(age_seconds) * PRODUCER_IDS_PER_SECOND;
        let joined = self.after(vec![
            Change::NameCluster(cluster),
            Change::PutNode(node, Member { profile: Profile { peer: None, ..stand_in }, leaving: false }),
            Change::ReserveProducerIds { until },
            Change::Schemas(self.schemas.skip_ids(age_seconds)),
        ]);
        (node, joined.after(joined.leave_alone(node)))
    }
}
