//! What the log already knows, kept at hand for prompts: tables, indexes and conversations. The log can rebuild it all.

pub mod document;
pub mod feast;
pub mod follow;
pub mod index;
pub mod memory;
pub mod rerank;
pub mod sled_guard;
pub mod store;
pub mod tables;

use std::sync::Arc;

use prometheus_client::registry::Registry;

use self::follow::Ground;
use self::index::Indexes;
use self::memory::Memories;
use self::tables::Tables;
use crate::models::Roster;

/// This node's copies, under `context/` in its data folder. With none declared it starts no thread and polls nothing.
#[derive(Clone)]
pub struct Context {
    pub tables: Tables,
    pub indexes: Indexes,
    pub memories: Memories,
}

impl Context {
    pub fn start(ground: &Ground, roster: Arc<Roster>, registry: &mut Registry) -> Context {
        Context {
            tables: Tables::start(ground, registry),
            memories: Memories::start(ground, registry),
            indexes: Indexes::start(ground, roster, registry),
        }
    }

    pub async fn shutdown(&self) {
        tokio::join!(self.tables.shutdown(), self.indexes.shutdown(), self.memories.shutdown());
    }
}
