//! What a classic group tells those who ask about it.

use std::collections::HashSet;

use super::Group;
use super::rebalance::Phase;
use crate::cluster::catalog::{Catalog, TopicId};
use crate::coordinator::description::CONSUMERS;
use crate::coordinator::membership::embedded::subscribed_topics;
use crate::coordinator::membership::member::Member;
use crate::coordinator::{DescribedMember, Description, Detail, GroupState, Identity, Kind, MemberId};

impl Group {
    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn kind(&self) -> Kind {
        Kind::classic(&self.protocol_type)
    }

    pub fn state(&self) -> GroupState {
        match self.phase {
            Phase::Empty => GroupState::Empty,
            Phase::Gathering { .. } | Phase::Joining { .. } => GroupState::PreparingRebalance,
            Phase::Syncing => GroupState::CompletingRebalance,
            Phase::Stable => GroupState::Stable,
        }
    }

    pub fn describe(&self) -> Description {
        let protocol = matches!(self.phase, Phase::Stable).then_some(&self.protocol);
        let describe = |(id, member): (&MemberId, &Member)| DescribedMember {
            identity: Identity { member: id.clone(), instance: member.instance.clone() },
            client: member.client.clone(),
            detail: Detail::Classic {
                metadata: protocol.and_then(|protocol| member.metadata(protocol)).cloned().unwrap_or_default(),
                assignment: protocol.map(|_| member.assignment.clone()).unwrap_or_default(),
            },
        };
        let (assignor, members) = (protocol.cloned().unwrap_or_default(), self.members.iter().map(describe).collect());
        Description { kind: self.kind(), state: self.state(), epoch: self.generation, assignor, members }
    }

    /// `None` unless the members are consumers.
    pub fn subscribed(&self, catalog: &Catalog) -> Option<HashSet<TopicId>> {
        let mut topics = HashSet::new();
        for protocol in self.members.values().flat_map(|member| &member.protocols) {
            let names = subscribed_topics(&protocol.metadata)?;
            topics.extend(names.into_iter().filter_map(|name| Some(catalog.topics.get(name)?.id)));
        }
        (self.protocol_type == CONSUMERS).then_some(topics)
    }
}
