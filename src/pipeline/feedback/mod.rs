//! What a pipeline's joiner does: it writes each piece of feedback together with the result that it is about.
//!
//! The joiner makes a `search` of the pipeline's outputs. Each of their leaders is asked to `seek` the result, and
//! keeps an `index` of where results lie.

mod id;
mod index;
mod search;
mod seek;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use bytes::Bytes;
use fatwood_storage::batch::{Header, Record};
use prometheus_client::registry::Registry;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::sleep;

pub use self::id::{parse_id, result_id};
use self::search::{FindStanding, Finding};
use self::seek::{Answered, Seek};
use super::budget::size_of_record;
use super::errand::{Errand, Held};
use super::failure::{Failure, FailureKind, Halt};
use super::outcome::{OutcomeId, Product, bytes_max};
use super::pending::Sink;
use super::stage::Stage;
use super::workshop;
use crate::cluster::catalog::{Chore, Pipeline};
use crate::cluster::now_ms;
use crate::manifest::Name;
use crate::partition::Courier;
use crate::record::{Feedback, Judged, Postmark};

/// Each holds one result.
const SEARCHES_MAX: usize = 8;
/// For what has been joined and has yet to commit. A record's own room goes by the feedback's size, not the result's.
const JOINED_BYTES_MAX: usize = 64 << 20;
/// What an outcome's batch and headers add to it, with some to spare.
const FRAMING_BYTES: usize = 1 << 10;
const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_millis(500);
/// However many wait, they search a few hundred times a second between them.
const PAUSE_PER_WAITER: Duration = Duration::from_millis(2);
/// Feedback from further in the future would outrank all that follows it.
const CLOCK_SKEW_MS_MAX: i64 = 3_600_000;
/// A dead letter has the time of its own writing, so this keeps the feedback's for a redrive.
const TIME_HEADER: &str = "fatwood.feedback.time_ms";

static JOINED_BYTES: Semaphore = Semaphore::const_new(JOINED_BYTES_MAX);

pub struct Joiner {
    /// The pipeline whose results it looks for.
    of: Name,
    searches: Semaphore,
    waiting: AtomicU32,
}

/// Feedback that is well-formed.
pub struct Remark {
    about: OutcomeId,
    feedback: Feedback,
    time_ms: i64,
}

/// Counts a remark among those that wait.
struct Waiter<'a>(&'a AtomicU32);

/// A value that keeps its room for as long as it is in memory.
struct Charged {
    value: Vec<u8>,
    _room: SemaphorePermit<'static>,
}

/// Takes other nodes' searches from now on.
pub(super) fn answer_searches(courier: &Courier, registry: &mut Registry) {
    courier.take::<Seek>();
    courier.take::<FindStanding>();
    seek::register(registry);
}

impl Joiner {
    pub fn of(pipeline: &Pipeline) -> Option<Joiner> {
        let aide = pipeline.aide.as_ref().filter(|aide| aide.chore == Chore::Join)?;
        Some(Joiner { of: aide.of.clone(), searches: Semaphore::new(SEARCHES_MAX), waiting: AtomicU32::new(0) })
    }

    /// `None` if it is for another pipeline that shares the topic.
    pub fn read(&self, stage: &Stage, record: &Record) -> Result<Option<Box<Remark>>, Failure> {
        let feedback = Feedback::parse(record.value.as_deref().unwrap_or_default())?;
        let about = parse_id(&feedback.id).ok_or_else(|| unknown("that is not the id of a result"))?;
        let catalog = stage.site.metadata.catalog();
        let owner = catalog.pipelines.values().find(|pipeline| pipeline.id == about.pipeline);
        if owner.is_some_and(|it| it.name != self.of && it.spec.feedback.as_ref() == Some(&stage.input.name)) {
            return Ok(None);
        }
        let time_ms = first_time_ms(record).unwrap_or(record.timestamp);
        let is_credible = (0..now_ms() + CLOCK_SKEW_MS_MAX).contains(&time_ms);
        Ok(Some(Box::new(Remark { about, feedback, time_ms: if is_credible { time_ms } else { now_ms() } })))
    }

