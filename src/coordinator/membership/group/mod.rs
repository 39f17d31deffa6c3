//! One group's side of Kafka's classic rebalance protocol.
//!
//! This file decides what each request means. How the group then moves from phase to phase is in [`rebalance`].

mod queries;
mod rebalance;

use std::collections::BTreeMap;
use std::time::Instant;

use self::rebalance::Phase;
use super::member::{MEMBER_OVERHEAD_BYTES, Member, Waiting};
use super::{Reply, Waiter, out_of_room};
use crate::coordinator::limits::MEMBERS_MAX;
use crate::coordinator::{Caller, Generation, GroupError, Identity, JoinRequest, MemberId, SyncRequest};

#[derive(Debug)]
pub struct Group {
    phase: Phase,
    generation: Generation,
    protocol_type: String,
    /// The protocol and the leader are those of `generation`: stale while the next one forms.
    protocol: String,
    leader: MemberId,
    /// There is always a protocol that all of them offer.
    members: BTreeMap<MemberId, Member>,
    /// Ids that were handed out and not yet joined with, and when they lapse.
    invited: BTreeMap<MemberId, Instant>,
    replies: Vec<Reply>,
}

impl Group {
    pub fn new() -> Group {
        Group {
            phase: Phase::Empty,
            generation: Generation(0),
            protocol_type: String::new(),
            protocol: String::new(),
            leader: MemberId::default(),
            members: BTreeMap::new(),
            invited: BTreeMap::new(),
            replies: Vec::new(),
        }
    }

    /// `fresh` is the id for a client that has none, and `room_bytes` how much the group may grow.
    pub fn handle_join(
        &mut self,
        now: Instant,
        waiter: Waiter,
        request: &JoinRequest,
        fresh: MemberId,
        room_bytes: usize,
    ) -> Result<(), GroupError> {
        let earlier = self.earlier_self(&request.identity)?;
        let mut member = Member::new(now, request);
        self.check_protocols(request, earlier.as_ref())?;
        let freed_bytes = earlier.as_ref().map_or(0, |id| self.members[id].join_bytes);
        if member.join_bytes > room_bytes + freed_bytes {
            return Err(out_of_room());
        }

        let has_id = !request.identity.member.is_empty();
        if !has_id && earlier.is_none() {
            if self.members.len() + self.invited.len() >= MEMBERS_MAX {
                return Err(GroupError::GroupFull);
            }
            // A client that times out and retries would otherwise leave a ghost member behind at each attempt.
            if request.requires_member_id && member.instance.is_none() {
                self.invited.insert(fresh.clone(), now + request.session_timeout);
                return Err(GroupError::MemberIdRequired(fresh));
            }
        }

        let id = if has_id { request.identity.member.clone() } else { fresh };
        let generation_stands = earlier.is_some_and(|earlier| self.take_over(now, &earlier, &id, &mut member))
            && self.protocol_type == request.protocol_type;
        self.protocol_type.clone_from(&request.protocol_type);
        self.invited.remove(&id);
        member.waiting = Some(Waiting::Join(waiter));
        self.members.insert(id.clone(), member);
        if generation_stands {
            self.answer_join(now, &id);
        } else {
            self.rebalance(now);
        }
        Ok(())
    }

    pub fn handle_sync(
        &mut self,
        now: Instant,
        waiter: Waiter,
        request: &SyncRequest,
        room_bytes: usize,
    ) -> Result<(), GroupError> {
        self.hear(now, &request.caller)?;
        let differs = |claimed: &Option<String>, actual: &str| claimed.as_ref().is_some_and(|name| name != actual);
        if differs(&request.protocol_type, &self.protocol_type) || differs(&request.protocol, &self.protocol) {
            return Err(GroupError::InconsistentProtocol);
        }
        if self.is_rebalancing() {
            return Err(GroupError::RebalanceInProgress);
        }

        let id = &request.caller.identity.member;
        if matches!(self.phase, Phase::Syncing) && *id == self.leader {
            self.assign(&request.assignments, room_bytes)?;
        }
        self.refuse_waiting(now, id, GroupError::RebalanceInProgress);
        let member = self.member_mut(id);
        member.waiting = Some(Waiting::Sync(waiter));
        member.sync_by = None;
        if matches!(self.phase, Phase::Stable) {
            self.answer_syncs(now);
        }
        Ok(())
    }

    pub fn handle_heartbeat(&mut self, now: Instant, caller: &Caller) -> Result<(), GroupError> {
        self.hear(now, caller)?;
        if self.is_rebalancing() { Err(GroupError::RebalanceInProgress) } else { Ok(()) }
    }

    /// Members may commit while a rebalance waits for them, since that is when they give their partitions up.
    pub fn handle_commit(&mut self, now: Instant, caller: &Caller) -> Result<(), GroupError> {
        if caller.generation.0 < 0 && self.members.is_empty() {
            return Ok(());
        }
        self.hear(now, caller)?;
        if matches!(self.phase, Phase::Syncing) { Err(GroupError::RebalanceInProgress) } else { Ok(()) }
    }

