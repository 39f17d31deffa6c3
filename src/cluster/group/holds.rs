//! Keeps retention and compaction, on every node, away from the entries that a backup has yet to copy.
//!
//! A backup copies partitions in the order of their ids, so one cursor says all that it still needs. It is a lease,
//! because the node that asked may die.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use super::Groups;
use crate::cluster::GroupId;
use crate::cluster::peers::Call;

const LEASE: Duration = Duration::from_secs(60);
const RENEWAL_PERIOD: Duration = Duration::from_secs(2);
/// A node that misses a hold may delete what it covers. The backup notices, and turns to another replica.
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);

/// A group, and an index in its log.
type Cursor = (GroupId, u64);

/// Holds the entries from its cursor on, until it is dropped.
pub struct Hold(watch::Sender<Cursor>);

impl Hold {
    pub fn advance(&self, group: impl Into<GroupId>, index: u64) {
        self.0.send_replace((group.into(), index));
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Renew {
    hold: u64,
    /// `None` ends it.
    from: Option<Cursor>,
}

impl Call for Renew {
    const NAME: &'static str = "raft.hold";
    type Answer = ();
}

/// Those that this node honours, each with the moment that it expires.
#[derive(Default)]
pub(super) struct Leases(Mutex<HashMap<u64, (Cursor, Instant)>>);

impl Leases {
    /// The first entry of `group` that is held.
    pub fn first_held(&self, group: GroupId, now: Instant) -> u64 {
        let mut leases = self.0.lock();
        leases.retain(|_, (_, expiry)| *expiry > now);
        match leases.values().map(|(cursor, _)| *cursor).min().filter(|_| group != GroupId::Metadata) {
            Some((at, index)) if at == group => index,
            Some((at, _)) if at < group => 0,
            _ => u64::MAX,
        }
    }

    fn renew(&self, Renew { hold, from }: Renew, now: Instant) {
        match from {
            Some(cursor) => self.0.lock().insert(hold, (cursor, now + LEASE)),
            None => self.0.lock().remove(&hold),
        };
    }
}

impl Groups {
    /// Holds every partition's log from its start, on all nodes that answer.
    pub async fn hold(&self) -> Hold {
        let (cursor, mut cursors) = watch::channel((GroupId::Metadata, 0));
        let (groups, hold) = (self.clone(), rand::random());
        let from = Some(*cursors.borrow());
        self.tell_all(Renew { hold, from }).await;
        self.0.peers.spawn(async move {
            while timeout(RENEWAL_PERIOD, cursors.wait_for(|_| false)).await.is_err() {
                let from = Some(*cursors.borrow());
                groups.tell_all(Renew { hold, from }).await;
            }
            groups.tell_all(Renew { hold, from: None }).await;
        });
        Hold(cursor)
    }

    async fn tell_all(&self, renew: Renew) {
        let peers = &self.0.peers;
        let nodes = Vec::from_iter(peers.roll().borrow().addresses.keys().copied().chain([peers.node()]));
        join_all(nodes.into_iter().map(|node| timeout(ANSWER_PATIENCE, peers.call(node, renew)))).await;
    }

    pub(super) fn serve_holds(&self) {
        let groups = self.clone();
        self.0.peers.answer(move |_, renew: Renew| {
            groups.0.leases.renew(renew, Instant::now());
            std::future::ready(())
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::catalog::{PartitionId, TopicId};

    #[test]
    fn what_follows_the_lowest_cursor_is_held_until_its_lease_ends_or_expires() {
        let (leases, topic, now) = (Leases::default(), TopicId::random(), Instant::now());
        let groups = [0, 1, 2].map(|index| GroupId::from(PartitionId { topic, index }));
        let held = |now| groups.map(|group| leases.first_held(group, now));
        leases.renew(Renew { hold: 1, from: Some((GroupId::Metadata, 0)) }, now);
        leases.renew(Renew { hold: 2, from: Some((groups[1], 7)) }, now);
        assert_eq!((held(now), leases.first_held(GroupId::Metadata, now)), ([0; 3], u64::MAX));
        leases.renew(Renew { hold: 1, from: None }, now);
        assert_eq!(held(now), [u64::MAX, 7, 0]);
        assert_eq!(held(now + LEASE), [u64::MAX; 3]);
    }
}
