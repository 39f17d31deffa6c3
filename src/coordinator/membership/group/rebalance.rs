//! The phases of a group, and the answers that members get as it passes through them.
//!
//! ```text
//! Empty ──▶ Gathering ──▶ Syncing ──▶ Stable
//!                          ▲   │        │      a member comes, goes,
//!                          │   ▼        │      or wants something else
//!                         Joining ◀─────┘
//! ```

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Group;
use crate::coordinator::limits::{INITIAL_DELAY, INITIAL_DELAY_MAX};
use crate::coordinator::membership::member::{Member, Waiting};
use crate::coordinator::membership::{Reply, out_of_room};
use crate::coordinator::{Generation, GroupError, Identity, JoinResponse, JoinedMember, MemberId, SyncResponse};

#[derive(Clone, Copy, Debug)]
pub enum Phase {
    Empty,
    /// The first rebalance. Nobody knows who else is coming, so each newcomer puts its end off, up to `latest`.
    Gathering {
        until: Instant,
        latest: Instant,
    },
    /// A later rebalance, which waits for every member to join again.
    Joining {
        until: Instant,
    },
    /// The members know the new generation and wait for the leader's assignment.
    Syncing,
    Stable,
}

impl Group {
    pub(super) fn phase_deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Gathering { until, .. } | Phase::Joining { until } => Some(until),
            Phase::Empty | Phase::Syncing | Phase::Stable => None,
        }
    }

    pub(super) fn is_rebalancing(&self) -> bool {
        self.phase_deadline().is_some()
    }

    /// Called after a change of members: starts a rebalance, or moves the one in progress along.
    pub(super) fn rebalance(&mut self, now: Instant) {
        self.phase = match self.phase {
            _ if self.members.is_empty() => Phase::Empty,
            Phase::Empty => {
                let latest = now + INITIAL_DELAY_MAX.min(self.rebalance_timeout());
                Phase::Gathering { until: latest.min(now + INITIAL_DELAY), latest }
            }
            Phase::Gathering { latest, .. } => Phase::Gathering { until: latest.min(now + INITIAL_DELAY), latest },
            Phase::Joining { until } => Phase::Joining { until },
            Phase::Syncing | Phase::Stable => {
                self.abandon_syncs(now);
                Phase::Joining { until: now + self.rebalance_timeout() }
            }
        };
        if matches!(self.phase, Phase::Joining { .. }) && self.members.values().all(Member::has_joined) {
            self.start_generation(now);
        }
    }

    /// Ends a rebalance: chooses the leader and the protocol, and answers every join.
    pub(super) fn start_generation(&mut self, now: Instant) {
        let timeout = self.rebalance_timeout();
        let joined: Vec<MemberId> =
            self.members.iter().filter(|(_, member)| member.has_joined()).map(|(id, _)| id.clone()).collect();
        let Some(first) = joined.first() else {
            // Whoever is left is a static member that is away. The group waits for one to return or all to expire.
            self.phase = if self.members.is_empty() { Phase::Empty } else { Phase::Joining { until: now + timeout } };
            return;
        };
        if !joined.contains(&self.leader) {
            self.leader = first.clone();
        }
        self.protocol = self.elect_protocol();
        self.generation = Generation(self.generation.0.checked_add(1).unwrap_or(1));
        self.phase = Phase::Syncing;
        for member in self.members.values_mut() {
            member.assignment = Bytes::new();
        }
        for id in &joined {
            self.answer_join(now, id);
        }
    }

    /// Takes the leader's assignments. A member that it left out gets an empty one.
    pub(super) fn assign(&mut self, assignments: &[(MemberId, Bytes)], room_bytes: usize) -> Result<(), GroupError> {
        if assignments.iter().map(|(_, assignment)| assignment.len()).sum::<usize>() > room_bytes {
            return Err(out_of_room());
        }
        for (id, assignment) in assignments {
            if let Some(member) = self.members.get_mut(id) {
                member.assignment = Bytes::copy_from_slice(assignment);
            }
        }
        self.phase = Phase::Stable;
        Ok(())
    }

    pub(super) fn answer_join(&mut self, now: Instant, id: &MemberId) {
        let leads = *id == self.leader;
        let response = JoinResponse {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            member: id.clone(),
            members: if leads { self.roster() } else { Vec::new() },
            skip_assignment: leads && matches!(self.phase, Phase::Stable),
        };
        let member = self.member_mut(id);
        member.heard_at = now;
        member.sync_by = Some(now + member.rebalance_timeout.max(member.session_timeout));
        if let Some(Waiting::Join(waiter)) = member.waiting.take() {
            self.replies.push(Reply::Join(waiter, Ok(response)));
        }
    }

    pub(super) fn answer_syncs(&mut self, now: Instant) {
        for member in self.members.values_mut() {
            if let Some(waiter) = member.take_sync(now) {
                let response = SyncResponse {
                    protocol_type: self.protocol_type.clone(),
                    protocol: self.protocol.clone(),
                    assignment: member.assignment.clone(),
                };
                self.replies.push(Reply::Sync(waiter, Ok(response)));
            }
        }
    }

    pub(super) fn refuse_waiting(&mut self, now: Instant, id: &MemberId, error: GroupError) {
        let member = self.member_mut(id);
        member.heard_at = now;
        match member.waiting.take() {
            Some(Waiting::Join(waiter)) => self.replies.push(Reply::Join(waiter, Err(error))),
            Some(Waiting::Sync(waiter)) => self.replies.push(Reply::Sync(waiter, Err(error))),
            None => {}
        }
    }

    fn abandon_syncs(&mut self, now: Instant) {
        for member in self.members.values_mut() {
            member.sync_by = None;
            if let Some(waiter) = member.take_sync(now) {
                self.replies.push(Reply::Sync(waiter, Err(GroupError::RebalanceInProgress)));
            }
        }
    }

    /// Each member votes for its favourite among the protocols that all offer. The leader's order breaks a tie.
    fn elect_protocol(&self) -> String {
        let offered_by_all = |name: &&String| self.members.values().all(|member| member.metadata(name).is_some());
        let candidates: Vec<&String> = self.members[&self.leader].protocol_names().filter(offered_by_all).collect();
        let votes: Vec<&String> = self
            .members
            .values()
            .filter_map(|member| member.protocol_names().find(|name| candidates.contains(name)))
            .collect();
        let winner = candidates.iter().rev().max_by_key(|name| votes.iter().filter(|vote| vote == name).count());
        winner.expect("members are admitted only with a protocol in common").to_string()
    }

    fn roster(&self) -> Vec<JoinedMember> {
        let describe = |(id, member): (&MemberId, &Member)| JoinedMember {
            identity: Identity { member: id.clone(), instance: member.instance.clone() },
            metadata: member.metadata(&self.protocol).cloned().unwrap_or_default(),
        };
        self.members.iter().map(describe).collect()
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }
}
