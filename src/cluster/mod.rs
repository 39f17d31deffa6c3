//! What the nodes agree on, and the Raft groups through which they agree.

pub mod catalog;
mod group;
mod identity;
mod metadata;

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

pub use group::{Commit, DecodeError, Group, GroupError, Proposal, StartError, StateMachine, unblock};
pub use identity::{IdentityError, remember};
pub use metadata::{Metadata, MetadataError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A Raft term. It has at most one leader, so it also serves as Kafka's leader epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term(pub u64);

/// This node's clock, in the unit of Kafka's timestamps.
pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}
