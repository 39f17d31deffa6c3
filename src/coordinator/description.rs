//! A group as Kafka's tools see it.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::consumers::Profile;
use super::{Client, Generation, Identity};
use crate::cluster::catalog::PartitionId;

/// The protocol type of Kafka's consumers, whichever protocol they join by.
pub const CONSUMERS: &str = "consumer";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GroupProtocol {
    /// The members join in rounds, and their leader assigns.
    #[default]
    Classic,
    /// The coordinator assigns, and tells each member in its heartbeats.
    Consumer,
}

/// What a group's members are, or last were. This is a stored form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kind {
    pub protocol: GroupProtocol,
    /// Such as `consumer` or `connect`. Empty if the group has only been committed to.
    pub protocol_type: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupState {
    /// It has no members.
    #[default]
    Empty,
    /// Classic: it waits for the members to join, and then for the leader to assign.
    PreparingRebalance,
    CompletingRebalance,
    /// Consumer: it waits for a new target, and then for the members to reach it.
    Assigning,
    Reconciling,
    Stable,
}

#[derive(Debug, PartialEq)]
pub struct Summary {
    pub id: String,
    pub kind: Kind,
    pub state: GroupState,
}

#[derive(Debug, Default, PartialEq)]
pub struct Description {
    pub kind: Kind,
    pub state: GroupState,
    pub epoch: Generation,
    /// A classic group has one only while it is stable.
    pub assignor: String,
    pub members: Vec<DescribedMember>,
}

#[derive(Debug, PartialEq)]
pub struct DescribedMember {
    pub identity: Identity,
    pub client: Client,
    pub detail: Detail,
}

#[derive(Debug, PartialEq)]
pub enum Detail {
    /// Both are empty unless the group is stable.
    Classic { metadata: Bytes, assignment: Bytes },
    Consumer {
        profile: Arc<Profile>,
        epoch: Generation,
        assigned: BTreeSet<PartitionId>,
        target: BTreeSet<PartitionId>,
    },
}

impl GroupProtocol {
    /// As in `group.protocol`.
    pub fn name(self) -> &'static str {
        match self {
            GroupProtocol::Classic => "classic",
            GroupProtocol::Consumer => "consumer",
        }
    }
}

impl Kind {
    pub(super) fn classic(protocol_type: &str) -> Kind {
        Kind { protocol: GroupProtocol::Classic, protocol_type: protocol_type.to_owned() }
    }

    pub(super) fn consumer() -> Kind {
        Kind { protocol: GroupProtocol::Consumer, protocol_type: CONSUMERS.to_owned() }
    }

    /// `None` if no member has ever joined.
    pub(super) fn joined_by(&self) -> Option<GroupProtocol> {
        (!self.protocol_type.is_empty()).then_some(self.protocol)
    }
}

impl GroupState {
    /// Kafka's.
    pub fn name(self) -> &'static str {
        match self {
            GroupState::Empty => "Empty",
            GroupState::PreparingRebalance => "PreparingRebalance",
            GroupState::CompletingRebalance => "CompletingRebalance",
            GroupState::Assigning => "Assigning",
            GroupState::Reconciling => "Reconciling",
            GroupState::Stable => "Stable",
        }
    }
}
