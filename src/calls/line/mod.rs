//! Calls to pipelines. Those of one node to one input partition share a *line*, which lasts while it is in use.
//!
//! It appends their records, one batch at a time, and those that come meanwhile share the next. Its `watch` follows the
//! partition's sinks, and its `board` matches what they commit with who waits for it.

mod board;
mod queries;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::{self, BatchBuilder, Header, MAX_HEADERS};
use parking_lot::Mutex;
use rand::seq::IteratorRandom;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::board::{Ending, Waiter};
use self::queries::{FollowSink, FollowWatermark};
use self::watch::Watch;
use super::ledger::Share;
use super::relay::Conversation;
use super::{CallError, CallErrorKind, Parts};
use crate::cluster::catalog::{PartitionId, Pipeline, Topic};
use crate::cluster::now_ms;
use crate::partition::{Enlist, OrderError, Scribe, Source, partition_of};
use crate::pipeline::OutcomeId;

/// Shared batches stay within what consumers fetch from a partition by default.
const BATCH_BYTES: usize = 1 << 20;
const APPEND_PATIENCE: Duration = Duration::from_secs(30);
/// How long a line outlasts an append, so that calls which come one by one need not each start its followers.
const LINGER: Duration = Duration::from_secs(5);

pub struct Lines {
    parts: Arc<Parts>,
    scribe: Scribe,
    open: Mutex<HashMap<Source, Weak<Line>>>,
}

/// One call's records.
pub struct Draft {
    pub key: Option<Bytes>,
    pub headers: Vec<Header>,
    pub values: Vec<Bytes>,
    pub share: Arc<Share>,
}

/// A call whose records are committed. Dropping it takes the call off the board.
pub struct Seat {
    line: Arc<Line>,
    first: OutcomeId,
    count: usize,
    ended: oneshot::Receiver<Ending>,
}

struct Line {
    lines: Arc<Lines>,
    watch: Arc<Watch>,
    /// `None` while no append is under way.
    queue: Mutex<Option<VecDeque<Queued>>>,
    _watching: AbortOnDropHandle<()>,
}

struct Queued {
    draft: Draft,
    bytes: usize,
    /// For the records of a batch that it is part of.
    room_bytes: usize,
    seated: oneshot::Sender<Result<Seat, CallError>>,
}

impl Lines {
    pub fn start(parts: &Arc<Parts>) -> Arc<Lines> {
        parts.site.courier.take::<Enlist>();
        Conversation::<FollowSink>::accept(parts);
        Conversation::<FollowWatermark>::accept(parts);
        let scribe = Scribe::new(parts.site.metadata.clone(), parts.site.courier.clone());
        Arc::new(Lines { parts: parts.clone(), scribe, open: Mutex::default() })
    }

    pub async fn send(self: &Arc<Self>, pipeline: &Pipeline, input: &Topic, draft: Draft) -> Result<Seat, CallError> {
        let (bytes, room_bytes) = (draft.check(input)?, input.settings.max_batch_bytes.min(BATCH_BYTES));
        let line = self.line(pipeline, self.choose(input, draft.key.as_deref()));
        let (seated, seat) = oneshot::channel();
        line.push(Queued { draft, bytes, room_bytes: room_bytes.saturating_sub(batch::HEADER_BYTES), seated });
        seat.await.unwrap_or_else(|_| Err(CallError::stopping()))
    }

    /// Without a key, one that has a leader, if any has.
    fn choose(&self, input: &Topic, key: Option<&[u8]>) -> PartitionId {
        let (picture, count) = (self.parts.site.metadata.view().picture(), input.settings.partitions);
        let index = key.map_or_else(|| rand::random_range(0..count), |key| partition_of(key, count));
        let chosen = PartitionId { topic: input.id, index };
        if key.is_some() || picture.leader(chosen).is_some() {
            return chosen;
        }
        input.partitions().filter(|&id| picture.leader(id).is_some()).choose(&mut rand::rng()).unwrap_or(chosen)
    }

    fn line(self: &Arc<Self>, pipeline: &Pipeline, input: PartitionId) -> Arc<Line> {
        let (source, mut open) = (Source { pipeline: pipeline.id, input }, self.open.lock());
        open.get(&source).and_then(Weak::upgrade).unwrap_or_else(|| {
            let watch = Arc::new(Watch::new(self.parts.clone(), pipeline.name.clone(), source));
            let _watching = AbortOnDropHandle::new(tokio::spawn(watch.clone().keep()));
            let line = Arc::new(Line { lines: self.clone(), watch, queue: Mutex::default(), _watching });
            open.insert(source, Arc::downgrade(&line));
            line
        })
    }
}