    pub fn handle_leave(&mut self, now: Instant, identity: &Identity) -> Result<(), GroupError> {
        if self.invited.remove(&identity.member).is_some() {
            return Ok(());
        }
        let id = self.earlier_self(identity)?.ok_or(GroupError::UnknownMember)?;
        self.refuse_waiting(now, &id, GroupError::UnknownMember);
        self.members.remove(&id);
        self.rebalance(now);
        Ok(())
    }

    /// Afterwards [`Group::deadline`] is later than `now`.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.invited.retain(|_, lapses| *lapses > now);
        let before = self.members.len();
        self.members.retain(|_, member| member.deadline().is_none_or(|deadline| deadline > now));
        if self.members.len() < before {
            self.rebalance(now);
        }
        if self.phase_deadline().is_some_and(|deadline| deadline <= now) {
            // A static member keeps its place until its session ends: it may just be restarting.
            self.members.retain(|_, member| member.has_joined() || member.instance.is_some());
            self.start_generation(now);
        }
    }

    /// When to call [`Group::handle_timeout`]. There is none only if the group has nobody left to remember.
    pub fn deadline(&self) -> Option<Instant> {
        let members = self.members.values().filter_map(Member::deadline);
        members.chain(self.invited.values().copied()).chain(self.phase_deadline()).min()
    }

    pub fn size_bytes(&self) -> usize {
        self.invited.len() * MEMBER_OVERHEAD_BYTES + self.members.values().map(Member::size_bytes).sum::<usize>()
    }

    pub fn take_replies(&mut self) -> Vec<Reply> {
        std::mem::take(&mut self.replies)
    }

    /// The member that a client is, or that it replaces if it has only an instance id. `None` for a newcomer.
    fn earlier_self(&self, identity: &Identity) -> Result<Option<MemberId>, GroupError> {
        let Identity { member: id, instance } = identity;
        if instance.is_some() {
            return match self.members.iter().find(|(_, member)| member.instance == *instance) {
                Some((holder, _)) if id.is_empty() || id == holder => Ok(Some(holder.clone())),
                Some(_) => Err(GroupError::FencedInstance),
                None if id.is_empty() => Ok(None),
                None => Err(GroupError::UnknownMember),
            };
        }
        if self.members.contains_key(id) {
            Ok(Some(id.clone()))
        } else if id.is_empty() || self.invited.contains_key(id) {
            Ok(None)
        } else {
            Err(GroupError::UnknownMember)
        }
    }

    /// Checks that the caller is a member of this generation, and renews its session.
    fn hear(&mut self, now: Instant, caller: &Caller) -> Result<(), GroupError> {
        let id = self.earlier_self(&caller.identity)?.ok_or(GroupError::UnknownMember)?;
        if id != caller.identity.member {
            return Err(GroupError::FencedInstance);
        }
        if caller.generation != self.generation {
            return Err(GroupError::IllegalGeneration);
        }
        self.member_mut(&id).heard_at = now;
        Ok(())
    }

    fn check_protocols(&self, request: &JoinRequest, earlier: Option<&MemberId>) -> Result<(), GroupError> {
        let others = || self.members.iter().filter(|(id, _)| Some(*id) != earlier).map(|(_, member)| member);
        let same_type = others().next().is_none() || request.protocol_type == self.protocol_type;
        let shared = request.protocols.iter().any(|ours| others().all(|other| other.metadata(&ours.name).is_some()));
        if same_type && shared { Ok(()) } else { Err(GroupError::InconsistentProtocol) }
    }

    /// Removes `earlier_id` in favour of `member`: the same client again, or a static member's next process.
    /// Returns whether the current generation still holds with that change.
    fn take_over(&mut self, now: Instant, earlier_id: &MemberId, id: &MemberId, member: &mut Member) -> bool {
        let restarted = earlier_id != id;
        let error = if restarted { GroupError::FencedInstance } else { GroupError::RebalanceInProgress };
        self.refuse_waiting(now, earlier_id, error);
        let earlier = self.members.remove(earlier_id).expect("the caller looked the member up");
        let leads = *earlier_id == self.leader;
        if leads {
            self.leader = id.clone();
        }
        member.assignment = earlier.assignment.clone();
        let unchanged = member.protocols == earlier.protocols;
        match self.phase {
            Phase::Stable if restarted => member.wants_the_same_as(&earlier, &self.protocol_type, &self.protocol),
            // Joining again is how a leader asks for a rebalance, say when a topic has grown.
            Phase::Stable => unchanged && !leads,
            // The leader may be assigning to the old id at this moment.
            Phase::Syncing => unchanged && !restarted,
            Phase::Empty | Phase::Gathering { .. } | Phase::Joining { .. } => false,
        }
    }

    fn member_mut(&mut self, id: &MemberId) -> &mut Member {
        self.members.get_mut(id).expect("the caller looked the member up")
    }
}
