//! Fetch: gathers batches from many partitions within the request's limits, and waits if there are too few.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use bytes::Bytes;
use fatwood_storage::Offset;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::budget::{Budget, Loan, OWN_BYTES, RESPONSE_BYTES};
use super::directory::{Directory, TopicKey};
use super::rights::permitted_topic;
use super::{Visit, throttle};
use crate::auth::{Flow, Operation, Pass, Resource};
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::manifest::Name;
use crate::partition::{Aborted, PartitionError, Stable, Tenure};

/// A longer wait is cut to this. It bounds how long a fetch can hold memory, or outlive a client that vanished.
const WAIT_MAX: Duration = Duration::from_secs(30);
/// A client that must wait longer for its quota is told so with no records, before it can time out.
const THROTTLE_WAIT_MAX: Duration = Duration::from_secs(2);

/// The loan, if there is one, must be kept until the response has been written.
pub async fn fetch(
    directory: &Directory,
    budget: &Budget,
    Visit { pass, leaving, .. }: &Visit,
    request: FetchRequest,
    version: i16,
) -> (FetchResponse, Option<Loan>) {
    if request.session_epoch > 0 {
        return (FetchResponse { error: ErrorCode::FETCH_SESSION_ID_NOT_FOUND, ..Default::default() }, None);
    }
    let delay = pass.delay(Flow::Consume);
    if !delay.is_zero() {
        leaving.run_until_cancelled(throttle::wait(pass, Flow::Consume, delay.min(THROTTLE_WAIT_MAX))).await;
        if delay > THROTTLE_WAIT_MAX || leaving.is_cancelled() {
            let throttle_time_ms = throttle::time_ms(pass.delay(Flow::Consume));
            return (FetchResponse { throttle_time_ms, ..Default::default() }, None);
        }
    }
    let deadline = Instant::now() + Duration::from_millis(amount(request.max_wait_ms) as u64).min(WAIT_MAX);
    let mut cursors = open_cursors(directory, pass, &request, version);
    // A second's worth at a time, so that records come evenly under a quota.
    let bytes_max =
        amount(request.max_bytes).min(pass.rate(Flow::Consume).map_or(usize::MAX, |rate| rate.get() as usize));
    let mut haul = Haul { bytes: 0, bytes_max, loan: None, full: false };
    loop {
        let mut urgent = false;
        for cursor in &mut cursors {
            urgent |= cursor.advance(&mut haul, budget).await;
        }
        if urgent || haul.bytes >= amount(request.min_bytes) {
            break;
        }
        tokio::select! {
            biased;
            () = leaving.cancelled() => break,
            () = sleep_until(deadline) => break,
            () = any_change(&mut cursors) => {}
        }
    }
    cursors.iter_mut().for_each(|cursor| cursor.check_right(pass));
    let throttle_time_ms = throttle::time_ms(pass.charge(Flow::Consume, haul.bytes));
    (FetchResponse { throttle_time_ms, ..respond(request, cursors) }, haul.loan.filter(|_| haul.bytes > OWN_BYTES))
}

/// What the response holds so far.
struct Haul {
    bytes: usize,
    bytes_max: usize,
    loan: Option<Loan>,
    /// A batch has not fitted. Reading further partitions would mostly fetch batches only to drop them.
    full: bool,
}

impl Haul {
    fn room(&mut self, budget: &Budget) -> usize {
        self.loan = self.loan.take().or_else(|| budget.try_lend());
        let allowed = if self.loan.is_some() { RESPONSE_BYTES } else { OWN_BYTES };
        allowed.min(self.bytes_max).saturating_sub(self.bytes)
    }
}

/// One partition's part of a fetch. It keeps what it has read, so waiting for more never reads anything twice.
struct Cursor {
    /// Its topic's place in the request.
    topic: usize,
    index: i32,
    source: Result<Source, ErrorCode>,
    next: Offset,
    room: usize,
    batches: Vec<Bytes>,
    /// `None` for a client that reads uncommitted records.
    aborted: Option<BTreeSet<Aborted>>,
}

struct Source {
    topic: Name,
    tenure: Tenure,
    end: watch::Receiver<Offset>,
}

fn open_cursors(directory: &Directory, pass: &Pass, request: &FetchRequest, version: i16) -> Vec<Cursor> {
    let listing = directory.listing();
    let mut seen = HashSet::new();
    let mut cursors = Vec::new();
    for (place, wanted) in request.topics.iter().enumerate() {
        let key = TopicKey::in_version(version, &wanted.name, wanted.id);
        let topic = permitted_topic(&listing, pass, Operation::Read, key).map_err(|refusal| refusal.code);
        for &FetchPartition { index, current_leader_epoch, offset, max_bytes, .. } in &wanted.partitions {
            let source = topic.and_then(|topic| {
                let tenure = directory.tenure_in_epoch(topic, index, current_leader_epoch)?;
                Ok(Source { topic: topic.name.clone(), end: tenure.partition.watch_end(), tenure })
            });
            if source.as_ref().is_ok_and(|source| !seen.insert(source.tenure.partition.id())) {
                continue;
            }
            let (next, room) = (Offset(offset), amount(max_bytes));
            let aborted = request.read_committed.then(BTreeSet::new);
            cursors.push(Cursor { topic: place, index, source, next, room, batches: Vec::new(), aborted });
        }
    }
    cursors
}

