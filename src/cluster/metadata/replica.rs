//! The catalog as a group's state. An entry is a JSON list of [`Change`]s, and a checkpoint is the whole catalog in JSON.

use std::sync::Arc;

use tokio::sync::watch;

use crate::cluster::catalog::{Catalog, Change};
use crate::cluster::{DecodeError, Proposal, StateMachine};

pub(super) struct Replica(pub watch::Sender<Arc<Catalog>>);

impl StateMachine for Replica {
    fn apply(&mut self, proposal: &Proposal) -> Result<(), DecodeError> {
        let changes: Vec<Change> =
            serde_json::from_slice(&proposal.command).map_err(|error| DecodeError::new("a catalog change", error))?;
        if matches!(changes.last(), Some(Change::Stamp(stamp)) if stamp.version != self.0.borrow().version + 1) {
            return Ok(());
        }
        self.0.send_modify(|catalog| {
            let catalog = Arc::make_mut(catalog);
            changes.into_iter().for_each(|change| catalog.apply(change));
        });
        Ok(())
    }

    fn checkpoint(&self) -> Vec<u8> {
        serde_json::to_vec(&*self.0.borrow()).expect("a catalog always serialises")
    }

    fn restore(&mut self, checkpoint: &[u8]) -> Result<(), DecodeError> {
        let catalog = serde_json::from_slice(checkpoint).map_err(|error| DecodeError::new("the catalog", error))?;
        self.0.send_replace(catalog);
        Ok(())
    }
}
