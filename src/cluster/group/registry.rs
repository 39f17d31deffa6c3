//! This node's groups: opening one, and finding the one that a peer's message is for.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fatwood_storage::{Entry, Log, LogOptions, Offset, Slot};
use openraft::{Config, EntryPayload, LogIdOptionExt, Membership, Raft, SnapshotPolicy, StepDownPolicy};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::disk::Disk;
use super::holds::Leases;
use super::network::Network;
use super::throttle::Throttle;
use super::{Applier, Group, LogId, LogStore, StartError, StateMachine, checkpoint, format, unblock};
use crate::cluster::peers::{PeerError, Peers};
use crate::cluster::view::View;
use crate::cluster::{GroupId, NodeId};

/// The leader sends the same entries again as soon as it is refused.
const FULL_DISK_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Groups(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub peers: Peers,
    pub view: View,
    pub throttle: Throttle,
    pub tally: Mutex<Tally>,
    pub leases: Leases,
    room: OnceLock<Box<dyn Fn(usize) -> bool + Send + Sync>>,
    config: Arc<Config>,
    open: RwLock<HashMap<GroupId, Group>>,
    changed: Notify,
}

/// What this node has done since it started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Those it stood in because a group with other voters had no leader.
    pub elections: u64,
    pub handovers: u64,
    /// Sent to fill other nodes' replicas.
    pub copied_bytes: u64,
}

pub struct Opening {
    pub id: GroupId,
    pub folder: PathBuf,
    pub options: LogOptions,
    /// Who votes first, if the log turns out to be empty. Without any, the replica waits for a leader to fill it.
    pub founders: BTreeSet<NodeId>,
}

impl Groups {
    /// `copy_rate` is in bytes per second.
    pub fn start(peers: Peers, view: View, copy_rate: u64) -> Groups {
        let (throttle, config) = (Throttle::new(copy_rate), Arc::new(config()));
        let (tally, leases, room, open, changed) = Default::default();
        let groups = Groups(Arc::new(Shared { peers, view, throttle, tally, leases, room, config, open, changed }));
        groups.serve_appends();
        groups.serve_elections();
        groups.serve_copies();
        groups.serve_excerpts();
        groups.serve_holds();
        groups.serve_clean_points();
        groups
    }

    /// If this node is the only voter, returns once it leads and `machine` has been brought up to the end of the log.
    pub async fn open(&self, opening: Opening, machine: Box<dyn StateMachine>) -> Result<Group, StartError> {
        let (id, node) = (opening.id, self.0.peers.node());
        let (store, applier, floor) = unblock(move || recover(opening, machine)).await?;
        let (backlog, network) = (applier.backlog(), Network { id, groups: self.clone() });
        let raft = Raft::new(node, self.0.config.clone(), network, store.clone(), applier).await;
        let (reverted, office, pledge, copies, retaining) = Default::default();
        let raft = raft.map_err(StartError::raft)?;
        let groups = self.clone();
        let group = Group { id, raft, store, backlog, floor, reverted, office, pledge, copies, retaining, groups };
        tokio::spawn(group.clone().attend());
        if let Err(error) = group.lead_if_alone().await {
            group.stop().await;
            return Err(StartError::Raft(group.failure().unwrap_or_else(|| error.to_string())));
        }
        self.0.open.write().insert(id, group.clone());
        self.touch();
        Ok(group)
    }

    /// `take` is asked for the bytes of the records that leaders send. While it refuses, this node's replicas lag.
    pub fn ration_space(&self, take: impl Fn(usize) -> bool + Send + Sync + 'static) {
        self.0.room.get_or_init(|| Box::new(take));
    }

    /// Returns once each group's Raft loop has taken a message, which needs no other node.
    pub async fn pulse(&self) {
        let groups = Vec::from_iter(self.0.open.read().values().cloned());
        futures::future::join_all(groups.iter().map(|group| group.raft.with_raft_state(|_| ()))).await;
    }

