//! One group of the consumer protocol.
//!
//! A change of members, subscriptions or topics gives the group a new target, and with it a new epoch. Each member
//! moves towards its part of the target at its own heartbeats, and no other member waits for it but those that are to
//! get its partitions. A partition is in `taken` from when a member is given it until that member has let it go.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use super::assignor::Claim;
use super::member::{Member, Profile, SavedMember, Taken};
use super::pattern::Matches;
use super::{Assignor, Beat, BeatResponse};
use crate::cluster::catalog::{Catalog, PartitionId, TopicId};
use crate::coordinator::limits::{BEAT_INTERVAL, BEAT_INTERVAL_WAITING, MEMBER_BYTES_MAX, MEMBERS_MAX};
use crate::coordinator::membership::{check_size, out_of_room};
use crate::coordinator::{Caller, DescribedMember, Description, Detail, Generation, GroupError, GroupState};
use crate::coordinator::{Identity, Kind, MemberId};

#[derive(Default)]
pub struct Group {
    epoch: Generation,
    members: BTreeMap<MemberId, Member>,
    taken: Taken,
    /// The targets must be worked out again, which the next heartbeat does.
    stale: bool,
    /// The members whose saved form has changed or gone.
    touched: Vec<MemberId>,
}

impl Group {
    /// Takes a member over from an earlier coordinator, with a whole session ahead of it.
    pub fn restore(&mut self, now: Instant, id: MemberId, mut saved: SavedMember) {
        // A write that was cut short can name two holders. One had let go, and the other was never told.
        saved.held.retain(|&id, _| self.taken.insert(id));
        saved.revoking.retain(|id| saved.held.contains_key(id));
        (self.epoch, self.stale) = (self.epoch.max(saved.epoch), true);
        self.members.insert(id, Member::new(now, saved));
    }

    /// `room_bytes` is how much the group may grow.
    pub fn handle_beat(
        &mut self,
        now: Instant,
        beat: &Beat,
        catalog: &Catalog,
        room_bytes: usize,
    ) -> Result<BeatResponse, GroupError> {
        match beat.caller.generation {
            Generation::JOIN => self.admit(now, beat, room_bytes)?,
            epoch if epoch < Generation::JOIN => {
                self.dismiss(now, beat)?;
                return Ok(BeatResponse { epoch, interval: Duration::ZERO, assignment: None });
            }
            _ => self.update(now, beat, room_bytes)?,
        }
        self.refresh(catalog);
        Ok(self.answer(now, beat, catalog))
    }

    /// An older epoch will do for partitions that the member has held ever since, so that a commit does not fail only
    /// because it crossed a heartbeat.
    pub fn check_commit(&self, caller: &Caller, partitions: &[PartitionId]) -> Result<(), GroupError> {
        let (saved, epoch) = (&self.find(&caller.identity)?.saved, caller.generation);
        let held_since = |id| saved.held.get(id).is_some_and(|&since| since <= epoch);
        let holds = epoch == saved.epoch || (epoch < saved.epoch && partitions.iter().all(held_since));
        if holds && !saved.away { Ok(()) } else { Err(GroupError::StaleEpoch) }
    }

    pub fn check_fetch(&self, caller: &Caller) -> Result<(), GroupError> {
        let saved = &self.find(&caller.identity)?.saved;
        if caller.generation == saved.epoch { Ok(()) } else { Err(GroupError::StaleEpoch) }
    }

    /// For an operator, who may name a static member by its instance id alone.
    pub fn handle_leave(&mut self, identity: &Identity) -> Result<(), GroupError> {
        let id = match identity.member.is_empty() {
            true => self.holder(identity).ok_or(GroupError::UnknownMember)?.clone(),
            false => self.find(identity).map(|_| identity.member.clone())?,
        };
        self.remove(&id);
        Ok(())
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        let late = self.members.iter().filter(|(_, member)| member.deadline() <= now).map(|(id, _)| id.clone());
        Vec::from_iter(late).iter().for_each(|id| self.remove(id));
    }

    /// There is none only if it has no members.
    pub fn deadline(&self) -> Option<Instant> {
        self.members.values().map(Member::deadline).min()
    }

    pub fn size_bytes(&self) -> usize {
        self.members.values().map(Member::size_bytes).sum()
    }

    pub fn saved(&self, id: &MemberId) -> Option<&SavedMember> {
        Some(&self.members.get(id)?.saved)
    }

