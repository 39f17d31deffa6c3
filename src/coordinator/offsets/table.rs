//! What the offsets topic comes to: every group's latest positions, its note and its saved members, and the
//! book of transactions.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Positions;
use super::expiry::Note;
use super::record::{self, Encoded};
use crate::cluster::catalog::{PartitionId, TopicId};
use crate::coordinator::consumers::{MemberKey, SavedMember};
use crate::coordinator::transactions::Book;
use crate::coordinator::{Kind, ListedGroup, Listing, Position};

/// Charged for each position or note on top of its text and its group's id.
const ENTRY_OVERHEAD_BYTES: usize = 112;

#[derive(Default)]
pub struct Table {
    pub book: Book,
    groups: HashMap<String, Positions>,
    /// Those in which any group has a position.
    topics: HashSet<TopicId>,
    notes: HashMap<String, Note>,
    occupied: HashSet<String>,
    members: BTreeMap<MemberKey, SavedMember>,
    /// Of the positions and notes.
    size_bytes: usize,
    members_bytes: usize,
}

impl Table {
    pub fn positions(&self, group: &str) -> Positions {
        self.groups.get(group).cloned().unwrap_or_default()
    }

    pub fn get(&self, group: &str, partition: PartitionId) -> Option<&Position> {
        self.groups.get(group)?.get(&partition)
    }

    pub fn has_positions(&self, group: &str) -> bool {
        self.groups.contains_key(group)
    }

    pub fn note(&self, group: &str) -> Option<&Note> {
        self.notes.get(group)
    }

    pub fn has(&self, group: &str) -> bool {
        self.has_positions(group) || self.notes.contains_key(group)
    }

    /// `None` if there is no such group.
    pub fn kind(&self, group: &str) -> Option<Kind> {
        self.has(group).then(|| self.note(group).map(|note| note.kind.clone()).unwrap_or_default())
    }

    pub fn ids(&self) -> impl Iterator<Item = &String> {
        self.notes.keys().chain(self.groups.keys().filter(|id| !self.notes.contains_key(*id)))
    }

    /// The groups whose notes say that they have members.
    pub fn occupied(&self) -> &HashSet<String> {
        &self.occupied
    }

    pub fn members(&self) -> &BTreeMap<MemberKey, SavedMember> {
        &self.members
    }

    /// All that it holds.
    pub fn records(&self) -> impl Iterator<Item = Encoded> {
        let positions = self
            .groups
            .iter()
            .flat_map(|(group, all)| all.iter().map(move |(&id, at)| record::position(group, id, at)));
        let notes = self.notes.iter().map(|(group, note)| record::note(group, note));
        let members = self.members.iter().map(|(key, member)| record::member(key, Some(member)));
        let accounts = self.book.all().map(|(id, account)| record::account(id, account, None));
        notes.chain(positions).chain(members).chain(accounts)
    }

    pub fn list(&self, active: BTreeMap<String, ListedGroup>) -> Listing {
        let mut idle = Vec::from_iter(self.groups.keys().filter(|id| !active.contains_key(*id)));
        idle.sort_unstable();
        let mut listing = Listing::default();
        let mut add = |id: &str, group| {
            let offsets = self.groups.get(id).into_iter().flatten().map(|(&id, position)| (id, position.offset));
            listing.add(id, ListedGroup { offsets: offsets.collect(), ..group });
        };
        active.into_iter().for_each(|(id, group)| add(&id, group));
        for id in idle {
            let protocol = self.note(id).and_then(|note| note.kind.joined_by());
            add(id, ListedGroup { protocol, ..ListedGroup::default() });
        }
        listing
    }

