//! ListOffsets and OffsetForLeaderEpoch: where a partition, a stretch of time or a leader's epoch starts or ends.
//!
//! A client acts on these answers for good, so a leader first confirms that it has not been replaced.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;

use fatwood_storage::Offset;
use futures::{StreamExt, stream};

use super::call::{Call, CallError, Reply};
use super::directory::{Directory, Listing, TopicKey, leader_epoch};
use super::refusal::require;
use super::{Broker, Visit};
use crate::auth::{Operation, Pass, Resource};
use crate::cluster::catalog::PartitionId;
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::partition::{Partition, PartitionError, Tenure};

/// Each look-up takes a round trip to other nodes, and may read a batch.
const CONCURRENT_LOOK_UPS_MAX: usize = 8;

pub(super) async fn answer(broker: &Broker, call: Call, visit: &Visit) -> Result<Reply, CallError> {
    let (directory, pass, version) = (&broker.directory, &visit.pass, call.version);
    let finder = Finder { directory, pass, listing: directory.listing(), seen: HashSet::new() };
    match call.api {
        Api::ListOffsets => call.answer(|request| list(finder, request, version)).await,
        Api::OffsetForLeaderEpoch => call.answer(|request| epoch_ends(finder, request)).await,
        _ => Err(CallError::UnknownApi(call.api.key())),
    }
}

async fn list(mut finder: Finder<'_>, request: ListOffsetsRequest, version: i16) -> ListOffsetsResponse {
    let (mut response, is_isolated) = (ListOffsetsResponse::default(), request.read_committed);
    for ListOffsetsTopic { name, partitions } in request.topics {
        let answer = |ListOffsetsPartition { index, current_leader_epoch, timestamp }| {
            let tenure = finder.find(&name, index, current_leader_epoch);
            async move {
                let found = async { offset_at(tenure?, timestamp, is_isolated, version).await }.await;
                ListedPartition {
                    index,
                    ..found.unwrap_or_else(|error| ListedPartition { error, ..Default::default() })
                }
            }
        };
        let partitions = stream::iter(partitions).map(answer).buffered(CONCURRENT_LOOK_UPS_MAX).collect().await;
        response.topics.push(ListedTopic { name, partitions });
    }
    response
}

async fn epoch_ends(mut finder: Finder<'_>, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let mut response = OffsetForLeaderEpochResponse::default();
    for EpochTopic { name, partitions } in request.topics {
        let answer = |EpochPartition { index, current_leader_epoch, leader_epoch }| {
            let (tenure, unknown) = (finder.find(&name, index, current_leader_epoch), EpochEnd::default());
            async move {
                match async { epoch_end(tenure?, leader_epoch).await }.await {
                    Ok(Some(Offset(end_offset))) => EpochEnd { index, leader_epoch, end_offset, ..unknown },
                    Ok(None) => EpochEnd { index, ..unknown },
                    Err(error) => EpochEnd { index, error, ..unknown },
                }
            }
        };
        let partitions = stream::iter(partitions).map(answer).buffered(CONCURRENT_LOOK_UPS_MAX).collect().await;
        response.topics.push(EpochEnds { name, partitions });
    }
    response
}

/// Finds the partitions of one request.
struct Finder<'a> {
    directory: &'a Directory,
    pass: &'a Pass,
    listing: Arc<Listing>,
    seen: HashSet<PartitionId>,
}

impl Finder<'_> {
    fn find(&mut self, topic: &str, index: i32, believed_epoch: i32) -> Result<Tenure, ErrorCode> {
        require(self.pass, Operation::Describe, Resource::Topic(topic))?;
        let tenure =
            self.directory.tenure_in_epoch(self.listing.topic(TopicKey::Name(topic))?, index, believed_epoch)?;
        // Kafka refuses a repeated partition too. It bounds the reads that one request can cause.
        if self.seen.insert(tenure.partition.id()) { Ok(tenure) } else { Err(ErrorCode::INVALID_REQUEST) }
    }
}