    pub fn take_touched(&mut self) -> Vec<MemberId> {
        std::mem::take(&mut self.touched)
    }

    pub fn subscribed(&self, catalog: &Catalog) -> HashSet<TopicId> {
        let mut matches = Matches::new(catalog);
        let mut topics = HashSet::new();
        for profile in self.members.values().map(|member| &member.saved.profile) {
            topics.extend(profile.topics.iter().filter_map(|name| Some(catalog.topics.get(name.as_str())?.id)));
            profile.pattern.iter().for_each(|pattern| topics.extend(matches.of(pattern).iter().map(|topic| topic.id)));
        }
        topics
    }

    pub fn state(&self) -> GroupState {
        let is_settled = |member: &Member| member.saved.epoch == self.epoch && member.has_target();
        match self.stale {
            true => GroupState::Assigning,
            false if self.members.values().all(is_settled) => GroupState::Stable,
            false => GroupState::Reconciling,
        }
    }

    pub fn describe(&self) -> Description {
        let describe = |(id, Member { saved, target, .. }): (&MemberId, &Member)| DescribedMember {
            identity: Identity { member: id.clone(), instance: saved.profile.instance.clone() },
            client: saved.profile.client.clone(),
            detail: Detail::Consumer {
                profile: saved.profile.clone(),
                epoch: if saved.away { Generation::AWAY } else { saved.epoch },
                assigned: saved.assigned(),
                target: target.clone(),
            },
        };
        let (assignor, members) = (self.assignor().name().to_owned(), self.members.iter().map(describe).collect());
        Description { kind: Kind::consumer(), state: self.state(), epoch: self.epoch, assignor, members }
    }

    /// A client that joins owns nothing. If it was a member, or is a static one's next process, it gets that one's place.
    fn admit(&mut self, now: Instant, beat: &Beat, room_bytes: usize) -> Result<(), GroupError> {
        let id = &beat.caller.identity.member;
        let earlier = match self.holder(&beat.caller.identity) {
            Some(holder) if holder == id => id.clone(),
            Some(holder) if !self.members[holder].saved.away => return Err(GroupError::UnreleasedInstance),
            Some(_) if self.members.contains_key(id) => return Err(GroupError::FencedInstance),
            holder => holder.unwrap_or(id).clone(),
        };
        let known = self.members.get(&earlier);
        if known.is_none() && self.members.len() >= MEMBERS_MAX {
            return Err(GroupError::GroupFull);
        }
        let profile = Profile::default().after(beat).unwrap_or_default();
        check_room(&profile, room_bytes + known.map_or(0, Member::size_bytes))?;

        let mut member = self.members.remove(&earlier).unwrap_or_else(|| Member::new(now, SavedMember::default()));
        member.finish_revoking(&mut self.taken);
        member.set_profile(profile);
        member.hear(now, beat);
        member.saved.away = false;
        self.members.insert(id.clone(), member);
        self.touched.extend([earlier, id.clone()]);
        self.stale = true;
        Ok(())
    }

    fn update(&mut self, now: Instant, beat: &Beat, room_bytes: usize) -> Result<(), GroupError> {
        let Caller { identity, generation: epoch, .. } = &beat.caller;
        let member = self.find(identity)?;
        let (saved, is_current) = (&member.saved, *epoch == member.saved.epoch);
        let owns_no_more = || beat.owned.iter().flatten().all(|id| saved.held.contains_key(id));
        if saved.away || !(is_current || (*epoch == saved.previous_epoch && owns_no_more())) {
            return Err(GroupError::FencedEpoch);
        }
        let profile = saved.profile.after(beat).filter(|profile| *profile != *saved.profile);
        profile.iter().try_for_each(|profile| check_room(profile, room_bytes + member.size_bytes()))?;

        let member = self.members.get_mut(&identity.member).expect("it was just found");
        member.hear(now, beat);
        if let Some(profile) = profile {
            member.set_profile(profile);
            self.touched.push(identity.member.clone());
            self.stale = true;
        }
        // A report from an earlier epoch may be older than the partitions that it lacks.
        let has_let_go =
            is_current && beat.owned.as_ref().is_some_and(|owned| owned.is_disjoint(&member.saved.revoking));
        if has_let_go && member.finish_revoking(&mut self.taken) {
            self.touched.push(identity.member.clone());
        }
        Ok(())
    }