impl Cursor {
    /// Takes what is new and fits. True if waiting is pointless: there is an error, or a batch was left behind.
    async fn advance(&mut self, haul: &mut Haul, budget: &Budget) -> bool {
        let Ok(Source { tenure, end, .. }) = &mut self.source else { return true };
        if end.has_changed().is_err() || tenure.check().is_err() {
            return self.fail(PartitionError::NotLeader);
        }
        let end = *end.borrow_and_update();
        let is_isolated = self.aborted.is_some();
        let limit = if is_isolated { tenure.partition.stable_offset().min(end) } else { end };
        if (limit..=end).contains(&self.next) {
            return false;
        }
        if haul.full {
            return true;
        }
        let response_room = haul.room(budget);
        let room = self.room.min(response_room);
        let Stable { batches, aborted } = match read(tenure, self.next, room, is_isolated).await {
            Ok(read) => read,
            Err(error) => return self.fail(error),
        };
        // Only a lone batch can be over the limit. The first of a response goes out anyway, or its reader would be stuck.
        let bytes: usize = batches.iter().map(|batch| batch.bytes().len()).sum();
        if bytes > room && haul.bytes > 0 {
            haul.full = bytes > response_room;
            return true;
        }
        batches.iter().for_each(|batch| tenure.partition.traffic().fetched.count(batch));
        haul.bytes += bytes;
        self.room = self.room.saturating_sub(bytes);
        self.next = batches.last().map_or(self.next, |batch| batch.next_offset());
        self.batches.extend(batches.iter().map(|batch| batch.bytes().clone()));
        if let Some(known) = &mut self.aborted {
            known.extend(aborted);
        }
        self.next < limit
    }

    /// The right may have gone during the wait, and before these records were written.
    fn check_right(&mut self, pass: &Pass) {
        let is_denied = |source: &Source| !pass.allows(Operation::Read, Resource::Topic(source.topic.as_str()));
        if !self.batches.is_empty() && self.source.as_ref().is_ok_and(is_denied) {
            self.source = Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
        }
    }

    fn fail(&mut self, error: PartitionError) -> bool {
        self.source = Err(error.into());
        true
    }

    fn into_response(self) -> FetchedPartition {
        let Cursor { index, source, batches, aborted, .. } = self;
        let partition = match source {
            Ok(source) => source.tenure.partition,
            Err(error) => return FetchedPartition { index, error, ..Default::default() },
        };
        let listed = |Aborted { first, producer }| AbortedTransaction { producer_id: producer, first_offset: first.0 };
        FetchedPartition {
            index,
            last_stable_offset: partition.stable_offset().0,
            high_watermark: partition.end_offset().0,
            log_start_offset: partition.start_offset().0,
            aborted_transactions: aborted.map(|aborted| aborted.into_iter().map(listed).collect()),
            records: batches.into_iter().collect(),
            ..Default::default()
        }
    }
}

/// A client that is told that its offset is out of range starts over, so only a confirmed leader may say so.
async fn read(tenure: &Tenure, from: Offset, max_bytes: usize, is_isolated: bool) -> Result<Stable, PartitionError> {
    let read = || async {
        match is_isolated {
            true => tenure.partition.read_stable(from, max_bytes).await,
            false => Ok(Stable { batches: tenure.partition.read(from, max_bytes).await?, ..Stable::default() }),
        }
    };
    match read().await {
        Err(PartitionError::OffsetOutOfRange { .. }) => {
            tenure.confirm().await?;
            read().await
        }
        read => read,
    }
}

/// Returns when a partition grows, closes, or is no longer led here.
async fn any_change(cursors: &mut [Cursor]) {
    let mut changes = FuturesUnordered::new();
    for Source { tenure, end, .. } in cursors.iter_mut().flat_map(|cursor| &mut cursor.source) {
        changes.push(async {
            tokio::select! {
                _ = end.changed() => {}
                () = tenure.ended() => {}
            }
        });
    }
    if changes.next().await.is_none() {
        std::future::pending().await
    }
}

fn respond(request: FetchRequest, cursors: Vec<Cursor>) -> FetchResponse {
    let empty = |FetchTopic { name, id, .. }| FetchedTopic { name, id, partitions: Vec::new() };
    let mut topics: Vec<_> = request.topics.into_iter().map(empty).collect();
    for cursor in cursors {
        topics[cursor.topic].partitions.push(cursor.into_response());
    }
    FetchResponse { topics, ..Default::default() }
}

/// A negative amount means none.
fn amount(field: i32) -> usize {
    field.try_into().unwrap_or(0)
}
