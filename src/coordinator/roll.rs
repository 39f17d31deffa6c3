//! The members of every group, in both protocols. A group follows the protocol of its members, and takes none of the
//! other until it is empty.

use std::collections::HashSet;
use std::time::Instant;

use super::consumers::{Beat, BeatResponse, Consumers};
use super::limits::UNSAVED_MAX;
use super::membership::{Membership, Waiter};
use super::unsaved::Unsaved;
use super::{
    Caller, Description, Generation, GroupError, GroupProtocol, Identity, JoinRequest, Kind, Outcomes, Summary,
};
use crate::cluster::catalog::{Catalog, PartitionId, TopicId};

pub struct Roll {
    pub classic: Membership,
    pub consumers: Consumers,
    /// The groups that a member has joined. However short its stay, it puts off the expiry of their offsets.
    pub arrivals: Unsaved<String, Kind>,
}

impl Roll {
    pub fn new(classic: Membership, consumers: Consumers) -> Roll {
        Roll { classic, consumers, arrivals: Unsaved::default() }
    }

    pub fn handle_join(&mut self, now: Instant, request: &JoinRequest) -> Result<Waiter, GroupError> {
        if self.consumers.get(&request.group).is_some() {
            return Err(GroupError::OtherProtocol(GroupProtocol::Consumer));
        }
        let waiter = self.classic.handle_join(now, request)?;
        self.note_arrival(&request.group, Kind::classic(&request.protocol_type));
        Ok(waiter)
    }

    pub fn handle_beat(&mut self, now: Instant, beat: &Beat, catalog: &Catalog) -> Result<BeatResponse, GroupError> {
        if beat.joins() && self.classic.get(&beat.caller.group).is_some() {
            return Err(GroupError::OtherProtocol(GroupProtocol::Classic));
        }
        let response = self.consumers.handle_beat(now, beat, catalog)?;
        if beat.joins() {
            self.note_arrival(&beat.caller.group, Kind::consumer());
        }
        Ok(response)
    }

    /// Whether the caller may commit offsets for these partitions now.
    pub fn handle_commit(
        &mut self,
        now: Instant,
        caller: &Caller,
        partitions: &[PartitionId],
    ) -> Result<(), GroupError> {
        match self.consumers.get(&caller.group) {
            Some(group) => group.check_commit(caller, partitions),
            None => self.classic.handle_commit(now, caller),
        }
    }

    /// The same in a transaction, where a producer need not name a member, and its epoch is what fences it.
    pub fn handle_staging(
        &mut self,
        now: Instant,
        caller: &Caller,
        partitions: &[PartitionId],
    ) -> Result<(), GroupError> {
        if caller.generation < Generation::JOIN && caller.identity == Identity::default() {
            return Ok(());
        }
        match self.handle_commit(now, caller, partitions) {
            Err(GroupError::RebalanceInProgress) => Ok(()),
            // A producer knows only the classic protocol's errors.
            Err(GroupError::StaleEpoch) => Err(GroupError::IllegalGeneration),
            outcome => outcome,
        }
    }

    /// Anyone may read a group's offsets, but one who claims to be a member of the consumer protocol must be right.
    pub fn check_fetch(&self, caller: &Caller) -> Result<(), GroupError> {
        let group = self.consumers.get(&caller.group).filter(|_| caller.generation > Generation::NONE);
        group.map_or(Ok(()), |group| group.check_fetch(caller))
    }

    pub fn handle_leave(&mut self, now: Instant, group: &str, members: &[Identity]) -> Result<Outcomes, GroupError> {
        match self.consumers.get(group) {
            Some(_) => self.consumers.handle_leave(group, members),
            None => self.classic.handle_leave(now, group, members),
        }
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.classic.handle_timeout(now);
        self.consumers.handle_timeout(now);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.classic.deadline().into_iter().chain(self.consumers.deadline()).min()
    }

    /// The groups that have members. The queries below know no others.
    pub fn ids(&self) -> impl Iterator<Item = &String> {
        self.classic.ids().chain(self.consumers.ids())
    }

    pub fn has(&self, id: &str) -> bool {
        self.consumers.get(id).is_some() || self.classic.get(id).is_some()
    }

    pub fn kind(&self, id: &str) -> Option<Kind> {
        self.consumers.get(id).map(|_| Kind::consumer()).or_else(|| Some(self.classic.get(id)?.kind()))
    }

    pub fn summary(&self, id: &str) -> Option<Summary> {
        let state =
            self.consumers.get(id).map(|group| group.state()).or_else(|| Some(self.classic.get(id)?.state()))?;
        Some(Summary { id: id.to_owned(), kind: self.kind(id)?, state })
    }

    pub fn describe(&self, id: &str) -> Option<Description> {
        self.consumers.get(id).map(|group| group.describe()).or_else(|| Some(self.classic.get(id)?.describe()))
    }

    /// The topics that the members read. It fails if they are not consumers, and so might be using any.
    pub fn subscribed(&self, id: &str, catalog: &Catalog) -> Result<HashSet<TopicId>, GroupError> {
        match (self.consumers.get(id), self.classic.get(id)) {
            (Some(group), _) => Ok(group.subscribed(catalog)),
            (_, Some(group)) => group.subscribed(catalog).ok_or(GroupError::NotEmpty),
            (None, None) => Ok(HashSet::new()),
        }
    }

    fn note_arrival(&mut self, group: &str, kind: Kind) {
        if self.arrivals.count() < UNSAVED_MAX {
            self.arrivals.insert(group.to_owned(), kind);
        }
    }
}
