//! DeleteRecords and DescribeLogDirs.

use std::collections::HashSet;
use std::time::Duration;

use fatwood_storage::Offset;
use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::call::{Call, CallError, Reply};
use super::directory::{Directory, TopicKey, partition_id};
use super::{Broker, Visit};
use crate::auth::{Operation, Pass, Resource};
use crate::cluster::catalog::{PartitionId, Topic};
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::partition::Deletion;

/// Each waits for a commit.
const CONCURRENT_DELETIONS_MAX: usize = 32;
/// A client's timeout is brought within these. Some send none.
const PATIENCE_MIN: Duration = Duration::from_secs(5);
const PATIENCE_MAX: Duration = Duration::from_secs(300);

pub(super) async fn answer(broker: &Broker, call: Call, visit: &Visit) -> Result<Reply, CallError> {
    let (directory, pass) = (&broker.directory, &visit.pass);
    match call.api {
        Api::DeleteRecords => call.answer(|request| delete_records(directory, pass, request)).await,
        _ => call.handle(|request| describe_log_dirs(directory, pass, request)),
    }
}

async fn delete_records(directory: &Directory, pass: &Pass, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let patience = Duration::from_millis(request.timeout_ms.max(0) as u64).clamp(PATIENCE_MIN, PATIENCE_MAX);
    let (deadline, listing) = (Instant::now() + patience, directory.listing());
    let mut response = DeleteRecordsResponse::default();
    for DeleteRecordsTopic { name, partitions } in request.topics {
        let topic = match pass.allows(Operation::Delete, Resource::Topic(&name)) {
            true => listing.topic(TopicKey::Name(&name)).map_err(ErrorCode::from),
            false => Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
        };
        let answer = |DeleteRecordsPartition { index, offset }| {
            let id = topic.and_then(|topic| deletable(topic, index));
            async move {
                let deleted = timeout_at(deadline, async { delete(directory, id?, offset).await }).await;
                match deleted.unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT)) {
                    Ok(Offset(low_watermark)) => TrimmedPartition { index, low_watermark, ..Default::default() },
                    Err(error) => TrimmedPartition { index, error, ..Default::default() },
                }
            }
        };
        let partitions = stream::iter(partitions).map(answer).buffered(CONCURRENT_DELETIONS_MAX).collect().await;
        response.topics.push(TrimmedTopic { name, partitions });
    }
    response
}

fn deletable(topic: &Topic, index: i32) -> Result<PartitionId, ErrorCode> {
    if topic.name.is_internal() {
        Err(ErrorCode::INVALID_TOPIC_EXCEPTION)
    } else if !topic.settings.cleanup.deletes() {
        Err(ErrorCode::POLICY_VIOLATION)
    } else {
        Ok(partition_id(topic, index)?)
    }
}

/// Returns the new start.
async fn delete(directory: &Directory, id: PartitionId, offset: i64) -> Result<Offset, ErrorCode> {
    let partition = directory.tenure(id)?.partition;
    match partition.delete_before((offset != DELETE_ALL).then_some(Offset(offset))).await? {
        Deletion::Done => Ok(partition.start_offset()),
        Deletion::Refused { needed_from } => {
            // The response has no place for a reason.
            tracing::warn!(partition = %id, %needed_from, "refused to delete records that a pipeline or a mirror still needs");
            Err(ErrorCode::POLICY_VIOLATION)
        }
    }
}

/// This node's replicas, whether they lead or not.
fn describe_log_dirs(directory: &Directory, pass: &Pass, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    if !pass.allows(Operation::Describe, Resource::Cluster) {
        return DescribeLogDirsResponse { error: ErrorCode::CLUSTER_AUTHORIZATION_FAILED, ..Default::default() };
    }
    let wanted = request.topics.as_ref().map(|topics| {
        let pairs = topics.iter().flat_map(|topic| topic.partitions.iter().map(|&index| (topic.name.as_str(), index)));
        pairs.collect::<HashSet<_>>()
    });
    let replicas = directory.partitions();
    let describe = |topic: &Topic| {
        let describe = |id: PartitionId| {
            let index = id.index as i32;
            let is_wanted = wanted.as_ref().is_none_or(|wanted| wanted.contains(&(topic.name.as_str(), index)));
            let size_bytes = replicas.get(id).filter(|_| is_wanted)?.size_bytes() as i64;
            Some(LogDirPartition { index, size_bytes, ..Default::default() })
        };
        let partitions = Vec::from_iter(topic.partitions().filter_map(describe));
        (!partitions.is_empty()).then(|| LogDirTopic { name: topic.name.to_string(), partitions })
    };
    let topics = directory.listing().catalog.topics.values().filter_map(describe).collect();
    let (path, disk) = (replicas.folder().to_string_lossy().into_owned(), replicas.disk());
    let mut folder = LogDir { path, topics, ..Default::default() };
    // Some file systems report no size.
    if disk.total_bytes > 0 {
        (folder.total_bytes, folder.usable_bytes) = (disk.total_bytes as i64, disk.free_bytes as i64);
    }
    DescribeLogDirsResponse { folders: vec![folder], ..Default::default() }
}
