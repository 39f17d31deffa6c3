//! DescribeTopicPartitions: what Metadata says of topics, a page at a time and without creating any.

use std::collections::BTreeSet;

use crate::auth::{Operation, Pass, Resource};
use crate::cluster::catalog::PartitionId;
use crate::kafka::broker::chart::Chart;
use crate::kafka::broker::directory::Directory;
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::manifest::{HostPort, Name};

/// As in Kafka.
const PAGE_PARTITIONS_MAX: i32 = 2000;

pub async fn describe_page(
    directory: &Directory,
    pass: &Pass,
    address: &HostPort,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let current = directory.metadata().catch_up().await;
    let (catalog, chart) = (directory.metadata().catalog(), Chart::new(directory, address));
    let is_visible = |name: &str| pass.allows(Operation::Describe, Resource::Topic(name));
    let names: BTreeSet<&str> = match request.topics.is_empty() {
        true => catalog.topics.keys().map(Name::as_str).filter(|name| is_visible(name)).collect(),
        false => request.topics.iter().map(|topic| topic.name.as_str()).collect(),
    };
    let from = request.cursor.clone().unwrap_or_default();
    let mut room = request.partitions_max.clamp(1, PAGE_PARTITIONS_MAX) as usize;
    let mut response = DescribeTopicPartitionsResponse::default();
    for name in names.into_iter().filter(|&name| name >= from.topic.as_str()) {
        let cursor = |partition: usize| Some(PartitionCursor { topic: name.to_owned(), partition: partition as i32 });
        if room == 0 {
            response.next_cursor = cursor(0);
            break;
        }
        let found = match catalog.topics.get(name) {
            _ if !is_visible(name) => Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
            _ if from.partition < 0 => Err(ErrorCode::INVALID_REQUEST),
            Some(topic) => Ok(topic),
            None if name.parse::<Name>().is_err() => Err(ErrorCode::INVALID_TOPIC_EXCEPTION),
            None if current => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            None => Err(ErrorCode::LEADER_NOT_AVAILABLE),
        };
        let named = PagedTopic { name: Some(name.to_owned()), ..Default::default() };
        let topic = match found {
            Ok(topic) => topic,
            Err(error) => {
                response.topics.push(PagedTopic { error, ..named });
                continue;
            }
        };
        let first = if name == from.topic { from.partition as usize } else { 0 };
        let partitions = Vec::from_iter(topic.partitions().skip(first).take(room).map(|id| describe(&chart, id)));
        let next = first + partitions.len();
        room -= partitions.len();
        response.topics.push(PagedTopic {
            id: topic.id.0,
            is_internal: topic.name.is_internal(),
            partitions,
            authorized_operations: pass.operations(Resource::Topic(name)),
            ..named
        });
        if next < topic.settings.partitions as usize {
            response.next_cursor = cursor(next);
            break;
        }
    }
    response
}

/// Here, having no leader is not an error.
fn describe(chart: &Chart, id: PartitionId) -> PagedPartition {
    let PartitionMetadata { index, leader_id, leader_epoch, replicas, in_sync_replicas, offline_replicas, error: _ } =
        chart.describe(id);
    PagedPartition {
        index,
        leader_id,
        leader_epoch,
        replicas,
        in_sync_replicas,
        offline_replicas,
        ..Default::default()
    }
}
