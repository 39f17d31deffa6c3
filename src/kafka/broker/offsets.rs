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
use super::{Broker, Visit};
use crate::cluster::catalog::PartitionId;
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::partition::{Partition, PartitionError, Tenure};

/// Each look-up takes a round trip to other nodes, and may read a batch.
const CONCURRENT_LOOK_UPS_MAX: usize = 8;

pub(super) async fn answer(broker: &Broker, call: Call, _visit: &Visit) -> Result<Reply, CallError> {
    match call.api {
        Api::ListOffsets => call.answer(|request| list(&broker.directory, request)).await,
        _ => call.answer(|request| epoch_ends(&broker.directory, request)).await,
    }
}

pub async fn list(directory: &Directory, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let (mut finder, mut response) = (Finder::new(directory), ListOffsetsResponse::default());
    for ListOffsetsTopic { name, partitions } in request.topics {
        let answer = |ListOffsetsPartition { index, current_leader_epoch, timestamp }| {
            let tenure = finder.find(&name, index, current_leader_epoch);
            async move {
                let found = async { offset_at(tenure?, timestamp).await }.await;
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

pub async fn epoch_ends(directory: &Directory, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let (mut finder, mut response) = (Finder::new(directory), OffsetForLeaderEpochResponse::default());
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
    listing: Arc<Listing>,
    seen: HashSet<PartitionId>,
}

impl Finder<'_> {
    fn new(directory: &Directory) -> Finder<'_> {
        Finder { directory, listing: directory.listing(), seen: HashSet::new() }
    }

    fn find(&mut self, topic: &str, index: i32, believed_epoch: i32) -> Result<Tenure, ErrorCode> {
        let tenure =
            self.directory.tenure_in_epoch(self.listing.topic(TopicKey::Name(topic))?, index, believed_epoch)?;
        // Kafka refuses a repeated partition too. It bounds the reads that one request can cause.
        if self.seen.insert(tenure.partition.id()) { Ok(tenure) } else { Err(ErrorCode::INVALID_REQUEST) }
    }
}

async fn offset_at(tenure: Tenure, timestamp: i64) -> Result<ListedPartition, ErrorCode> {
    let nothing = ListedPartition::default();
    match timestamp {
        LATEST_TIMESTAMP => Ok(ListedPartition {
            offset: tenure.confirm().await?.0,
            leader_epoch: leader_epoch(tenure.term),
            ..nothing
        }),
        EARLIEST_TIMESTAMP => Ok(ListedPartition { offset: tenure.partition.start_offset().0, ..nothing }),
        // Later versions give other negative numbers their meanings.
        ..0 => Err(ErrorCode::UNSUPPORTED_VERSION),
        _ => {
            tenure.confirm().await?;
            match tenure.partition.find_time(timestamp).await? {
                Some((offset, timestamp)) => Ok(ListedPartition { offset: offset.0, timestamp, ..nothing }),
                None => Ok(nothing),
            }
        }
    }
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
