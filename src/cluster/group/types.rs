//! The one set of types that openraft is instantiated with.

use openraft::impls::leader_id_std::LeaderId;
use openraft::impls::{BoxedErrorSource, ChangeMembers, InlineBatch};
use openraft::type_config::alias::{CommittedLeaderIdOf, LogIdOf, VoteOf};
use openraft::{EmptyNode, Entry, EntryPayload, Membership, RaftTypeConfig, Vote};

use super::proposal::{Committer, Proposal};
use crate::cluster::NodeId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Types;

pub(super) type LogId = LogIdOf<Types>;
pub(super) type Ballot = VoteOf<Types>;

impl RaftTypeConfig for Types {
    type D = Proposal;
    type R = ();
    type NodeId = NodeId;
    type Node = EmptyNode;
    type Term = u64;
    /// Standard Raft, with one leader per term, and not openraft's default: Kafka's leader epoch must name one leader.
    type LeaderId = LeaderId<u64, NodeId>;
    type Vote = Vote<Self::LeaderId>;
    type Membership = Membership<NodeId, EmptyNode>;
    type MembershipEdit = ChangeMembers<NodeId, EmptyNode>;
    type Payload = EntryPayload<Proposal, Self::Membership>;
    type Entry = Entry<CommittedLeaderIdOf<Self>, Self::Payload>;
    type AsyncRuntime = openraft_rt_tokio::TokioRuntime;
    type Responder<T: Send + 'static> = Committer<T>;
    type Batch<T: Send + 'static> = InlineBatch<T>;
    type ErrorSource = BoxedErrorSource;
}