    pub fn topic_count(&self) -> usize {
        self.topics.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn members_bytes(&self) -> usize {
        self.members_bytes
    }

    /// The most that the table would grow by taking these positions.
    pub fn growth_bytes(&self, group: &str, positions: &Positions) -> usize {
        let growth = |(partition, position): (&PartitionId, &Position)| {
            let old_bytes = self.get(group, *partition).map_or(0, |old| size_bytes(group, old));
            size_bytes(group, position).saturating_sub(old_bytes)
        };
        positions.iter().map(growth).sum()
    }

    pub fn set(&mut self, group: &str, partition: PartitionId, position: Position) {
        self.topics.insert(partition.topic);
        self.size_bytes += size_bytes(group, &position);
        if let Some(old) = self.groups.entry(group.to_owned()).or_default().insert(partition, position) {
            self.size_bytes -= size_bytes(group, &old);
        }
    }

    pub fn remove(&mut self, group: &str, partition: PartitionId) {
        let Some(positions) = self.groups.get_mut(group) else { return };
        self.size_bytes -= positions.remove(&partition).map_or(0, |old| size_bytes(group, &old));
        if positions.is_empty() {
            self.groups.remove(group);
        }
    }

    pub fn remove_group(&mut self, group: &str) {
        let gone = self.groups.remove(group).unwrap_or_default();
        self.size_bytes -= gone.values().map(|position| size_bytes(group, position)).sum::<usize>();
        self.set_note(group, None);
    }

    pub fn set_note(&mut self, group: &str, note: Option<Note>) {
        let size_bytes = |note: &Note| ENTRY_OVERHEAD_BYTES + group.len() + note.kind.protocol_type.len();
        self.size_bytes -= self.notes.remove(group).as_ref().map_or(0, size_bytes);
        self.occupied.remove(group);
        if let Some(note) = note {
            self.size_bytes += size_bytes(&note);
            self.occupied.extend(note.idle_since_ms.is_none().then(|| group.to_owned()));
            self.notes.insert(group.to_owned(), note);
        }
    }

    pub fn set_member(&mut self, key: MemberKey, member: Option<SavedMember>) {
        self.members_bytes -= self.members.remove(&key).map_or(0, |old| old.size_bytes());
        if let Some(member) = member {
            self.members_bytes += member.size_bytes();
            self.members.insert(key, member);
        }
    }

    pub fn forget_topics(&mut self, is_deleted: impl Fn(TopicId) -> bool) {
        let deleted: HashSet<TopicId> = self.topics.extract_if(|&id| is_deleted(id)).collect();
        if !deleted.is_empty() {
            self.groups.retain(|group, positions| {
                let gone = positions.extract_if(.., |partition, _| deleted.contains(&partition.topic));
                self.size_bytes -= gone.map(|(_, position)| size_bytes(group, &position)).sum::<usize>();
                !positions.is_empty()
            });
        }
    }
}

fn size_bytes(group: &str, position: &Position) -> usize {
    ENTRY_OVERHEAD_BYTES + group.len() + position.metadata.len()
}

#[cfg(test)]
mod tests {
    use fatwood_storage::Offset;

    use super::*;
    use crate::coordinator::limits::LISTED_GROUPS_MAX;

    #[test]
    fn a_full_listing_keeps_the_groups_that_have_members_and_counts_the_rest() {
        let partition = PartitionId { topic: TopicId::random(), index: 0 };
        let mut table = Table::default();
        for group in 0..LISTED_GROUPS_MAX + 2 {
            let position = Position { offset: Offset(group as i64), leader_epoch: 0, metadata: String::new() };
            table.set(&format!("{group:05}"), partition, position);
        }
        let last = format!("{:05}", LISTED_GROUPS_MAX + 1);
        let listing = table.list([(last.clone(), ListedGroup::default())].into());
        assert_eq!((listing.groups.len(), listing.omitted), (LISTED_GROUPS_MAX, 2));
        assert_eq!(listing.groups[&last].offsets, [(partition, Offset(LISTED_GROUPS_MAX as i64 + 1))]);
    }

    #[test]
    fn a_deleted_topic_gives_its_memory_back() {
        let [kept, deleted] = [0, 1].map(|index| PartitionId { topic: TopicId::random(), index });
        let position = |metadata: &str| Position { offset: Offset(5), leader_epoch: 0, metadata: metadata.to_owned() };
        let mut table = Table::default();
        table.set("a", kept, position("replaced"));
        table.set("a", kept, position("12"));
        table.set("b", deleted, position(""));

        table.forget_topics(|topic| topic == deleted.topic);
        assert_eq!(table.groups, [("a".to_owned(), [(kept, position("12"))].into())].into());
        assert_eq!(table.size_bytes(), ENTRY_OVERHEAD_BYTES + 3);
        assert_eq!(table.growth_bytes("a", &[(kept, position("12345"))].into()), 3);
    }
}
