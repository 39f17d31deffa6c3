//! One record from when it is handed on until its outcome has committed, with the account that is kept of it.

use std::sync::Arc;
use std::time::Instant;

use fatwood_engine::{Output, Response};
use fatwood_storage::batch::Record;

use super::budget::Room;
use super::cast::{Part, Track};
use super::conversation::Cue;
use super::failure::{Failure, FailureKind};
use super::gate::Claim;
use super::outcome::{Outcome, OutcomeId, Product};
use super::question::Question;
use super::span::RecordSpan;
use super::stage::Stage;
use super::timeline::{Run, Timeline};
use crate::cluster::catalog::VariantId;
use crate::models::Answer;
use crate::record::Background;

/// A record that has no outcome yet.
pub struct Errand {
    pub stage: Arc<Stage>,
    pub id: OutcomeId,
    pub record: Record,
    /// What its prompt sees beside the record.
    pub background: Background,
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
    /// The model that has answered, or is to blame.
    author: Option<Author>,
    /// Its key's next record waits for as long as this is kept.
    cue: Option<Arc<Cue>>,
    _room: Room,
    /// For what it has looked up.
    _context_room: Option<Room>,
}

struct Author {
    track: Arc<Track>,
    mark: Option<VariantId>,
}

impl Errand {
    pub fn begin(stage: Arc<Stage>, id: OutcomeId, record: Record, timeline: Timeline, _room: Room) -> Errand {
        let span = stage.trace(&record).map(|trace| Box::new(RecordSpan::new(trace, &stage, id, &record)));
        let account = Account { timeline, span, author: None, cue: None, _room, _context_room: None };
        Errand { stage, id, record, background: Background::default(), account }
    }

    pub fn arrived(&self) -> Instant {
        self.account.timeline.arrived
    }

    pub fn timeline(&mut self) -> &mut Timeline {
        &mut self.account.timeline
    }

    /// Until its outcome has committed.
    pub fn hold(&mut self, room: Room) {
        self.account._context_room = Some(room);
    }

    pub fn cue(&self) -> Option<&Arc<Cue>> {
        self.account.cue.as_ref()
    }

    /// Takes a place in its conversation, if it has one. The calls must come in the input's order.
    pub fn line_up(&mut self, claim: &Claim, is_redriven: bool) {
        self.account.cue = Cue::take(&self.stage, &self.record, claim, is_redriven);
    }

    pub fn give_to(&mut self, part: &Part) {
        self.account.span.iter_mut().for_each(|span| span.model = Some(part.name().clone()));
    }

    /// Counts the outcome for the model, or against it.
    pub fn ascribe_to(&mut self, part: &Part) {
        self.account.author = Some(Author { track: part.track.clone(), mark: part.mark });
    }

    /// `load` is how many other requests the model had meanwhile.
    pub fn note_answer(&mut self, part: &Part, question: &Question, answer: &Answer, load: u64) {
        let Account { timeline, span, .. } = &mut self.account;
        let Response { started, first_token, ref output, .. } = answer.response;
        let (finished, generates) = (Instant::now(), matches!(output, Output::Text { .. }));
        let run = timeline.run.insert(Run { started, first_token, finished, generates });
        self.stage.metrics.observe(timeline.read, *run, answer);
        part.track.observe(answer, finished - timeline.read, load);
        span.iter_mut().for_each(|span| span.note_answer(question, answer));
    }

    /// It still becomes a dead letter if its sink cannot take it.
    pub fn succeed(self, product: Product) -> Held {
        let traceparent = self.account.span.as_ref().map(|span| span.trace.traceparent());
        let mark = self.mark();
        self.conclude(|stage, id, record| Outcome::result(stage, id, record, product, mark, traceparent))
    }

    pub fn fail(self, failure: Failure) -> Held {
        let mark = self.mark();
        self.conclude(|stage, id, record| Outcome::dead_letter(stage, id, record, failure, mark))
    }

    /// For a tombstone.
    pub fn pass_on(self) -> Held {
        self.conclude(Outcome::tombstone)
    }

    fn mark(&self) -> Option<VariantId> {
        self.account.author.as_ref()?.mark
    }

    fn conclude(mut self, outcome: impl FnOnce(&Stage, OutcomeId, Record) -> Outcome) -> Held {
        self.account.timeline.concluded = Instant::now();
        Held { outcome: outcome(&self.stage, self.id, self.record), account: self.account }
    }
}

impl Held {
    /// Its room is let go last, so a pipeline that has drained has also queued its spans.
    pub fn report(self, stage: &Stage, committed: Instant) {
        let (Account { timeline, span, author, _room, .. }, failure) = (self.account, self.outcome.failure);
        stage.metrics.count(failure, &timeline, committed);
        match (author, failure) {
            (Some(author), None) => author.track.count_result(),
            // A result that its topic cannot take is no fault of the model's.
            (None, _) | (_, Some(FailureKind::TooLarge)) => {}
            (Some(author), Some(_)) => author.track.count_error(),
        }
        if let Some(span) = span {
            span.finish(stage, &timeline, failure, committed);
        }
    }
}
