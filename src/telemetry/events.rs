//! What the appliance decides or finishes, on its way to the topic `fatwood.events`.
//!
//! Like a log line, an event can be announced from anywhere, never waits, and holds no record's text.

use std::collections::VecDeque;
use std::time::SystemTime;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;

pub const EVENTS_TOPIC: &str = "fatwood.events";
/// Room for the most topics that one change can make. Past it the oldest go, as when there is no majority for long.
const WAITING_MAX: usize = 16_384;

static WAITING: Mutex<VecDeque<Announcement>> = Mutex::new(VecDeque::new());
static ARRIVED: Notify = Notify::const_new();

/// The names are the JSON's.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    NodeStarted { version: &'static str },
    NodeStopping,
    NodeJoined { member: u64 },
    NodeRemoved { member: u64 },
    NodeDown { member: u64 },
    NodeUp { member: u64 },
    DiskFull,
    DiskFreed,
    DamageFound,
    ReplicaFailed { topic: String, partition: u32 },
    TopicCreated { topic: String },
    TopicChanged { topic: String },
    TopicDeleted { topic: String },
    ModelCreated { model: String },
    ModelChanged { model: String },
    ModelDeleted { model: String },
    ModelLoaded { model: String, version: String },
    ModelFailed { model: String },
    BreakerOpened { model: String },
    BreakerClosed { model: String },
    PipelineCreated { pipeline: String },
    PipelineChanged { pipeline: String },
    PipelineDeleted { pipeline: String },
    PipelinePaused { pipeline: String },
    PipelineResumed { pipeline: String },
    PipelineFailed { pipeline: String },
    PipelineRecovered { pipeline: String },
    Anomaly { pipeline: String, model: String, variant: Option<u32>, signal: &'static str },
    RolloutStuck { pipeline: String },
    RedriveStarted { pipeline: String },
    RedriveFinished { pipeline: String },
    TableCreated { table: String },
    TableChanged { table: String },
    TableDeleted { table: String },
    IndexCreated { index: String },
    IndexChanged { index: String },
    IndexDeleted { index: String },
    IndexSwitched { index: String, generation: u32 },
    IndexStuck { index: String, generation: u32 },
    ContextBuilding { kind: &'static str, name: String },
    MirrorCreated { mirror: String },
    MirrorChanged { mirror: String },
    MirrorDeleted { mirror: String },
    MirrorLinkLost { mirror: String },
    MirrorLinkBack { mirror: String },
    MirrorFailed { mirror: String, topic: String },
    MirrorRecovered { mirror: String, topic: String },
    MirrorRecordsLost { mirror: String, topic: String, partition: u32, offsets: u64 },
    MirrorSourceReset { mirror: String, topic: String, partition: u32 },
    UserCreated { user: String, admin: bool },
    UserChanged { user: String, admin: bool },
    UserDeleted { user: String },
    KeyCreated { user: String, key: String },
    KeyDeleted { user: String, key: String },
    AclCreated { acl: String },
    AclDeleted { acl: String },
    QuotaChanged { principal: String, producer_byte_rate: Option<u64>, consumer_byte_rate: Option<u64> },
    SchemaRegistered { subject: String, version: u32, id: u32 },
    SchemaDeleted { subject: String, version: u32, id: u32 },
    ManifestReloaded,
    ManifestRefused,
    BackupFinished,
}

#[derive(Debug)]
pub struct Announcement {
    pub event: Event,
    pub time: SystemTime,
    pub reason: String,
}

impl Event {
    pub fn announce(self, reason: impl ToString) {
        let announcement = Announcement { event: self, time: SystemTime::now(), reason: reason.to_string() };
        let mut waiting = WAITING.lock();
        if waiting.len() == WAITING_MAX {
            waiting.pop_front();
        }
        waiting.push_back(announcement);
        ARRIVED.notify_one();
    }
}

impl Announcement {
    /// Resolves when there may be new ones.
    pub async fn arrival() {
        ARRIVED.notified().await;
    }

    /// The oldest, `count` at most.
    pub fn take(count: usize) -> Vec<Announcement> {
        let mut waiting = WAITING.lock();
        let count = count.min(waiting.len());
        waiting.drain(..count).collect()
    }
}
