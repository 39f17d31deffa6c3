//! The one request of the consumer protocol, and its answer.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Assignor, pattern};
use crate::cluster::catalog::PartitionId;
use crate::coordinator::limits::MEMBER_ID_BYTES_MAX;
use crate::coordinator::membership::check_size;
use crate::coordinator::{Caller, Client, Generation, GroupError};

/// Whether a client may know of a topic. A pattern matches only those that it may.
pub type Sight = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// A member joins, reports and leaves with these. `None` says that nothing has changed since its last.
#[derive(Clone)]
pub struct Beat {
    /// Its generation is the member's epoch, or one of the values that stand for joining and leaving.
    pub caller: Caller,
    pub client: Client,
    pub sight: Sight,
    pub rack: Option<String>,
    pub rebalance_timeout: Option<Duration>,
    pub topics: Option<BTreeSet<String>>,
    /// The empty one ends a subscription by pattern.
    pub pattern: Option<String>,
    pub assignor: Option<Assignor>,
    pub owned: Option<BTreeSet<PartitionId>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BeatResponse {
    pub epoch: Generation,
    /// When to send the next.
    pub interval: Duration,
    /// All that the member may own, unless it is known to know.
    pub assignment: Option<BTreeSet<PartitionId>>,
}

impl Beat {
    pub fn joins(&self) -> bool {
        self.caller.generation == Generation::JOIN
    }

    /// What can be checked without the group.
    pub fn check(&self) -> Result<(), GroupError> {
        let Caller { group, identity, generation } = &self.caller;
        let joins = self.joins();
        let faults = [
            (group.is_empty(), "the group id is empty"),
            (identity.member.is_empty(), "the member id is empty"),
            (identity.instance.as_deref() == Some(""), "the instance id is empty"),
            (*generation < Generation::AWAY, "the member epoch is below -2"),
            (*generation == Generation::AWAY && identity.instance.is_none(), "only a static member has epoch -2"),
            (joins && self.rebalance_timeout.is_none(), "a member joins without a rebalance timeout"),
            (joins && self.topics.is_none() && self.pattern.is_none(), "a member joins without a subscription"),
            (joins && self.owned.as_ref().is_some_and(|owned| !owned.is_empty()), "a member joins with partitions"),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(found, _)| *found) {
            return Err(GroupError::Malformed(fault));
        }
        check_size("the size in bytes of a member id", identity.member.0.len(), MEMBER_ID_BYTES_MAX)?;
        self.pattern.iter().try_for_each(|text| pattern::compile(text).map(drop))
    }
}
