//! The recent turns of each conversation, for every pipeline that has `memory`.
//!
//! Each result has a `note`, by which it can be read back as a turn. The `archive` follows the results, and keeps a
//! `transcript` for each conversation in its `cabinet`. Turns leave when the `horizon` has passed them.

mod archive;
mod cabinet;
mod horizon;
mod metrics;
mod note;
mod transcript;

use std::sync::atomic::Ordering;

use fatwood_engine::Message;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::archive::Archive;
pub use self::note::Note;
use super::follow::{Ended, Follower, Followers, Ground};
use crate::cluster::catalog::Pipeline;
use crate::manifest::MemorySpec;
use crate::telemetry::Health;

#[derive(Clone)]
pub struct Memories(Followers<Archive>);

/// One pipeline's.
#[derive(Clone)]
pub struct Memory(Follower<Archive>);

/// Stands for a key within a tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConversationId([u8; 32]);

/// Asks for the latest turns that are alive at `time_ms`, as many as fit both limits.
#[derive(Clone, Copy, Debug)]
pub struct Query {
    pub conversation: ConversationId,
    pub time_ms: i64,
    pub turns_max: usize,
    /// As JSON.
    pub bytes_max: usize,
}

#[derive(Debug)]
pub struct Recollection {
    /// The oldest first. Each ends with its answer.
    pub turns: Vec<Vec<Message>>,
    /// How many are alive, whether or not the limits let them in.
    pub alive: usize,
    /// The time of the turn that follows them, which is later than any other of its conversation.
    pub next_ms: i64,
}

/// What one node holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemoryStatus {
    #[serde(flatten)]
    pub spec: MemorySpec,
    #[serde(flatten)]
    pub health: Health,
    pub conversations: u64,
    /// In all conversations.
    pub turns_held: u64,
    /// Records of the outputs that it has yet to read.
    pub lag: u64,
    pub bytes: u64,
}

impl Memories {
    pub fn start(ground: &Ground, registry: &mut Registry) -> Memories {
        ground.courier.take::<horizon::FindOldestOpen>();
        let memories = Memories(Followers::start(ground));
        registry.register_collector(Box::new(metrics::Metrics(memories.clone())));
        memories
    }

    /// By the current catalog, in which the pipeline may have been edited or deleted.
    pub fn of(&self, pipeline: &Pipeline) -> Option<Memory> {
        self.0.get(pipeline.name.as_str()).filter(|it| it.assignment().terms.pipeline == pipeline.id).map(Memory)
    }

    pub async fn shutdown(&self) {
        self.0.shutdown().await;
    }
}

impl Memory {
    /// Resolves once it has every turn that was committed before the call.
    pub async fn fresh(&self) -> Result<(), Ended> {
        self.0.fresh().await
    }

    /// For a caller that has waited until it was [fresh](Memory::fresh).
    pub async fn recall(&self, query: Query) -> Result<Recollection, Ended> {
        self.0.read_as_is(move |archive, store| archive.cabinet.recall(store, query)).await
    }

    /// Counts the turns that went into a prompt, and those for which it had no room.
    pub fn count(&self, recalled: usize, dropped: usize) {
        let usage = self.0.figures().usage;
        usage.recalled.fetch_add(recalled as u64, Ordering::Relaxed);
        usage.dropped.fetch_add(dropped as u64, Ordering::Relaxed);
    }

    pub fn status(&self) -> MemoryStatus {
        let (standing, totals) = (self.0.standing(), self.0.figures().totals);
        MemoryStatus {
            spec: self.0.assignment().terms.spec,
            health: standing.health,
            conversations: totals.conversations,
            turns_held: totals.turns,
            lag: standing.lag,
            bytes: standing.bytes,
        }
    }
}

impl ConversationId {
    pub fn of(tenant: Option<&str>, key: &[u8]) -> ConversationId {
        let length = tenant.map_or(u64::MAX, |tenant| tenant.len() as u64);
        let hash = Sha256::new().chain_update(length.to_le_bytes()).chain_update(tenant.unwrap_or_default());
        ConversationId(hash.chain_update(key).finalize().into())
    }
}