async fn offset_at(
    tenure: Tenure,
    timestamp: i64,
    is_isolated: bool,
    version: i16,
) -> Result<ListedPartition, ErrorCode> {
    let nothing = ListedPartition::default();
    let end =
        async { tenure.confirm().await.map(|end| if is_isolated { tenure.partition.stable_offset() } else { end }) };
    let record = match (timestamp, version) {
        (LATEST_TIMESTAMP, _) => {
            let (Offset(offset), leader_epoch) = (end.await?, leader_epoch(tenure.term));
            return Ok(ListedPartition { offset, leader_epoch, ..nothing });
        }
        (EARLIEST_TIMESTAMP, _) | (EARLIEST_LOCAL_TIMESTAMP, 8..) => {
            return Ok(ListedPartition { offset: tenure.partition.start_offset().0, ..nothing });
        }
        (MAX_TIMESTAMP, 7..) => newest(&tenure.partition, end.await?).await?,
        (LATEST_TIERED_TIMESTAMP, 9..) => None,
        (..0, _) => return Err(ErrorCode::UNSUPPORTED_VERSION),
        _ => {
            let end = end.await?;
            tenure.partition.find_time(timestamp).await?.filter(|&(offset, _)| offset < end)
        }
    };
    Ok(record.map_or(ListedPartition::default(), |(Offset(offset), timestamp)| ListedPartition {
        offset,
        timestamp,
        ..nothing
    }))
}

/// The first record before `end` that has the greatest timestamp. It is usually in the last batch, and then takes two
/// look-ups to find. Otherwise each step halves the time that is left to search.
async fn newest(partition: &Partition, end: Offset) -> Result<Option<(Offset, i64)>, PartitionError> {
    let at_or_after =
        |time| async move { Ok::<_, PartitionError>(partition.find_time(time).await?.filter(|found| found.0 < end)) };
    let last = partition.read(Offset(end.0 - 1), 1).await.unwrap_or_default();
    let guess = last.first().map_or(0, |batch| batch.max_timestamp().max(0));
    let (mut best, mut open) = (None, 0..=i64::MAX);
    let mut probes = [guess, guess.saturating_add(1)].into_iter();
    while !open.is_empty() {
        let (low, high) = open.into_inner();
        let probe = probes.next().map_or(low.midpoint(high), |probe| probe.clamp(low, high));
        open = match at_or_after(probe).await? {
            Some(found @ (_, i64::MAX)) => return Ok(Some(found)),
            Some(found) => best.insert(found).1 + 1..=high,
            None => low..=probe - 1,
        };
    }
    Ok(best)
}

/// Clients read only what is committed, which every later leader has. So this is never below what one has read.
async fn epoch_end(tenure: Tenure, epoch: i32) -> Result<Option<Offset>, ErrorCode> {
    let end = tenure.confirm().await?;
    Ok(match epoch.cmp(&leader_epoch(tenure.term)) {
        Ordering::Less if epoch >= 0 => Some(first_after(&tenure.partition, epoch, end).await?),
        Ordering::Equal => Some(end),
        _ => None,
    })
}

/// The first record of a later epoch, or `end`. Every batch carries the epoch in which it was written.
async fn first_after(partition: &Partition, epoch: i32, mut end: Offset) -> Result<Offset, PartitionError> {
    let mut start = partition.start_offset();
    while start < end {
        let middle = Offset(start.0 + (end.0 - start.0) / 2);
        match partition.read(middle, 1).await.as_deref() {
            Ok([batch, ..]) if batch.leader_epoch() > epoch => end = batch.base_offset().min(middle),
            Ok([batch, ..]) => start = batch.next_offset(),
            // Too high an answer is harmless, and one too low would make the client read records again.
            Ok([]) | Err(PartitionError::Damaged(_) | PartitionError::OffsetOutOfRange { .. }) => break,
            Err(error) => return Err(error.clone()),
        }
    }
    Ok(end)
}
