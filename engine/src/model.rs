//! A caller's handle on a loaded model: prepare a request, reserve a slot, submit, await.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::load_error::LoadError;
use crate::models::Network;
use crate::prepare::{Prepared, Preparer};
use crate::request::{Request, RequestError};
use crate::response::{ModelError, Response};
use crate::runner::{Batcher, Decoding, Encoding, Job, Mailbox, ModelStats, Outcome, Reply, Runner};
use crate::types::{Precision, Task};

/// Requests inside a model at once: a full batch, and as many again to refill it without a pause.
pub(crate) const SLOTS: usize = 256;

/// The model is unloaded when the last clone and its last request are gone.
#[derive(Clone)]
pub struct Model(Arc<Loaded>);

struct Loaded {
    preparer: Preparer,
    precision: Precision,
    slots: Arc<Semaphore>,
    jobs: Mailbox<Job>,
    stats: Arc<Mutex<ModelStats>>,
}

impl Model {
    /// Reads the text side of the model from `folder`, and hands the network to the engine's thread.
    pub(crate) fn start(
        engine: &Mailbox<Runner>,
        folder: &Path,
        network: Network,
        precision: Precision,
    ) -> Result<Self, LoadError> {
        let preparer = Preparer::load(folder, &network)?;
        let batcher: Box<dyn Batcher> = match network {
            Network::Decoder(decoder) => {
                let end_tokens = preparer.generation.iter().flat_map(|config| config.end_tokens()).copied().collect();
                Box::new(Decoding::new(decoder, Arc::clone(&preparer.tokenizer), end_tokens))
            }
            Network::Encoder(encoder) => Box::new(Encoding::new(encoder)),
        };
        let (jobs, inbox) = engine.sibling();
        let runner = Runner::new(batcher, inbox);
        let stats = runner.stats();
        engine.send(runner);
        Ok(Self(Arc::new(Loaded { preparer, precision, slots: Arc::new(Semaphore::new(SLOTS)), jobs, stats })))
    }

    pub fn task(&self) -> Task {
        self.0.preparer.task
    }

    pub fn precision(&self) -> Precision {
        self.0.precision
    }

    pub fn context_tokens(&self) -> usize {
        self.0.preparer.context_tokens
    }

    /// Checks the request, applies the chat template, tokenises and fills in defaults, all on the calling thread.
    /// The work is bounded by the model's context, however long the text.
    pub fn prepare(&self, request: &Request) -> Result<Prepared, RequestError> {
        self.0.preparer.prepare(request)
    }

    /// Waits until the model has room for a request, first come first served. This is the backpressure. Cancel-safe.
    pub async fn reserve(&self) -> Slot {
        let permit = Arc::clone(&self.0.slots).acquire_owned().await.expect("the semaphore is never closed");
        Slot { model: self.clone(), permit }
    }

    /// Whether the engine has unloaded the model after a panic outside its forward pass. It then answers nothing.
    pub fn is_stopped(&self) -> bool {
        // The only other owner is the model's runner.
        Arc::strong_count(&self.0.stats) == 1
    }

    pub fn stats(&self) -> ModelStats {
        *self.0.stats.lock()
    }
}

/// Room for one request. It is free again when the request ends, or when it is dropped unused.
pub struct Slot {
    model: Model,
    permit: OwnedSemaphorePermit,
}

impl Slot {
    pub fn submit(self, prepared: Prepared) -> Pending {
        let (reply, outcome) = Reply::new(self.permit);
        if self.model.0.preparer.made(&prepared) {
            self.model.0.jobs.send(Job { prepared, reply });
        } else {
            reply.send(Err(ModelError::WrongModel));
        }
        Pending(outcome)
    }
}

/// A request under way.
#[must_use = "dropping it cancels the request"]
pub struct Pending(oneshot::Receiver<Outcome>);

impl Future for Pending {
    type Output = Result<Response, ModelError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|outcome| outcome.unwrap_or(Err(ModelError::Stopped)))
    }
}
