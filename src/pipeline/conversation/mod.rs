//! A record's part in its key's conversation, in a pipeline with `memory`.
//!
//! It joins a `line` as it is read, and stays there until its outcome has committed. Once it is first, and the memory
//! has caught up, it goes to the gate. Only with its turn does it recall what was said, to `weave` into its request.
//!
//! A record waits only for earlier ones, which have their room in the budget and wait for no later one. Meanwhile it
//! holds nothing that they need.

mod line;
mod weave;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fatwood_engine::{Input, Message, Request, RequestError};
use fatwood_storage::batch::Record;
use tokio::time::sleep;

pub use self::line::Lines;
use self::line::Place;
use self::weave::{Woven, most_that_fit, takes_history, weave};
use super::failure::{Failure, FailureKind};
use super::gate::Claim;
use super::outcome::bytes_max;
use super::stage::Stage;
use crate::cluster::now_ms;
use crate::context::memory::{ConversationId, Memory, Note, Query, Recollection};
use crate::models::{Prepared, Served};

/// Of a prompt's earlier turns. A server's model has no tokenizer here to bound them.
const HISTORY_BYTES_MAX: usize = 1 << 20;
/// From here on, a wait shows in the pipeline's health.
const CATCHING_UP: Duration = Duration::from_secs(1);
/// An edit replaces the memory, or else this stage, in a moment.
const REPLACEMENT_PAUSE: Duration = Duration::from_millis(50);

/// What a record needs to take part. The next of its conversation begins when this is dropped.
pub struct Cue {
    place: Place,
    conversation: ConversationId,
    tenant: Option<Arc<str>>,
    /// `None` for a record that counts as said when its turn comes.
    stamped_ms: Option<i64>,
    /// Once it has every earlier turn.
    memory: OnceLock<Memory>,
    turns_max: AtomicUsize,
    /// In the request that was last prepared.
    turns_given: AtomicUsize,
}

/// What was said before a record.
pub struct Past {
    cue: Arc<Cue>,
    memory: Memory,
    recollection: Recollection,
}

impl Cue {
    /// Must be called in the input's order. `None` for a record that belongs to no conversation.
    pub fn take(stage: &Stage, record: &Record, claim: &Claim, is_redriven: bool) -> Option<Arc<Cue>> {
        let spec = &stage.pipeline.spec;
        // A record that fails to name its tenant could be anyone's.
        let memory = spec.memory.filter(|_| claim.tenant.is_some() || spec.tenant.is_none())?;
        // So could one with an empty key, which clients send for an id that they lack.
        let key = record.key.as_deref().filter(|key| !key.is_empty())?;
        let conversation = ConversationId::of(claim.tenant.as_deref(), key);
        Some(Arc::new(Cue {
            place: stage.lines.join(conversation),
            conversation,
            tenant: claim.tenant.clone(),
            stamped_ms: Some(record.timestamp).filter(|&time_ms| time_ms >= 0 && !is_redriven),
            memory: OnceLock::new(),
            turns_max: AtomicUsize::new(memory.turns as usize),
            turns_given: AtomicUsize::new(0),
        }))
    }

    /// Resolves once all earlier turns are in the memory. `None` if the stage closes first.
    pub async fn due(&self, stage: &Stage) -> Option<()> {
        let due = async {
            self.place.reached().await;
            let reason = || "its memory is catching up with its results".to_owned();
            _ = self.memory.set(Box::pin(stage.enricher.waits.during(fresh_memory(stage), CATCHING_UP, reason)).await);
        };
        stage.closing.run_until_cancelled(due).await
    }

    pub async fn recall(self: Arc<Cue>, stage: &Stage) -> Past {
        self.turns_given.store(0, Ordering::Relaxed);
        let query = Query {
            conversation: self.conversation,
            // A turn from the future would outlive its result.
            time_ms: self.stamped_ms.unwrap_or(i64::MAX).min(now_ms()),
            turns_max: self.turns_max.load(Ordering::Relaxed),
            // The result holds them too, and must fit whichever output it goes to.
            bytes_max: stage.outputs().map(|output| bytes_max(output) / 2).fold(HISTORY_BYTES_MAX, usize::min),
        };
        let mut at_hand = self.memory.get().cloned();
        loop {
            let memory = match at_hand.take() {
                Some(memory) => memory,
                None => fresh_memory(stage).await,
            };
            if let Ok(recollection) = memory.recall(query).await {
                return Past { cue: self, memory, recollection };
            }
        }
    }

    /// Halves the earlier turns for another attempt, if they left the last no room in the model or the output.
    pub fn makes_room_after(&self, failure: &Failure) -> bool {
        let given = self.turns_given.load(Ordering::Relaxed);
        self.turns_max.store(given / 2, Ordering::Relaxed);
        matches!(failure.kind, FailureKind::TooLong | FailureKind::TooLarge) && given > 0
    }
}

/// Prepares `request`, which gains the turns of its `past`. The inner error is the model's. Uses the processor.
pub fn prepare(
    request: &mut Request,
    past: Option<Past>,
    model: &Served,
) -> Result<Result<(Prepared, Option<Note>), RequestError>, Failure> {
    match (past, &request.input) {
        (None, _) => Ok(model.prepare(request).map(|prepared| (prepared, None))),
        (Some(past), Input::Chat(own)) => Ok(past.fit(own, request, model).map(|(input, prepared, note)| {
            request.input = input;
            (prepared, Some(note))
        })),
        (Some(_), _) => {
            let problem = "a raw prompt has no place for the earlier turns of its key; send messages, or no key";
            Err(Failure::new(FailureKind::Request, problem))
        }
    }
}

impl Past {
    /// With the latest turns that leave room for the answer.
    fn fit(self, own: &[Message], request: &Request, model: &Served) -> Result<(Input, Prepared, Note), RequestError> {
        let Past { cue, memory, recollection: Recollection { turns, alive, next_ms } } = self;
        let (turns, alive) = if takes_history(own) { (&turns[..], alive) } else { (&[][..], 0) };
        let attempt = |count: usize| {
            let Woven { messages, first_message } = weave(own, &turns[turns.len() - count..]);
            // Only a record that is too long by itself is cut.
            let truncate = request.truncate && count == 0;
            let tried = Request { input: Input::Chat(messages), sampling: request.sampling.clone(), truncate };
            model.prepare(&tried).map(|prepared| (prepared, tried.input, count, first_message))
        };
        let fit = most_that_fit(turns.len(), |count| attempt(count).ok().filter(|(it, ..)| it.leaves_room()));
        let (mut prepared, input, count, first_message) = fit.map_or_else(|| attempt(0), Ok)?;
        prepared.expect_sequel();
        cue.turns_given.store(count, Ordering::Relaxed);
        memory.count(count, alive - count);
        let tenant = cue.tenant.as_deref().map(str::to_owned);
        Ok((input, prepared, Note { turns: count, first_message, timestamp: next_ms, tenant }))
    }
}

async fn fresh_memory(stage: &Stage) -> Memory {
    loop {
        if let Some(memory) = stage.site.context.memories.of(&stage.pipeline)
            && memory.fresh().await.is_ok()
        {
            return memory;
        }
        sleep(REPLACEMENT_PAUSE).await;
    }
}
