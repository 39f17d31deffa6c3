//! ListOffsets: where a partition starts and ends, and which record is the first at or after a time.

use std::collections::HashSet;

use super::directory::{Directory, TopicKey, leader_epoch};
use super::refusal::Refusal;
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::partition::Partition;

pub async fn list(directory: &Directory, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let listing = directory.listing();
    let mut seen = HashSet::new();
    let mut response = ListOffsetsResponse::default();
    for ListOffsetsTopic { name, partitions } in request.topics {
        let topic = listing.topic(TopicKey::Name(&name)).map_err(|unknown| unknown.code);
        let mut listed = Vec::new();
        for ListOffsetsPartition { index, current_leader_epoch, timestamp } in partitions {
            let found = match topic
                .and_then(|topic| directory.led_in_epoch(topic, index, current_leader_epoch))
                .map(|led| led.partition)
            {
                Ok(partition) if seen.insert(partition.id()) => look_up(&partition, timestamp).await,
                // Kafka refuses a repeated partition too. It bounds the reads that one request can cause.
                Ok(_) => Err(ErrorCode::INVALID_REQUEST),
                Err(error) => Err(error),
            };
            let found = found.unwrap_or_else(|error| ListedPartition { error, ..Default::default() });
            listed.push(ListedPartition { index, ..found });
        }
        response.topics.push(ListedTopic { name, partitions: listed });
    }
    response
}

async fn look_up(partition: &Partition, timestamp: i64) -> Result<ListedPartition, ErrorCode> {
    let nothing = ListedPartition::default();
    match timestamp {
        LATEST_TIMESTAMP => {
            partition.confirm().await?;
            Ok(ListedPartition {
                offset: partition.end_offset().0,
                leader_epoch: leader_epoch(partition.term()),
                ..nothing
            })
        }
        EARLIEST_TIMESTAMP => Ok(ListedPartition { offset: partition.start_offset().0, ..nothing }),
        // Later versions give other negative numbers their meanings.
        ..0 => Err(ErrorCode::UNSUPPORTED_VERSION),
        _ => match partition.find_time(timestamp).await.map_err(|error| Refusal::from(error).code)? {
            Some((offset, timestamp)) => Ok(ListedPartition { offset: offset.0, timestamp, ..nothing }),
            None => Ok(nothing),
        },
    }
}
