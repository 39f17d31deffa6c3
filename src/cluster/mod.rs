//! What the nodes agree on, and the Raft groups through which they agree.
//!
//! From the bottom: `peers` carries messages, the `view` says who is alive and who leads, a `group` replicates one
//! log, the `catalog` says where each belongs, the `steward` elects and moves them, and `metadata` ties these together.

pub mod catalog;
mod group;
mod identity;
mod metadata;
pub mod peers;
mod seat;
mod steward;
pub mod view;

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use self::catalog::PartitionId;
pub use group::{
    Baseline, Commit, DecodeError, Excerpt, ExcerptError, Group, GroupError, Groups, Hold, Opening, Point, Proposal,
    Remains, StartError, StateMachine, StoppedReplica, Tally, prepare_refill, unblock,
};
pub use identity::{IdentityError, recall, remember, replace};
pub use metadata::{Arrival, Heir, Metadata, MetadataError, Survivor};
pub use seat::Seat;

/// Never given twice, not even to a node that comes back with an empty disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A Raft term. It has at most one leader, so it also serves as Kafka's leader epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Term(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum GroupId {
    Metadata,
    Partition(PartitionId),
}

impl From<PartitionId> for GroupId {
    fn from(id: PartitionId) -> GroupId {
        GroupId::Partition(id)
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            GroupId::Metadata => f.write_str("metadata"),
            GroupId::Partition(id) => id.fmt(f),
        }
    }
}

impl From<GroupId> for String {
    fn from(id: GroupId) -> String {
        id.to_string()
    }
}

impl TryFrom<String> for GroupId {
    type Error = String;

    fn try_from(text: String) -> Result<GroupId, String> {
        let metadata = (text == "metadata").then_some(GroupId::Metadata);
        metadata.or_else(|| PartitionId::parse(&text).map(GroupId::from)).ok_or(text)
    }
}

/// This node's clock, in the unit of Kafka's timestamps.
pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

/// Held to what RFC 3339 can say, since its formatter fails past the year 9999.
pub fn time_at(ms: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(ms.clamp(0, 1 << 47) as u64)
}
