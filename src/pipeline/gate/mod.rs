//! Where a pipeline's records wait for their turn.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::site::Site;
use crate::cluster::catalog::Pipeline;

/// What a record's turn depends on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub priority: i32,
    /// `None` for a record that names none.
    pub tenant: Option<Arc<str>>,
}

/// One for all of a pipeline's runners on a node.
pub struct Gate(Arc<Semaphore>);

/// Lasts until its record has an outcome.
pub struct Turn {
    _permit: OwnedSemaphorePermit,
}

impl Gate {
    /// `capacity` is how many turns keep the model busy.
    pub fn new(_site: &Site, _pipeline: &Pipeline, capacity: usize) -> Gate {
        Gate(Arc::new(Semaphore::new(capacity)))
    }

    /// `None` once the gate is closed.
    pub async fn wait(&self, _claim: &Claim) -> Option<Turn> {
        Some(Turn { _permit: self.0.clone().acquire_owned().await.ok()? })
    }

    pub fn close(&self) {
        self.0.close();
    }
}

impl Turn {
    /// Counts tokens that the model has read or written against the record's tenant.
    pub fn charge(&self, _tokens: usize) {}
}