impl Draft {
    /// Gives the most that it adds to a batch.
    fn check(&self, input: &Topic) -> Result<usize, CallError> {
        let (name, limit) = (&input.name, input.settings.max_batch_bytes.min(batch::MAX_RECORD_BYTES));
        let record_bytes =
            |value: &Bytes| batch::record_bytes_max(self.key.as_deref(), Some(&value[..]), &self.headers);
        let bytes = self.values.iter().map(record_bytes).sum::<usize>();
        if self.key.is_none() && input.settings.cleanup.compacts() {
            Err(CallError::invalid("key", format!("topic {name:?} is compacted, so a record needs one")))
        } else if self.headers.len() > MAX_HEADERS {
            Err(CallError::invalid("headers", format!("a record has at most {MAX_HEADERS}")))
        } else if batch::HEADER_BYTES + bytes > limit {
            let remedy = "send less, or raise its max_batch_bytes";
            let problem = format!("the call takes {bytes} bytes, and topic {name:?} takes {limit}; {remedy}");
            Err(CallError::new(CallErrorKind::TooLarge, problem))
        } else {
            Ok(bytes)
        }
    }
}

impl Line {
    fn push(self: Arc<Self>, queued: Queued) {
        let mut queue = self.queue.lock();
        if queue.is_none() {
            // A task of its own, so that a caller who leaves cuts short no append that others share.
            tokio::spawn(self.clone().append_all());
        }
        queue.get_or_insert_default().push_back(queued);
    }

    async fn append_all(self: Arc<Self>) {
        while let Some(group) = self.gather() {
            let sent_ms = now_ms();
            match self.append(&group, sent_ms).await {
                Ok(first) => self.seat(group, first, sent_ms),
                Err(error) => group.into_iter().for_each(|queued| drop(queued.seated.send(Err(error.clone())))),
            }
        }
        sleep(LINGER).await;
    }

    /// The calls for the next batch, without those who have left already.
    fn gather(&self) -> Option<Vec<Queued>> {
        let (mut queue, mut group, mut bytes) = (self.queue.lock(), Vec::new(), 0);
        while let Some(next) = queue.as_mut()?.pop_front_if(|next| bytes == 0 || bytes + next.bytes <= next.room_bytes)
        {
            if !next.seated.is_closed() {
                bytes += next.bytes;
                group.push(next);
            }
        }
        queue.take_if(|_| group.is_empty()).is_none().then_some(group)
    }

    /// Gives the id of the first record's outcome.
    async fn append(&self, group: &[Queued], sent_ms: i64) -> Result<OutcomeId, CallError> {
        self.watch.begin_append().await?;
        let (Source { pipeline, input }, mut batch) = (self.watch.source, BatchBuilder::new());
        for Queued { draft: Draft { key, headers, values, .. }, .. } in group {
            values.iter().for_each(|value| batch.push(sent_ms, key.as_deref(), Some(&value[..]), headers));
        }
        let unavailable = |problem: String| CallError::new(CallErrorKind::Unavailable, problem);
        let doubt = match timeout(APPEND_PATIENCE, self.lines.scribe.enlist(input, batch)).await {
            Ok(Ok((offset, incarnation))) => {
                return Ok(OutcomeId { pipeline, partition: input.index, offset, incarnation });
            }
            Ok(Err(OrderError::Unknown(reason))) => reason.to_string(),
            Ok(Err(refusal)) => return Err(unavailable(format!("the record was refused: {refusal}"))),
            Err(_) => format!("it was not committed within {APPEND_PATIENCE:?}"),
        };
        Err(CallError { is_in_doubt: true, ..unavailable(format!("the record may or may not be stored: {doubt}")) })
    }

    fn seat(self: &Arc<Self>, group: Vec<Queued>, mut first: OutcomeId, sent_ms: i64) {
        let mut seats = Vec::new();
        self.watch.end_append(|board| {
            for Queued { draft, seated, .. } in group {
                let count = draft.values.len();
                let (waiter, ended) = Waiter::new(first, count, sent_ms, draft.share);
                board.enrol(waiter);
                seats.push((seated, Seat { line: self.clone(), first, count, ended }));
                first.offset = first.offset + count as i64;
            }
        });
        // Only now, since a seat that no one takes leaves the board.
        seats.into_iter().for_each(|(seated, seat)| drop(seated.send(Ok(seat))));
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let (mut open, source) = (self.lines.open.lock(), &self.watch.source);
        if open.get(source).is_some_and(|line| line.strong_count() == 0) {
            open.remove(source);
        }
    }
}

impl Seat {
    pub fn ids(&self) -> Vec<String> {
        let id = |place| OutcomeId { offset: Offset(self.first.offset.0 + place as i64), ..self.first }.to_string();
        (0..self.count).map(id).collect()
    }

    /// Cancel-safe.
    pub async fn ended(&mut self) -> Ending {
        (&mut self.ended).await.unwrap_or_else(|_| Err(CallError::stopping()))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.line.watch.board.lock().leave(self.first.offset);
    }
}
