//! One record from when it is handed on until its outcome has committed, with the account that is kept of it.

use std::sync::Arc;
use std::time::Instant;

use fatwood_engine::{ModelError, Output, Response};
use fatwood_storage::batch::Record;
use tokio::sync::OwnedSemaphorePermit;

use super::failure::{Failure, FailureKind};
use super::outcome::{Outcome, OutcomeId, Question};
use super::span::RecordSpan;
use super::stage::Stage;
use super::timeline::{Run, Timeline};

/// A record that has no outcome yet.
pub struct Errand {
    stage: Arc<Stage>,
    id: OutcomeId,
    record: Record,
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
    _memory: OwnedSemaphorePermit,
}

impl Errand {
    /// Waits for its share of the pipeline's memory.
    pub async fn begin(stage: Arc<Stage>, id: OutcomeId, record: Record, timeline: Timeline) -> Errand {
        let _memory = stage.hold(&record).await;
        let span = stage.trace(&record).map(|trace| Box::new(RecordSpan::new(trace, &stage, id, &record)));
        Errand { stage, id, record, account: Account { timeline, span, _memory } }
    }

    /// Fails only if the model has stopped, which is no fault of the record.
    pub fn conclude(mut self, question: &Question, answer: Result<Response, ModelError>) -> Result<Held, ModelError> {
        self.account.timeline.concluded = Instant::now();
        match answer {
            Ok(response) => Ok(self.answer(question, &response)),
            Err(ModelError::Stopped) => Err(ModelError::Stopped),
            Err(error @ ModelError::OutgrewCache { .. }) => Ok(self.fail(Failure::new(FailureKind::TooLong, error))),
            Err(error) => Ok(self.fail(Failure::new(FailureKind::Model, error))),
        }
    }

    pub fn fail(self, failure: Failure) -> Held {
        Held { outcome: Outcome::dead_letter(&self.stage, self.id, self.record, failure), account: self.account }
    }

    /// For a tombstone.
    pub fn pass_on(self) -> Held {
        Held { outcome: Outcome::tombstone(&self.stage, self.id, self.record), account: self.account }
    }

    fn answer(self, question: &Question, response: &Response) -> Held {
        let Errand { stage, id, record, mut account } = self;
        let (Account { timeline, span, .. }, &Response { started, first_token, .. }) = (&mut account, response);
        timeline.run = Some(Run { started, first_token, generates: matches!(response.output, Output::Text { .. }) });
        stage.metrics.observe(timeline, response);
        let traceparent = span.as_mut().map(|span| {
            span.note_answer(question, response);
            span.trace.traceparent()
        });
        Held { outcome: Outcome::answer(&stage, id, record, question, response, timeline, traceparent), account }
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
