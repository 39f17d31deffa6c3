//! One member of a group: what it offers, what it was given, and how long it may stay silent.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Waiter;
use super::embedded::subscribed_topics;
use crate::coordinator::description::CONSUMERS;
use crate::coordinator::limits::{REBALANCE_TIMEOUT_MAX, REBALANCE_TIMEOUT_MIN};
use crate::coordinator::{Client, JoinRequest, Protocol};

/// Charged for each member on top of its variable parts: its id, its timers and its place in the maps.
pub const MEMBER_OVERHEAD_BYTES: usize = 512;

/// A request whose answer depends on other members.
#[derive(Clone, Copy, Debug)]
pub enum Waiting {
    Join(Waiter),
    Sync(Waiter),
}

#[derive(Debug)]
pub struct Member {
    pub instance: Option<String>,
    pub client: Client,
    pub protocols: Vec<Protocol>,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub assignment: Bytes,
    pub waiting: Option<Waiting>,
    /// Set from the answer to its join until its sync: heartbeats alone must not let a leader hold the group up.
    pub sync_by: Option<Instant>,
    pub heard_at: Instant,
    /// Its size without the assignment.
    pub join_bytes: usize,
}

impl Member {
    pub fn new(now: Instant, request: &JoinRequest) -> Member {
        // Copied, because a slice would keep the whole request in memory.
        let own = |protocol: &Protocol| Protocol {
            name: protocol.name.clone(),
            metadata: Bytes::copy_from_slice(&protocol.metadata),
        };
        Member {
            instance: request.identity.instance.clone(),
            client: request.client.clone(),
            protocols: request.protocols.iter().map(own).collect(),
            session_timeout: request.session_timeout,
            rebalance_timeout: request.rebalance_timeout.clamp(REBALANCE_TIMEOUT_MIN, REBALANCE_TIMEOUT_MAX),
            assignment: Bytes::new(),
            waiting: None,
            sync_by: None,
            heard_at: now,
            join_bytes: MEMBER_OVERHEAD_BYTES + offer_bytes(request),
        }
    }

    /// When it is removed unless it is heard from. A client cannot send heartbeats while it waits for an answer.
    pub fn deadline(&self) -> Option<Instant> {
        let session_end = self.heard_at + self.session_timeout;
        self.waiting.is_none().then(|| self.sync_by.map_or(session_end, |sync_by| sync_by.min(session_end)))
    }

    pub fn has_joined(&self) -> bool {
        matches!(self.waiting, Some(Waiting::Join(_)))
    }

    /// Takes its waiting sync, to be answered. Its session starts afresh, since it could not speak while it waited.
    pub fn take_sync(&mut self, now: Instant) -> Option<Waiter> {
        let Some(Waiting::Sync(waiter)) = self.waiting else { return None };
        self.waiting = None;
        self.heard_at = now;
        Some(waiter)
    }

    pub fn protocol_names(&self) -> impl Iterator<Item = &String> {
        self.protocols.iter().map(|protocol| &protocol.name)
    }

    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|offered| offered.name == protocol).map(|offered| &offered.metadata)
    }

    pub fn size_bytes(&self) -> usize {
        self.join_bytes + self.assignment.len()
    }

    /// Whether an assignment made for `earlier` suits this member too. A restarted consumer's metadata differs in what
    /// it says it owns, so consumers are compared by their topics alone.
    pub fn wants_the_same_as(&self, earlier: &Member, protocol_type: &str, protocol: &str) -> bool {
        let (Some(ours), Some(theirs)) = (self.metadata(protocol), earlier.metadata(protocol)) else {
            return false;
        };
        let same_topics = || subscribed_topics(ours).is_some_and(|topics| Some(topics) == subscribed_topics(theirs));
        ours == theirs || (protocol_type == CONSUMERS && same_topics())
    }
}

/// The size of what a join asks the group to remember.
pub fn offer_bytes(request: &JoinRequest) -> usize {
    let protocols: usize = request.protocols.iter().map(|protocol| protocol.name.len() + protocol.metadata.len()).sum();
    let instance = request.identity.instance.as_ref().map_or(0, String::len);
    request.protocol_type.len() + request.client.size_bytes() + instance + protocols
}
