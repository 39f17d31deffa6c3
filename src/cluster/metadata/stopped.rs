//! The catalog in a stopped node's folder, read without changing it.

use std::sync::Arc;

use tokio::sync::watch;

use super::replica::Replica;
use crate::cluster::catalog::Catalog;
use crate::cluster::{StartError, StoppedReplica};

impl StoppedReplica {
    /// For the metadata's replica: the catalog as far as it can be read, and what failed, if anything did. Blocks.
    pub fn catalog(&self) -> (Arc<Catalog>, Option<StartError>) {
        let mut replica = Replica(watch::Sender::default());
        let failure = self.replay(&mut replica).err();
        (replica.0.borrow().clone(), failure)
    }
}
