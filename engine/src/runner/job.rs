//! A request on its way through the engine's thread.

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::prepare::Prepared;
use crate::response::{ModelError, Response};

pub type Outcome = Result<Response, ModelError>;

pub struct Job {
    pub prepared: Prepared,
    pub reply: Reply,
}

/// The way back to the caller. It holds the request's slot, so the slots bound every queue that a job passes through.
pub struct Reply {
    sender: oneshot::Sender<Outcome>,
    slot: OwnedSemaphorePermit,
}

impl Reply {
    pub fn new(slot: OwnedSemaphorePermit) -> (Self, oneshot::Receiver<Outcome>) {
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
