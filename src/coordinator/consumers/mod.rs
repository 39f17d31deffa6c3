//! The groups of Kafka's consumer protocol (KIP-848), as a state machine with no I/O and no clock.
//!
//! The answer to a heartbeat must be held back while [`Consumers::is_unsaved`] says so. The next coordinator then knows
//! of every partition that a client may own, and gives none of them to another.

mod assignor;
mod group;
mod member;
mod messages;
mod pattern;
#[cfg(test)]
mod properties;
#[cfg(test)]
pub mod tests;

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

pub use self::assignor::Assignor;
pub use self::group::Group;
pub use self::member::{Profile, SavedMember};
pub use self::messages::{Beat, BeatResponse, Sight};
pub use self::pattern::compile as compile_pattern;
use super::limits::{GROUPS_MAX, MEMBERS_MAX, MEMBERSHIP_BYTES_MAX, UNSAVED_MAX};
use super::membership::{check_size, too_many_groups};
use super::unsaved::Unsaved;
use super::{Caller, GroupError, Identity, MemberId, Outcomes};
use crate::cluster::catalog::Catalog;

/// A group's id, and a member's.
pub type MemberKey = (String, MemberId);

#[derive(Default)]
pub struct Consumers {
    groups: HashMap<String, Group>,
    /// Each group's deadline, soonest first.
    deadlines: BTreeSet<(Instant, String)>,
    size_bytes: usize,
    unsaved: Unsaved<MemberKey, ()>,
}

impl Consumers {
    pub fn restore<'a>(now: Instant, saved: impl IntoIterator<Item = (&'a MemberKey, &'a SavedMember)>) -> Consumers {
        let mut groups = HashMap::<String, Group>::new();
        for ((group, id), member) in saved {
            groups.entry(group.clone()).or_default().restore(now, id.clone(), member.clone());
        }
        let mut consumers = Consumers::default();
        groups.into_iter().for_each(|(id, restored)| consumers.update(&id, |group| *group = restored));
        consumers
    }

    /// `beat` has passed [`Beat::check`].
    pub fn handle_beat(&mut self, now: Instant, beat: &Beat, catalog: &Catalog) -> Result<BeatResponse, GroupError> {
        let id = &beat.caller.group;
        if beat.joins() && self.groups.len() >= GROUPS_MAX && !self.groups.contains_key(id) {
            return Err(too_many_groups());
        }
        if beat.joins() && self.unsaved.count() >= UNSAVED_MAX {
            return Err(GroupError::Unavailable("it cannot store its members".to_owned()));
        }
        let room_bytes = MEMBERSHIP_BYTES_MAX.saturating_sub(self.size_bytes);
        self.update(id, |group| group.handle_beat(now, beat, catalog, room_bytes))
    }

    pub fn handle_leave(&mut self, group: &str, members: &[Identity]) -> Result<Outcomes, GroupError> {
        check_size("the number of members that leave", members.len(), MEMBERS_MAX)?;
        Ok(self.update(group, |group| members.iter().map(|identity| group.handle_leave(identity)).collect()))
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some((_, id)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now).cloned() {
            self.update(&id, |group| group.handle_timeout(now));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    /// Only a group with members is known.
    pub fn get(&self, id: &str) -> Option<&Group> {
        self.groups.get(id)
    }

    pub fn ids(&self) -> impl Iterator<Item = &String> {
        self.groups.keys()
    }

    pub fn is_unsaved(&self, caller: &Caller) -> bool {
        self.unsaved.get(&(caller.group.clone(), caller.identity.member.clone())).is_some()
    }

    /// What to store, in order. Those that have gone come first, so that no cut gives their partitions two holders.
    pub fn begin_save(&mut self) -> Vec<(MemberKey, Option<SavedMember>)> {
        let saved = |(group, id): &MemberKey| self.groups.get(group)?.saved(id).cloned();
        let mut changes = Vec::from_iter(self.unsaved.begin_save().map(|key| (key.clone(), saved(key))));
        changes.sort_by_key(|(_, member)| member.is_some());
        changes
    }

    pub fn finish_save(&mut self) {
        self.unsaved.finish_save();
    }

    /// Runs `change` on a group and keeps the books. An empty group and an unknown one are the same thing.
    fn update<T>(&mut self, id: &str, change: impl FnOnce(&mut Group) -> T) -> T {
        let (id, mut group) = self.groups.remove_entry(id).unwrap_or_else(|| (id.to_owned(), Group::default()));
        self.size_bytes -= group.size_bytes();
        if let Some(deadline) = group.deadline() {
            self.deadlines.remove(&(deadline, id.clone()));
        }
        let outcome = change(&mut group);
        group.take_touched().into_iter().for_each(|member| self.unsaved.insert((id.clone(), member), ()));
        if let Some(deadline) = group.deadline() {
            self.size_bytes += group.size_bytes();
            self.deadlines.insert((deadline, id.clone()));
            self.groups.insert(id, group);
        }
        outcome
    }
}
