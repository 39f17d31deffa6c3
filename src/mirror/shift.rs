//! A shift is one flow's work for as long as nothing changes: the partitions that this node leads, their terms, and the
//! far topic's shape. A link that is down ends none, since a producer that carries on repeats nothing.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::backoff::Backoff;
use super::board::Witness;
use super::crew::Crew;
use super::fault::Fault;
use super::link::Far;
use super::{pull, push};
use crate::cluster::Term;
use crate::cluster::catalog::{Flow, Topic};
use crate::manifest::Direction;
use crate::partition::Partition;
use crate::telemetry::Health;

/// How soon a change is noticed.
const PERIOD: Duration = Duration::from_millis(250);
/// How long what is under way then gets to arrive.
const GRACE: Duration = Duration::from_secs(2);
const OVERDUE: Duration = Duration::from_secs(15);
/// Between attempts, each of which connects and signs in.
const PAUSE_MAX: Duration = Duration::from_secs(10);
/// A shift that has lasted this long was no failed attempt.
const STEADY: Duration = Duration::from_secs(30);

pub struct Shift<'a> {
    pub crew: &'a Crew,
    pub flow: &'a Flow,
    pub topic: Topic,
    pub far: Arc<Far>,
    /// Never empty.
    pub led: Vec<(Partition, Term)>,
    /// From here on it begins nothing new.
    pub ending: CancellationToken,
}

pub async fn work_shifts(crew: Arc<Crew>, flow: Flow) {
    let (mut survey, mut backoff) = (crew.survey.subscribe(), Backoff::default());
    while !crew.stopping.is_cancelled() {
        let Some(shift) = Shift::plan(&crew, &flow) else {
            crew.board.note(&flow, Witness::Shift, Health::Running);
            drop(timeout(PERIOD, crew.stopping.run_until_cancelled(survey.changed())).await);
            continue;
        };
        let began = Instant::now();
        let fault = shift.work().await.err().filter(|fault| !fault.is_change());
        if fault.is_none() || began.elapsed() > STEADY {
            backoff = Backoff::default();
        }
        if let Some(fault) = fault {
            crew.board.note(&flow, Witness::Shift, fault.health());
        }
        crew.stopping.run_until_cancelled(backoff.wait(PAUSE_MAX)).await;
    }
}

impl<'a> Shift<'a> {
    /// `None` if there is nothing to do here at the moment.
    fn plan(crew: &'a Crew, flow: &'a Flow) -> Option<Shift<'a>> {
        let (far, topic) = (crew.far(flow)?, crew.site.metadata.catalog().topics.get(&flow.topic)?.clone());
        let led = led(crew, flow, &far);
        (!led.is_empty()).then(|| Shift { crew, flow, topic, far, led, ending: crew.stopping.child_token() })
    }

    /// Records have travelled, or none are waiting.
    pub fn note_well(&self) {
        self.crew.board.note(self.flow, Witness::Shift, Health::Running);
    }

    /// A producer tries for minutes without a word, so this says in the status that it is waiting.
    pub async fn await_far<T>(&self, answer: impl Future<Output = T>) -> T {
        let mut answer = pin!(answer);
        if let Ok(answer) = timeout(OVERDUE, &mut answer).await {
            return answer;
        }
        let reason = "the far side has yet to acknowledge what was sent; one of its brokers may be out of reach";
        self.crew.board.note(self.flow, Witness::Shift, Health::Waiting { reason: reason.to_owned() });
        answer.await
    }

    async fn work(&self) -> Result<(), Fault> {
        let working = async {
            match self.flow.direction {
                Direction::Push => push::work(self).await,
                Direction::Pull => pull::work(self).await,
            }
        };
        let outdated = async {
            while self.ending.run_until_cancelled(sleep(PERIOD)).await.is_some() && self.is_current() {}
            self.ending.cancel();
            // A pull that is cut short repeats nothing.
            if self.flow.direction == Direction::Push {
                sleep(GRACE).await;
            }
        };
        tokio::select! {
            outcome = working => outcome,
            () = outdated => Ok(()),
        }
    }

    fn is_current(&self) -> bool {
        let is_shaped_alike = self
            .crew
            .survey
            .borrow()
            .as_ref()
            .is_none_or(|survey| survey.get(&self.flow.id).is_some_and(|far| far.is_shaped_like(&self.far)));
        let tenure = |(partition, term): &(Partition, Term)| (partition.id(), *term);
        is_shaped_alike && led(self.crew, self.flow, &self.far).iter().map(tenure).eq(self.led.iter().map(tenure))
    }
}

fn led(crew: &Crew, flow: &Flow, far: &Far) -> Vec<(Partition, Term)> {
    let catalog = crew.site.metadata.catalog();
    let ids = catalog.topics.get(&flow.topic).into_iter().flat_map(Topic::partitions);
    let worked = ids.filter(|id| flow.direction == Direction::Push || id.index < far.partitions);
    let held = worked.filter_map(|id| crew.site.partitions.get(id));
    held.filter_map(|partition| partition.serving().map(|term| (partition, term))).collect()
}