    fn dismiss(&mut self, now: Instant, beat: &Beat) -> Result<(), GroupError> {
        let id = &beat.caller.identity.member;
        self.find(&beat.caller.identity)?;
        if beat.caller.generation != Generation::AWAY {
            self.remove(id);
            return Ok(());
        }
        let member = self.members.get_mut(id).expect("it was just found");
        member.hear(now, beat);
        member.finish_revoking(&mut self.taken);
        member.saved.away = true;
        self.touched.push(id.clone());
        self.stale = true;
        Ok(())
    }

    fn remove(&mut self, id: &MemberId) {
        if let Some(mut member) = self.members.remove(id) {
            member.release(&mut self.taken, |_| true);
            self.touched.push(id.clone());
            self.stale = true;
        }
    }

    /// Gives the members new targets, if anything that those depend on has changed.
    fn refresh(&mut self, catalog: &Catalog) {
        let mut matches = Matches::new(catalog);
        self.members.values_mut().for_each(|member| self.stale |= member.resolve(&mut matches));
        if !std::mem::take(&mut self.stale) {
            return;
        }
        let assignor = self.assignor();
        let mut members = Vec::from_iter(&mut self.members);
        // By instance id, so that a static member's next process has the same place.
        members.sort_by(|(_, one), (_, other)| one.saved.profile.instance.cmp(&other.saved.profile.instance));
        let claims = members.iter().map(|(_, member)| Claim { topics: &member.topics, earlier: &member.target });
        let shares = assignor.assign(&Vec::from_iter(claims));

        let mut changed = self.epoch == Generation::JOIN;
        for ((id, member), share) in members.into_iter().zip(shares) {
            // It reads nothing while it is away, so there is nothing to wait for.
            if member.saved.away && member.release(&mut self.taken, |id| !share.contains(id)) {
                self.touched.push(id.clone());
            }
            changed |= member.target != share;
            member.target = share;
        }
        self.epoch = Generation(self.epoch.0.saturating_add(changed.into()));
    }

    fn answer(&mut self, now: Instant, beat: &Beat, catalog: &Catalog) -> BeatResponse {
        let id = &beat.caller.identity.member;
        let member = self.members.get_mut(id).expect("the caller is a member");
        if beat.joins() {
            // It owns none of what its earlier self had, so it would never report any given up.
            let target = member.target.clone();
            member.release(&mut self.taken, |id| !target.contains(id));
        }
        let before = member.saved.epoch;
        let reassigned = member.reconcile(now, self.epoch, &mut self.taken, catalog);
        if member.saved.epoch != before {
            member.saved.previous_epoch = beat.caller.generation;
        }
        if reassigned || member.saved.epoch != before {
            self.touched.push(id.clone());
        }
        // Any answer can be lost, so the assignment is repeated until the member reports it.
        let assigned = member.saved.assigned();
        member.agrees = !reassigned && beat.owned.as_ref().map_or(member.agrees, |owned| *owned == assigned);
        let starts_afresh = beat.rebalance_timeout.is_some();
        BeatResponse {
            epoch: member.saved.epoch,
            interval: if member.has_target() { BEAT_INTERVAL } else { BEAT_INTERVAL_WAITING },
            assignment: (starts_afresh || !member.agrees).then_some(assigned),
        }
    }

    /// The one that more members ask for.
    fn assignor(&self) -> Assignor {
        let votes = |it| self.members.values().filter(|member| member.saved.profile.assignor == Some(it)).count();
        if votes(Assignor::Range) > votes(Assignor::Uniform) { Assignor::Range } else { Assignor::Uniform }
    }

    /// The member that has the instance id in `identity`.
    fn holder(&self, identity: &Identity) -> Option<&MemberId> {
        identity.instance.as_ref()?;
        self.members.iter().find(|(_, member)| member.saved.profile.instance == identity.instance).map(|(id, _)| id)
    }

    fn find(&self, identity: &Identity) -> Result<&Member, GroupError> {
        match self.holder(identity) {
            Some(holder) if *holder != identity.member => Err(GroupError::FencedInstance),
            None if identity.instance.is_some() => Err(GroupError::UnknownMember),
            _ => self.members.get(&identity.member).ok_or(GroupError::UnknownMember),
        }
    }
}

fn check_room(profile: &Profile, room_bytes: usize) -> Result<(), GroupError> {
    let size_bytes = profile.size_bytes();
    check_size("the size in bytes of a member's subscription", size_bytes, MEMBER_BYTES_MAX)?;
    if size_bytes > room_bytes { Err(out_of_room()) } else { Ok(()) }
}
