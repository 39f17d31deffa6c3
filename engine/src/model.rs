//! A caller's handle on a loaded model: prepare a request, reserve a slot, submit, await.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::load_error::LoadError;
use crate::models::Network;
use crate::prepare::{Prepared, Preparer};
use crate::request::{Request, RequestError};
use crate::response::{ModelError, Response};
use crate::runner::{Backlog, Batcher, Decoding, Encoding, Job, Mailbox, ModelStats, Outcome, Replica, Reply, Runner};
use crate::types::{Precision, Task};

/// The model is unloaded when the last clone and its last request are gone.
#[derive(Clone)]
pub struct Model(Arc<Loaded>);

struct Loaded {
    preparer: Preparer,
    precision: Precision,
    slots: Arc<Semaphore>,
    capacity: usize,
    backlog: Backlog,
}

/// A network on a device, and the thread that is to run it.
pub(crate) struct Placement {
    pub device: String,
    pub network: Network,
    pub thread: Arc<Mailbox>,
}

impl Model {
    /// Reads the text side of the model from `folder`, and hands each network to its thread.
    pub(crate) fn start(folder: &Path, replicas: Vec<Placement>, precision: Precision) -> Result<Self, LoadError> {
        let networks = || replicas.iter().map(|replica| &replica.network);
        // A prompt must fit whichever replica takes it.
        let smallest = networks().min_by_key(|network| network.pages()).expect("an engine has a device");
        let preparer = Preparer::load(folder, smallest)?;
        // For each replica a full batch, and as many again to refill it without a pause.
        let capacity = networks().map(|network| 2 * network.step_size().sequences).sum();
        let slots = Arc::new(Semaphore::new(capacity));

        let backlog = Backlog::default();
        for Placement { device, network, thread } in replicas {
            let batcher: Box<dyn Batcher> = match network {
                Network::Decoder(decoder) => {
                    let end_tokens = preparer.generation.iter().flat_map(|config| config.end_tokens());
                    Box::new(Decoding::new(decoder, Arc::clone(&preparer.tokenizer), end_tokens.copied().collect()))
                }
                Network::Encoder(encoder) => Box::new(Encoding::new(encoder)),
            };
            thread.send(Runner::new(batcher, backlog.tap(device, thread.thread()), folder.display().to_string()));
        }
        Ok(Self(Arc::new(Loaded { preparer, precision, slots, capacity, backlog })))
    }

    pub fn task(&self) -> Task {
        self.0.preparer.task
    }

    pub fn precision(&self) -> Precision {
        self.0.precision
    }

    /// How many requests it has room for.
    pub fn capacity(&self) -> usize {
        self.0.capacity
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

    /// Whether every replica has stopped, through a failed device or a panic outside its forward pass. The model then
    /// answers nothing.
    pub fn is_stopped(&self) -> bool {
        self.0.backlog.is_stopped()
    }

    /// The sum over its replicas, and the requests that none has taken yet.
    pub fn stats(&self) -> ModelStats {
        self.0.backlog.stats()
    }

    pub fn replicas(&self) -> Vec<Replica> {
        self.0.backlog.replicas()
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
            self.model.0.backlog.push(Job { prepared, reply });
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