    /// The result, with the turn that it was found in.
    async fn find(
        &self,
        stage: &Stage,
        id: OutcomeId,
    ) -> Result<Result<(Box<Answered>, SemaphorePermit<'_>), Failure>, Halt> {
        let (mut pause, mut waiter) = (PAUSE_MIN, None);
        loop {
            let turn = self.searches.acquire().await.expect("the semaphore is never closed");
            match Box::pin(search::search(&stage.site, &self.of, id)).await? {
                Finding::Found(answered) => return Ok(Ok((answered, turn))),
                Finding::Never(reason) => return Ok(Err(unknown(reason))),
                Finding::Unfinished => continue,
                Finding::NotYet => drop(turn),
            }
            waiter.get_or_insert_with(|| Waiter::among(&self.waiting));
            sleep(pause.max(PAUSE_PER_WAITER * self.waiting.load(Ordering::Relaxed))).await;
            pause = PAUSE_MAX.min(pause * 2);
        }
    }
}

/// `None` if the node stops first.
pub async fn join(mut errand: Box<Errand>, remark: Box<Remark>) -> Result<Option<Held>, Halt> {
    let stage = errand.stage.clone();
    let joiner = stage.joiner.as_ref().expect("only a joiner reads remarks");
    let Some(found) = stage.closing.run_until_cancelled(joiner.find(&stage, remark.about)).await else {
        return Ok(None);
    };
    let (answered, _turn) = match found? {
        Ok(found) => found,
        Err(failure) => {
            if first_time_ms(&errand.record).is_none() {
                let value = Some(Bytes::from(remark.time_ms.to_string()));
                errand.record.headers.push(Header { key: TIME_HEADER.into(), value });
            }
            return Ok(Some(errand.fail(failure)));
        }
    };
    let postmark = Postmark { time_ms: remark.time_ms, partition: errand.id.partition, offset: errand.id.offset.0 };
    let limit = bytes_max(stage.sink(Sink::OUTPUT)).saturating_sub(size_of_record(&errand.record) + FRAMING_BYTES);
    let value = workshop::run(move || write(answered.judged(remark.feedback, postmark), limit)).await;
    let room = JOINED_BYTES.acquire_many(value.len().min(JOINED_BYTES_MAX) as u32).await;
    let value = Bytes::from_owner(Charged { value, _room: room.expect("the semaphore is never closed") });
    Ok(Some(errand.succeed(Product { sink: Sink::OUTPUT, value })))
}

/// Leaves out the largest parts of a result that would not fit, the least needed first, so that its score still counts.
fn write(mut judged: Judged, limit: usize) -> Vec<u8> {
    let cuts: [fn(&mut Judged); 3] =
        [|it| (it.input, it.context) = (None, None), |it| it.request = None, |it| (it.text, it.key) = (None, None)];
    let mut cuts = cuts.into_iter();
    loop {
        let value = serde_json::to_vec(&judged).expect("it has only string keys");
        match cuts.next().filter(|_| value.len() > limit) {
            Some(cut) => cut(&mut judged),
            None => return value,
        }
    }
}

fn first_time_ms(record: &Record) -> Option<i64> {
    let header = record.headers.iter().rfind(|header| header.key == TIME_HEADER)?;
    str::from_utf8(header.value.as_deref()?).ok()?.parse().ok()
}

fn unknown(reason: impl ToString) -> Failure {
    Failure::new(FailureKind::UnknownId, reason)
}

impl Waiter<'_> {
    fn among(waiting: &AtomicU32) -> Waiter<'_> {
        waiting.fetch_add(1, Ordering::Relaxed);
        Waiter(waiting)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.value
    }
}
