//! Who is in which group of the classic protocol, as a state machine with no I/O and no clock.
//!
//! Requests go in through `handle_*`. A join or sync that is accepted is answered exactly once, at once or later,
//! through [`Membership::poll_reply`]. The caller must call `handle_timeout` when [`Membership::deadline`] has passed.

mod embedded;
mod group;
mod member;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Instant;

use uuid::Uuid;

pub use self::embedded::assigned_partitions;
use self::group::Group;
use super::limits::{GROUPS_MAX, MEMBER_BYTES_MAX, MEMBERS_MAX, MEMBERSHIP_BYTES_MAX, PROTOCOLS_MAX};
use super::limits::{SESSION_TIMEOUT_MAX, SESSION_TIMEOUT_MIN};
use super::{Caller, GroupError, Identity, JoinRequest, JoinResponse, MemberId, Outcomes, SyncRequest, SyncResponse};

/// How much of a client's id goes into its member id.
const CLIENT_ID_CHARS_MAX: usize = 64;

/// Pairs a join or sync with its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Waiter(u64);

#[derive(Debug)]
pub enum Reply {
    Join(Waiter, Result<JoinResponse, GroupError>),
    Sync(Waiter, Result<SyncResponse, GroupError>),
}

pub struct Membership {
    groups: HashMap<String, Group>,
    /// Each group's deadline, soonest first.
    deadlines: BTreeSet<(Instant, String)>,
    size_bytes: usize,
    replies: VecDeque<Reply>,
    incarnation: u64,
    requests: u64,
}

impl Membership {
    /// `incarnation` must differ from one tenure to the next, so that an old member id never names a new member.
    pub fn new(incarnation: u64) -> Membership {
        Membership {
            groups: HashMap::new(),
            deadlines: BTreeSet::new(),
            size_bytes: 0,
            replies: VecDeque::new(),
            incarnation,
            requests: 0,
        }
    }

    pub fn handle_join(&mut self, now: Instant, request: &JoinRequest) -> Result<Waiter, GroupError> {
        check_join(request)?;
        if self.groups.len() >= GROUPS_MAX && !self.groups.contains_key(&request.group) {
            return Err(too_many_groups());
        }
        let waiter = self.next_waiter();
        let client: String = request.client.id.chars().take(CLIENT_ID_CHARS_MAX).collect();
        let fresh = MemberId(format!("{client}-{}", Uuid::from_u64_pair(self.incarnation, waiter.0)));
        let room_bytes = self.room_bytes();
        self.update(&request.group, |group| group.handle_join(now, waiter, request, fresh, room_bytes))?;
        Ok(waiter)
    }

    pub fn handle_sync(&mut self, now: Instant, request: &SyncRequest) -> Result<Waiter, GroupError> {
        for (_, assignment) in &request.assignments {
            check_size("the size in bytes of a member's assignment", assignment.len(), MEMBER_BYTES_MAX)?;
        }
        let waiter = self.next_waiter();
        let room_bytes = self.room_bytes();
        self.update(&request.caller.group, |group| group.handle_sync(now, waiter, request, room_bytes))?;
        Ok(waiter)
    }

    pub fn handle_heartbeat(&mut self, now: Instant, caller: &Caller) -> Result<(), GroupError> {
        self.update(&caller.group, |group| group.handle_heartbeat(now, caller))
    }

    /// Whether the caller may commit offsets for the group now.
    pub fn handle_commit(&mut self, now: Instant, caller: &Caller) -> Result<(), GroupError> {
        self.update(&caller.group, |group| group.handle_commit(now, caller))
    }

    pub fn handle_leave(&mut self, now: Instant, group: &str, members: &[Identity]) -> Result<Outcomes, GroupError> {
        check_size("the number of members that leave", members.len(), MEMBERS_MAX)?;
        Ok(self.update(group, |group| members.iter().map(|identity| group.handle_leave(now, identity)).collect()))
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some((_, id)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now).cloned() {
            self.update(&id, |group| group.handle_timeout(now));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub fn poll_reply(&mut self) -> Option<Reply> {
        self.replies.pop_front()
    }

    /// Only a group with members is given.
    pub fn get(&self, id: &str) -> Option<&Group> {
        self.groups.get(id).filter(|group| group.has_members())
    }

    pub fn ids(&self) -> impl Iterator<Item = &String> {
        self.groups.iter().filter(|(_, group)| group.has_members()).map(|(id, _)| id)
    }

    /// Runs `change` on a group and keeps the books. An empty group and an unknown one are the same thing.
    fn update<T>(&mut self, id: &str, change: impl FnOnce(&mut Group) -> T) -> T {
        let (id, mut group) = self.groups.remove_entry(id).unwrap_or_else(|| (id.to_owned(), Group::new()));
        self.size_bytes -= group.size_bytes();
        if let Some(deadline) = group.deadline() {
            self.deadlines.remove(&(deadline, id.clone()));
        }
        let outcome = change(&mut group);
        self.replies.extend(group.take_replies());
        if let Some(deadline) = group.deadline() {
            self.size_bytes += group.size_bytes();
            self.deadlines.insert((deadline, id.clone()));
            self.groups.insert(id, group);
        }
        outcome
    }

    fn next_waiter(&mut self) -> Waiter {
        self.requests += 1;
        Waiter(self.requests)
    }

    fn room_bytes(&self) -> usize {
        MEMBERSHIP_BYTES_MAX.saturating_sub(self.size_bytes)
    }
}

fn check_join(request: &JoinRequest) -> Result<(), GroupError> {
    if request.group.is_empty() {
        return Err(GroupError::InvalidGroupId);
    }
    if !(SESSION_TIMEOUT_MIN..=SESSION_TIMEOUT_MAX).contains(&request.session_timeout) {
        return Err(GroupError::InvalidSessionTimeout(request.session_timeout));
    }
    if request.protocol_type.is_empty() {
        return Err(GroupError::InconsistentProtocol);
    }
    check_size("the number of a member's protocols", request.protocols.len(), PROTOCOLS_MAX)?;
    check_size("the size in bytes of a member's metadata", member::offer_bytes(request), MEMBER_BYTES_MAX)
}

pub fn check_size(what: &'static str, size: usize, limit: usize) -> Result<(), GroupError> {
    if size > limit { Err(GroupError::TooLarge { what, size, limit }) } else { Ok(()) }
}

pub fn too_many_groups() -> GroupError {
    GroupError::Unavailable(format!("the node already has {GROUPS_MAX} groups with members"))
}

pub fn out_of_room() -> GroupError {
    GroupError::Unavailable(format!("the members of all groups already take {} MiB", MEMBERSHIP_BYTES_MAX >> 20))
}
