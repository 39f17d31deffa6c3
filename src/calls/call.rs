//! One call: what is asked, and what comes of it.

use std::sync::Arc;

use bytes::Bytes;
use fatwood_engine::{Task, TokenLogprob};
use fatwood_storage::batch::Header;
use futures::future::OptionFuture;
use tokio_util::task::AbortOnDropHandle;

use super::ears::Listening;
use super::ledger::Share;
use super::line::Seat;
use super::metrics::Tally;
use super::target::{Callee, denial};
use super::{CallError, CallErrorKind, Reply, Target, TargetKind};
use crate::auth::{Flow, Pass};
use crate::cluster::Metadata;
use crate::record::Generated;

const DEPARTED: &str = "the answer was begun again after a failure, and its text differs from the pieces sent so far; \
    discard those, and read the result by its id or call again";

/// Of one call.
pub const INPUTS_MAX: usize = 2048;

#[derive(Clone, Debug, Default)]
pub struct Ask {
    /// A pipeline, a model, or `models/<name>`.
    pub target: String,
    /// If given, a target with any other task, or with none, refuses.
    pub task: Option<Task>,
    /// Each is one record and gets one reply. A pipeline's are appended together.
    pub inputs: Vec<Input>,
    /// Of each record. A model has no use for it.
    pub key: Option<Bytes>,
    /// Of each record. `traceparent`, `tracestate` and `fatwood.priority` also count for a model.
    pub headers: Vec<Header>,
    /// Whether to give the text in pieces. That takes a single input.
    pub streams: bool,
}

#[derive(Clone, Debug)]
pub enum Input {
    /// An OpenAI request body with one input. It is made into what the target takes, or refused.
    Body(Bytes),
    /// A record's value as it is, in the target's format.
    Value(Bytes),
}

#[derive(Debug)]
pub enum Event {
    Piece(Piece),
    /// A reply for each input, in their order. The pieces before it join to exactly its texts.
    Done(Vec<Reply>),
}

/// More of an answer's text. It is never empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    /// Which of the request's `n` answers it belongs to.
    pub choice: usize,
    pub text: String,
    /// Of the tokens that begin in it, if they were asked for.
    pub logprobs: Vec<TokenLogprob>,
}

/// A call under way. Dropping it frees all that it holds, and cancels a model's requests. A pipeline's records are
/// still answered.
pub struct Call {
    pass: Pass,
    metadata: Metadata,
    target: Target,
    ids: Vec<String>,
    /// `None` once it has ended.
    course: Option<(Course, Tally)>,
    /// A door keeps the call until its client has taken the replies, so those count too.
    _share: Arc<Share>,
}

/// A call that has passed its checks, and is under way.
pub(super) struct Launch {
    pub target: Target,
    pub ids: Vec<String>,
    pub course: Course,
    pub share: Arc<Share>,
}

pub(super) struct Course {
    pub awaited: Awaited,
    pub listening: Option<Listening>,
}

pub(super) enum Awaited {
    Outcomes(Seat),
    Results(AbortOnDropHandle<Result<Vec<Bytes>, CallError>>),
    /// They are here, and follow the last pieces.
    Replies(Vec<Reply>),
}

impl Call {
    pub(super) fn new(pass: &Pass, metadata: &Metadata, launch: Launch, tally: Tally) -> Call {
        let Launch { target, ids, course, share: _share } = launch;
        Call { pass: pass.clone(), metadata: metadata.clone(), target, ids, course: Some((course, tally)), _share }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Those of its replies.
    pub fn ids(&self) -> &[String] {
        &self.ids
    }

    /// An error or [`Event::Done`] is the last. The user's rights are checked before each. Cancel-safe.
    pub async fn next(&mut self) -> Result<Event, CallError> {
        let Some((course, _)) = &mut self.course else {
            return Err(CallError::new(CallErrorKind::Unavailable, "the call has ended"));
        };
        let event = course.next(&self.ids).await;
        let event = if self.is_allowed() { event } else { Err(denial(&self.target.name)) };
        if let Ok(event) = &event {
            self.pass.charge(Flow::Consume, event.bytes());
        }
        match (&event, self.course.take_if(|_| !matches!(event, Ok(Event::Piece(_))))) {
            (_, None) => {}
            (Ok(_), Some((_, tally))) => tally.answered(self.target.kind),
            (Err(error), Some((_, tally))) => tally.failed(error.kind),
        }
        let kept = || self.ids.first().filter(|_| self.target.kind == TargetKind::Pipeline).cloned();
        event.map_err(|error| CallError { id: error.id.or_else(kept), ..error })
    }

    /// Passes over the pieces.
    pub async fn finish(mut self) -> Result<Vec<Reply>, CallError> {
        loop {
            if let Event::Done(replies) = self.next().await? {
                return Ok(replies);
            }
        }
    }

    /// By the pipeline as it is now, since an edit may have sent the outcome to another sink.
    fn is_allowed(&self) -> bool {
        let catalog = self.metadata.catalog();
        let callee = match self.target.kind {
            TargetKind::Pipeline => catalog.pipelines.get(self.target.name.as_str()).map(Callee::Pipeline),
            TargetKind::Model => self.target.model.as_ref().map(Callee::Model),
        };
        callee.map_or_else(|| self.pass.is_valid(), |callee| callee.admits(&self.pass))
    }
}

impl Event {
    fn bytes(&self) -> usize {
        match self {
            Event::Piece(piece) => piece.text.len(),
            Event::Done(replies) => Reply::bytes(replies),
        }
    }
}

impl Course {
    async fn next(&mut self, ids: &[String]) -> Result<Event, CallError> {
        let ear = self.listening.as_ref().map(|listening| &*listening.ear);
        loop {
            if let Some(piece) = ear.and_then(|ear| ear.transcript.lock().tell()) {
                return Ok(Event::Piece(piece));
            } else if let Awaited::Replies(replies) = &mut self.awaited {
                return Ok(Event::Done(std::mem::take(replies)));
            }
            let values = tokio::select! {
                biased;
                values = self.awaited.values() => values?,
                Some(()) = OptionFuture::from(ear.map(|ear| ear.has_text.notified())) => continue,
            };
            let replies = Vec::from_iter(ids.iter().cloned().zip(values).map(|(id, value)| Reply { id, value }));
            if let Some(ear) = ear {
                let choices = replies[0].read::<Generated>().map(Generated::into_choices).unwrap_or_default();
                ear.transcript
                    .lock()
                    .conclude(choices)
                    .map_err(|_| CallError::new(CallErrorKind::Unavailable, DEPARTED))?;
            }
            self.awaited = Awaited::Replies(replies);
        }
    }
}

impl Awaited {
    async fn values(&mut self) -> Result<Vec<Bytes>, CallError> {
        let crashed = |_| Err(CallError::new(CallErrorKind::Model, "the call crashed; the node's log says where"));
        match self {
            Awaited::Outcomes(seat) => seat.ended().await,
            Awaited::Results(running) => running.await.unwrap_or_else(crashed),
            Awaited::Replies(_) => unreachable!("nothing is awaited once they are here"),
        }
    }
}
