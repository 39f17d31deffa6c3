//! What the coordinator is asked and what it answers, free of any wire format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use super::GroupError;

/// In the classic protocol it names one stay of one client in a group: the coordinator makes it and never reuses it, and
/// a client that has none yet sends the empty one. In the consumer protocol a client may bring its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemberId(pub String);

impl MemberId {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Counts a group's rebalances. The consumer protocol calls it an epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation(pub i32);

impl Generation {
    /// In a heartbeat of the consumer protocol, this joins the group.
    pub const JOIN: Generation = Generation(0);
    /// What a client outside the group sends. In such a heartbeat, it leaves the group.
    pub const NONE: Generation = Generation(-1);
    /// In such a heartbeat, a static member leaves and means to return.
    pub const AWAY: Generation = Generation(-2);
}

/// Lets people tell members apart. This is a stored form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Client {
    pub id: String,
    pub host: String,
}

impl Client {
    pub(super) fn size_bytes(&self) -> usize {
        self.id.len() + self.host.len()
    }
}

/// Who a client says it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub member: MemberId,
    /// The `group.instance.id` of a static member, which outlives the client's restarts.
    pub instance: Option<String>,
}

/// The sender of a heartbeat, a sync or a commit.
#[derive(Clone, Debug)]
pub struct Caller {
    pub group: String,
    pub identity: Identity,
    pub generation: Generation,
}

/// A way to divide the work, such as `range`, with what the member wants the leader to know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

#[derive(Clone, Debug)]
pub struct JoinRequest {
    pub group: String,
    pub identity: Identity,
    /// Its id starts the member's.
    pub client: Client,
    /// Whether the client understands [`GroupError::MemberIdRequired`] (JoinGroup from version 4).
    pub requires_member_id: bool,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: String,
    /// Most preferred first.
    pub protocols: Vec<Protocol>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinResponse {
    pub generation: Generation,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: MemberId,
    pub member: MemberId,
    /// Empty unless this member is the leader.
    pub members: Vec<JoinedMember>,
    /// The leader has rejoined a generation whose assignment stands. One that it sends anyway is ignored.
    pub skip_assignment: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinedMember {
    pub identity: Identity,
    /// The member's metadata for the chosen protocol.
    pub metadata: Bytes,
}

#[derive(Clone, Debug)]
pub struct SyncRequest {
    pub caller: Caller,
    /// Checked against the group's where given.
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    /// Only the leader's count.
    pub assignments: Vec<(MemberId, Bytes)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyncResponse {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Bytes,
}

/// A partition as clients name it. It need not exist.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopicPartition {
    pub topic: String,
    pub partition: i32,
}

/// Where a group goes on reading a partition. This is a stored form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub offset: Offset,
    /// The leader epoch of the last record read, or -1.
    pub leader_epoch: i32,
    pub metadata: String,
}

#[derive(Clone, Debug)]
pub struct CommitRequest {
    pub caller: Caller,
    pub positions: Vec<(TopicPartition, Position)>,
}

/// A group's positions in the topics that still exist.
#[derive(Debug, Default)]
pub struct Committed {
    pub positions: BTreeMap<TopicPartition, Position>,
    /// Where an open transaction may yet move them.
    pub unstable: BTreeSet<TopicPartition>,
}

/// One outcome for each item of a request, in the request's order.
pub type Outcomes = Vec<Result<(), GroupError>>;
