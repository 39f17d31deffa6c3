//! The groups as they are shown to people and to metrics, in bounded space however many there are.

use std::collections::BTreeMap;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use super::limits::{LISTED_ENTRIES_MAX, LISTED_GROUPS_MAX};
use crate::cluster::catalog::PartitionId;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// By id. A group is here whole, or not at all.
    pub groups: BTreeMap<String, ListedGroup>,
    /// How many found no room. Those with members come first.
    pub omitted: usize,
    /// Members and offsets, of all groups together.
    entries: usize,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ListedGroup {
    pub state: GroupState,
    pub members: Vec<ListedMember>,
    /// Since it last had no members.
    pub rebalances: u32,
    /// In order. The catalog may no longer have a partition's topic, or not yet.
    pub offsets: Vec<(PartitionId, Offset)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GroupState {
    /// It has no members.
    #[default]
    Empty,
    Rebalancing,
    Stable,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedMember {
    pub id: String,
    /// Its first 64 characters.
    pub client_id: String,
}

impl Listing {
    pub(super) fn add(&mut self, id: &str, group: ListedGroup) {
        let entries = self.entries + group.members.len() + group.offsets.len();
        if self.groups.len() < LISTED_GROUPS_MAX && entries <= LISTED_ENTRIES_MAX {
            self.groups.insert(id.to_owned(), group);
            self.entries = entries;
        } else {
            self.omitted += 1;
        }
    }
}
