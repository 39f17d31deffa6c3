//! Fetch: gathers batches from many partitions within the request's limits, and waits if there are too few.

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::Batch;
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
use crate::partition::{PartitionError, Tenure};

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
            cursors.push(Cursor { topic: place, index, source, next, room, batches: Vec::new() });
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
        if self.next == end {
            return false;
        }
        if haul.full {
            return true;
        }
        let response_room = haul.room(budget);
        let room = self.room.min(response_room);
        let batches = match read(tenure, self.next, room).await {
            Ok(batches) => batches,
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
        self.next < end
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

    fn into_response(self, read_committed: bool) -> FetchedPartition {
        let Cursor { index, source, batches, .. } = self;
        let partition = match source {
            Ok(source) => source.tenure.partition,
            Err(error) => return FetchedPartition { index, error, ..Default::default() },
        };
        // Without transactions, everything committed is stable and nothing is aborted.
        let end = partition.end_offset().0;
        FetchedPartition {
            index,
            high_watermark: end,
            last_stable_offset: end,
            log_start_offset: partition.start_offset().0,
            aborted_transactions: read_committed.then(Vec::new),
            records: batches.into_iter().collect(),
            ..Default::default()
        }
    }
}

/// A client that is told that its offset is out of range starts over, so only a confirmed leader may say so.
async fn read(tenure: &Tenure, from: Offset, max_bytes: usize) -> Result<Vec<Batch>, PartitionError> {
    match tenure.partition.read(from, max_bytes).await {
        Err(PartitionError::OffsetOutOfRange { .. }) => {
            tenure.confirm().await?;
            tenure.partition.read(from, max_bytes).await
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
        topics[cursor.topic].partitions.push(cursor.into_response(request.read_committed));
    }
    FetchResponse { topics, ..Default::default() }
}

/// A negative amount means none.
fn amount(field: i32) -> usize {
    field.try_into().unwrap_or(0)
}