    pub fn tally(&self) -> Tally {
        *self.0.tally.lock()
    }

    /// Waits until `bytes` of some other copy may be sent, within the same rate as those of replicas.
    pub async fn pace(&self, bytes: usize) {
        self.0.throttle.turn().await.spend(bytes as u64);
    }

    pub(in crate::cluster) fn get(&self, id: GroupId) -> Option<Group> {
        self.0.open.read().get(&id).cloned()
    }

    /// `visit` must not open or stop a group.
    pub(in crate::cluster) fn for_each(&self, visit: impl FnMut(&Group)) {
        self.0.open.read().values().for_each(visit);
    }

    /// Resolves once a group has opened or stopped, or changed its term, its role or its members. For one listener.
    pub(in crate::cluster) async fn changed(&self) {
        self.0.changed.notified().await;
    }

    pub(super) async fn make_room(&self, entries: &[Entry]) -> Result<(), PeerError> {
        let bytes = entries.iter().filter_map(|entry| entry.batch.as_ref()).map(|batch| batch.bytes().len()).sum();
        if self.take_room(bytes) {
            return Ok(());
        }
        tokio::time::sleep(FULL_DISK_DELAY).await;
        Err(PeerError::broken("the disk is nearly full"))
    }

    pub(super) fn take_room(&self, bytes: usize) -> bool {
        bytes == 0 || self.0.room.get().is_none_or(|take| take(bytes))
    }

    pub(super) fn touch(&self) {
        self.0.changed.notify_one();
    }

    pub(super) fn forget(&self, id: GroupId) {
        self.0.open.write().remove(&id);
        self.touch();
    }
}

/// With the replica's floor.
type Recovered = (LogStore, Applier, Option<LogId>);

/// Opens the log, and restores `machine` from the checkpoint. Blocks.
pub(super) fn recover(opening: Opening, machine: Box<dyn StateMachine>) -> Result<Recovered, StartError> {
    let (log, recovery) = Log::open(&opening.folder, opening.options)?;
    let checkpoint = checkpoint::recover(&log)?;
    let purged = checkpoint.as_ref().and_then(|checkpoint| checkpoint.meta.last_log_id);
    if let Some(damage) = recovery.damage.into_iter().find(|damage| damage.indexes.end > purged.next_index()) {
        return Err(StartError::CannotReplay(damage));
    }
    if log.next_index() == 0 && !opening.founders.is_empty() {
        // Every founder writes the same first entry, so none needs another to begin.
        let payload = EntryPayload::Membership(Membership::new_with_defaults(vec![opening.founders], []));
        let first = openraft::Entry { log_id: LogId::new_term_index(0, 0), payload };
        log.append(&format::encode_entries(vec![first], Offset::ZERO))?;
        log.sync()?;
    }
    let vote = log.load(Slot::Vote)?.as_deref().map(format::decode_vote).transpose()?;
    let floor = log.load(Slot::Floor)?.as_deref().map(format::decode_floor).transpose()?;
    let store = LogStore::new(Disk::new(log), vote, purged);
    let applier = Applier::new(store.clone(), machine, checkpoint)?;
    Ok((store, applier, floor))
}

fn config() -> Config {
    Config {
        // Timers would drive elections and heartbeats for each group. The view does that for all of them at once.
        enable_tick: false,
        enable_elect: false,
        // Without them, this is only how long a heartbeat may take.
        heartbeat_interval: 1000,
        election_timeout_min: 2000,
        // This is also the leader's lease, without which it refuses writes. No read relies on it, so it never ends.
        election_timeout_max: 100 * 365 * 24 * 60 * 60 * 1000,
        // Every start is a new term, whose first entry commits all that the log holds.
        enable_leader_restore: Some(false),
        // A leader hands over before it is removed.
        removed_leader_step_down: StepDownPolicy::Never,
        backoff: Some("50ms".to_owned()),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    }
}
