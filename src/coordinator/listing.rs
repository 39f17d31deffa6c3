//! The groups as they are shown to people and to metrics, in bounded space however many there are.

use std::collections::{BTreeMap, BTreeSet};

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use super::description::CONSUMERS;
use super::limits::{LISTED_ENTRIES_MAX, LISTED_GROUPS_MAX};
use super::membership::assigned_partitions;
use super::{DescribedMember, Description, Detail, GroupProtocol, GroupState};
use crate::cluster::catalog::{Catalog, PartitionId};

/// How much is shown of a name that a client chose.
const NAME_CHARS_MAX: usize = 64;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// By id. A group is here with all its members and offsets, or not at all.
    pub groups: BTreeMap<String, ListedGroup>,
    /// How many found no room. Those with members come first.
    pub omitted: usize,
    /// Members and offsets, of all groups together.
    entries: usize,
    /// Partitions in the members' assignments, of all groups together.
    assigned: usize,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ListedGroup {
    pub state: GroupState,
    /// That of its members, or of its last ones.
    pub protocol: Option<GroupProtocol>,
    pub assignor: Option<String>,
    pub members: Vec<ListedMember>,
    /// How many partitions its members have.
    pub assigned: usize,
    /// Since it last had no members.
    pub rebalances: u32,
    /// In order. The catalog may no longer have a partition's topic, or not yet.
    pub offsets: Vec<(PartitionId, Offset)>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ListedMember {
    pub id: String,
    pub client_id: String,
    pub instance_id: Option<String>,
    /// Unknown while a classic group rebalances, if its members are not consumers, and if the listing has no room.
    pub assignment: Option<BTreeSet<PartitionId>>,
}

impl Listing {
    pub(super) fn add(&mut self, id: &str, mut group: ListedGroup) {
        let entries = self.entries + group.members.len() + group.offsets.len();
        if self.groups.len() >= LISTED_GROUPS_MAX || entries > LISTED_ENTRIES_MAX {
            self.omitted += 1;
            return;
        }
        if self.assigned + group.assigned <= LISTED_ENTRIES_MAX {
            self.assigned += group.assigned;
        } else {
            group.members.iter_mut().for_each(|member| member.assignment = None);
        }
        self.groups.insert(id.to_owned(), group);
        self.entries = entries;
    }
}

impl ListedGroup {
    /// Without its offsets.
    pub(super) fn new(Description { kind, state, epoch, assignor, members }: Description, catalog: &Catalog) -> Self {
        let listed = |DescribedMember { identity, client, detail }| ListedMember {
            id: identity.member.0,
            client_id: shortened(&client.id),
            instance_id: identity.instance.as_deref().map(shortened),
            assignment: match detail {
                Detail::Consumer { assigned, .. } => Some(assigned),
                Detail::Classic { .. } if kind.protocol_type != CONSUMERS => None,
                Detail::Classic { assignment, .. } => assigned_partitions(&assignment, catalog),
            },
        };
        let members = Vec::from_iter(members.into_iter().map(listed));
        ListedGroup {
            state,
            protocol: kind.joined_by(),
            assignor: (!assignor.is_empty()).then(|| shortened(&assignor)),
            assigned: members.iter().flat_map(|member| &member.assignment).map(BTreeSet::len).sum(),
            members,
            rebalances: epoch.0.unsigned_abs(),
            offsets: Vec::new(),
        }
    }
}

fn shortened(name: &str) -> String {
    name.chars().take(NAME_CHARS_MAX).collect()
}
