//! A caller's handle on a loaded model: prepare a request, reserve a slot, submit, await.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use crate::adapter::Adapter;
use crate::load_error::LoadError;
use crate::models::{Fitter, Network};
use crate::prepare::{Prepared, Preparer};
use crate::request::{Request, RequestError};
use crate::response::{Listener, ModelError, Response};
use crate::runner::{
    Adaptation, Backlog, Batcher, Decoding, Encoding, Job, Mailbox, ModelStats, Outcome, Permit, Replica, Reply,
    Runner, Slots,
};
use crate::types::{Precision, Task};

/// The model is unloaded when the last clone and its last request are gone. A model with an adapter counts as a clone of
/// its base, and the two report the same statistics.
#[derive(Clone)]
pub struct Model {
    base: Arc<Loaded>,
    adapter: Option<Arc<Adaptation>>,
}

struct Loaded {
    preparer: Preparer,
    precision: Precision,
    labels: Vec<String>,
    slots: Slots,
    capacity: usize,
    backlog: Backlog,
    /// One for each replica.
    fitters: Vec<Fitter>,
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
        let slots = Slots::new(capacity);
        let labels = match smallest {
            Network::Encoder(encoder) if encoder.task() == Task::Classify => encoder.labels().to_vec(),
            _ => Vec::new(),
        };
        let fitters = networks().map(Network::fitter).collect();

        let backlog = Backlog::default();
        for (index, Placement { device, network, thread }) in replicas.into_iter().enumerate() {
            let batcher: Box<dyn Batcher> = match network {
                Network::Decoder(decoder) => {
                    let end_tokens = preparer.generation.iter().flat_map(|config| config.end_tokens());
                    Box::new(Decoding::new(
                        decoder,
                        index,
                        Arc::clone(&preparer.tokenizer),
                        end_tokens.copied().collect(),
                    ))
                }
                Network::Encoder(encoder) => Box::new(Encoding::new(encoder, index)),
            };
            thread.send(Runner::new(batcher, backlog.tap(device, thread.thread()), folder.display().to_string()));
        }
        let base = Loaded { preparer, precision, labels, slots, capacity, backlog, fitters };
        Ok(Self { base: Arc::new(base), adapter: None })
    }

    /// This model's base with the PEFT adapter in `folder`. The two share weights, KV pages, slots and batches. This
    /// blocks the calling thread, but not the models that are running.
    pub fn with_adapter(&self, folder: &Path) -> Result<Self, LoadError> {
        let adapter = Adapter::read(folder)?;
        let fitted = self.base.fitters.iter().map(|fit| fit(&adapter).map(Arc::new)).collect::<Result<_, _>>()?;
        let adaptation = Adaptation { fitted, labels: adapter.labels_over(&self.base.labels) };
        Ok(Self { base: Arc::clone(&self.base), adapter: Some(Arc::new(adaptation)) })
    }

    pub fn task(&self) -> Task {
        self.base.preparer.task
    }

    pub fn precision(&self) -> Precision {
        self.base.precision
    }

    /// In the order of its scores. Empty unless it classifies.
    pub fn labels(&self) -> &[String] {
        self.adapter.as_ref().map_or(&self.base.labels, |adapter| &adapter.labels)
    }

    /// How many requests of one priority it has room for.
    pub fn capacity(&self) -> usize {
        self.base.capacity
    }

    pub fn context_tokens(&self) -> usize {
        self.base.preparer.context_tokens
    }

    /// How many tokens of one text an encoder reads: its context, less what it puts around the text.
    pub fn text_tokens_max(&self) -> usize {
        self.context_tokens().saturating_sub(self.base.preparer.tokenizer.frame_tokens(false))
    }

    /// The byte of `text` at which each of its tokens begins, in order. Several begin at one byte where a character
    /// takes several. The work is in proportion to the text.
    pub fn token_starts(&self, text: &str) -> Result<Vec<usize>, RequestError> {
        self.base.preparer.tokenizer.starts(text)
    }

    /// Whether it gives a pair of texts one score.
    pub fn is_cross_encoder(&self) -> bool {
        self.labels().len() == 1
    }

    /// Has a classifier read two texts together. The passage is cut to fit, and so is a query that would take more
    /// than half of the room from it.
    pub fn prepare_pair(&self, query: &str, passage: &str) -> Result<Prepared, RequestError> {
        self.base.preparer.prepare_pair(query, passage)
    }

    /// Checks the request, applies the chat template, tokenises, fills in defaults and compiles a new schema, while
    /// the caller waits. The work is bounded by the model's context, however long the text.
    pub fn prepare(&self, request: &Request) -> Result<Prepared, RequestError> {
        self.base.preparer.prepare(request)
    }

    /// Waits until the model has room for a request, first come first served. This is the backpressure. Cancel-safe.
    pub async fn reserve(&self) -> Slot {
        self.reserve_for(0).await
    }

    /// Like [`Model::reserve`], for a request that goes ahead of all lower priorities, and preempts them if need be.
    pub async fn reserve_for(&self, priority: i32) -> Slot {
        let permit = self.base.slots.acquire(priority).await;
        Slot { model: self.clone(), permit }
    }

    /// Whether every replica has stopped, through a failed device or a panic outside its forward pass. The model then
    /// answers nothing.
    pub fn is_stopped(&self) -> bool {
        self.base.backlog.is_stopped()
    }

    /// The sum over its replicas, and the requests that none has taken yet.
    pub fn stats(&self) -> ModelStats {
        self.base.backlog.stats()
    }

    pub fn replicas(&self) -> Vec<Replica> {
        self.base.backlog.replicas()
    }
}

/// Room for one request. It is free again when the request ends, or when it is dropped unused.
pub struct Slot {
    model: Model,
    permit: Permit,
}

impl Slot {
    pub fn submit(self, prepared: Prepared) -> Pending {
        self.submit_with(prepared, None)
    }

    /// The listener has heard the whole text when the response arrives. It may hear one more step's after a cancel.
    pub fn submit_with(self, prepared: Prepared, listener: Option<Listener>) -> Pending {
        let (reply, outcome) = Reply::new(self.permit);
        if self.model.base.preparer.made(&prepared) {
            self.model.base.backlog.push(Job { prepared, adapter: self.model.adapter, listener, reply });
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
