//! One record from when it is handed on until its outcome has committed, with the account that is kept of it.

use std::sync::Arc;
use std::time::Instant;

use fatwood_engine::{Output, Response};
use fatwood_storage::batch::Record;

use super::failure::Failure;
use super::memory::Room;
use super::outcome::{Outcome, OutcomeId, Product};
use super::question::Question;
use super::span::RecordSpan;
use super::stage::Stage;
use super::timeline::{Run, Timeline};
use crate::models::Answer;

/// A record that has no outcome yet.
pub struct Errand {
    pub stage: Arc<Stage>,
    pub id: OutcomeId,
    pub record: Record,
    account: Account,
}

/// An outcome that has yet to commit.
pub struct Held {
    pub outcome: Outcome,
    account: Account,
}

struct Account {
    timeline: Timeline,
    /// Boxed, so that a record that is not traced pays for a pointer.
    span: Option<Box<RecordSpan>>,
    _memory: Room,
}

impl Errand {
    pub fn begin(stage: Arc<Stage>, id: OutcomeId, record: Record, timeline: Timeline, _memory: Room) -> Errand {
        let span = stage.trace(&record).map(|trace| Box::new(RecordSpan::new(trace, &stage, id, &record)));
        Errand { stage, id, record, account: Account { timeline, span, _memory } }
    }

    pub fn arrived(&self) -> Instant {
        self.account.timeline.arrived
    }

    pub fn timeline(&mut self) -> &mut Timeline {
        &mut self.account.timeline
    }

    pub fn note_answer(&mut self, question: &Question, answer: &Answer) {
        let Account { timeline, span, .. } = &mut self.account;
        let Response { started, first_token, ref output, .. } = answer.response;
        let (finished, generates) = (Instant::now(), matches!(output, Output::Text { .. }));
        let run = timeline.run.insert(Run { started, first_token, finished, generates });
        self.stage.metrics.observe(timeline.read, *run, answer);
        span.iter_mut().for_each(|span| span.note_answer(question, answer));
    }

    /// It still becomes a dead letter if its sink cannot take it.
    pub fn succeed(self, product: Product) -> Held {
        let traceparent = self.account.span.as_ref().map(|span| span.trace.traceparent());
        self.conclude(|stage, id, record| Outcome::result(stage, id, record, product, traceparent))
    }

    pub fn fail(self, failure: Failure) -> Held {
        self.conclude(|stage, id, record| Outcome::dead_letter(stage, id, record, failure))
    }

    /// For a tombstone.
    pub fn pass_on(self) -> Held {
        self.conclude(Outcome::tombstone)
    }

    fn conclude(mut self, outcome: impl FnOnce(&Stage, OutcomeId, Record) -> Outcome) -> Held {
        self.account.timeline.concluded = Instant::now();
        Held { outcome: outcome(&self.stage, self.id, self.record), account: self.account }
    }
}

impl Held {
    /// Its memory is let go last, so a pipeline that has drained has also queued its spans.
    pub fn report(self, stage: &Stage, committed: Instant) {
        let (Account { timeline, span, _memory }, failure) = (self.account, self.outcome.failure);
        stage.metrics.count(failure, &timeline, committed);
        if let Some(span) = span {
            span.finish(stage, &timeline, failure, committed);
        }
    }
}
