//! A request on its way through the engine's thread.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::Permit;
use crate::backend::Fitted;
use crate::prepare::Prepared;
use crate::response::{Listener, ModelError, Response};

pub type Outcome = Result<Response, ModelError>;

pub struct Job {
    pub prepared: Prepared,
    pub adapter: Option<Arc<Adaptation>>,
    pub listener: Option<Listener>,
    pub reply: Reply,
}

/// An adapter on every replica of a model. It is freed when its last handle and its last request are gone.
pub struct Adaptation {
    /// In the order of the replicas.
    pub fitted: Vec<Arc<Fitted>>,
    pub labels: Vec<String>,
}

impl Job {
    pub fn adapter_on(&self, replica: usize) -> Option<&Arc<Fitted>> {
        self.adapter.as_ref().map(|adapter| &adapter.fitted[replica])
    }

    pub fn priority(&self) -> i32 {
        self.reply.slot.priority()
    }
}

/// The way back to the caller. It holds the request's slot, so the slots bound every queue that a job passes through.
pub struct Reply {
    sender: oneshot::Sender<Outcome>,
    slot: Permit,
}

impl Reply {
    pub fn new(slot: Permit) -> (Self, oneshot::Receiver<Outcome>) {
        let (sender, receiver) = oneshot::channel();
        (Self { sender, slot }, receiver)
    }

    pub fn is_cancelled(&self) -> bool {
        self.sender.is_closed()
    }

    pub fn send(self, outcome: Outcome) {
        drop(self.slot);
        // The caller may have left during the last step.
        _ = self.sender.send(outcome);
    }
}
