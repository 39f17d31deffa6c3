//! Compaction, and deleting the start.

use fatwood_storage::batch::{BatchBuilder, ProducerStamp};
use uuid::Uuid;

use super::*;
use crate::cluster::catalog::PipelineId;
use crate::manifest::{Cleanup, Retention, Start};
use crate::partition::Deletion;
use crate::partition::fixture::keyed_batch;

async fn offsets(partition: &Partition) -> Vec<i64> {
    let batches = partition.read(partition.start_offset(), usize::MAX).await.unwrap();
    batches.iter().flat_map(|batch| batch.records()).map(|record| record.unwrap().offset.0).collect()
}

/// Waits for the node's own rounds, since a log has only one at a time.
async fn compacts_to(partition: &Partition, expected: &[i64]) {
    partition.group().read(|log| log.seal()).await.unwrap();
    partition.group().checkpoint().await.unwrap();
    let compacted = async {
        while offsets(partition).await != expected {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(DEADLINE, compacted).await.expect("it should come to hold these offsets");
}

#[tokio::test]
async fn compaction_waits_for_a_pipeline_and_a_retry_of_what_it_removed_is_still_recognised() {
    let node = Fixture::open_in(TempDir::new().unwrap(), LogOptions { segment_bytes: 1, ..Default::default() }).await;
    let settings = TopicSettings {
        cleanup: Cleanup::Compact,
        tombstone_retention: Retention::For(Duration::ZERO),
        dirty_ratio_min: 0.0.try_into().unwrap(),
        ..TopicSettings::default()
    };
    let partition = node.create_topic("table", settings).await.remove(0);
    let pipeline = PipelineId(Uuid::new_v4());
    let epoch = partition.start_runner(pipeline, Start::Earliest, Vec::new()).await.unwrap().epoch;
    let mut first = BatchBuilder::new();
    first.producer(ProducerStamp { id: 1, epoch: 0, base_sequence: 0 });
    first.push(0, Some(b"a"), Some(b"0"), &[]);
    let first = first.finish();
    partition.append(first.clone()).await.await.unwrap();
    for record in [("a", Some("1")), ("b", Some("2")), ("a", Some("3")), ("b", None)] {
        partition.append(keyed_batch(&[record])).await.await.unwrap();
    }

    partition.advance(pipeline, epoch, Offset(3), 0).await.unwrap();
    compacts_to(&partition, &[1, 2, 3, 4]).await;
    partition.advance(pipeline, epoch, Offset(5), 0).await.unwrap();
    compacts_to(&partition, &[3]).await;

    let node = node.restart().await;
    let partition = node.partition("table", 0);
    assert_eq!(partition.append(first).await.await.unwrap(), Offset(0));
    assert_eq!((offsets(&partition).await, partition.end_offset()), (vec![3], Offset(5)));
}

#[tokio::test]
async fn a_deletion_stops_at_a_pipeline_outlives_a_crash_and_frees_the_disk() {
    let node = Fixture::open().await;
    let (partition, pipeline) = (topic(&node, "questions").await, PipelineId(Uuid::new_v4()));
    append(&partition, &["a", "b", "c"]).await;
    append(&partition, &["d"]).await;
    assert_eq!(partition.delete_before(Some(Offset(1))).await.unwrap(), Deletion::Done);
    let runner = partition.start_runner(pipeline, Start::Earliest, Vec::new()).await.unwrap();
    assert_eq!(runner.watermark, Offset(1));
    partition.advance(pipeline, runner.epoch, Offset(2), 0).await.unwrap();
    assert_eq!(partition.delete_before(None).await.unwrap(), Deletion::Refused { needed_from: Offset(2) });
    assert!(matches!(partition.delete_before(Some(Offset(5))).await, Err(PartitionError::OffsetOutOfRange { .. })));
    for start in [2, 0] {
        assert_eq!(partition.delete_before(Some(Offset(start))).await.unwrap(), Deletion::Done);
    }

    let crashed = after_crash(&node).await;
    let partition = crashed.partition("questions", 0);
    assert_eq!(partition.start_offset(), Offset(2));
    assert_eq!(partition.find_time(0).await.unwrap().map(|(offset, _)| offset), Some(Offset(2)));
    assert!(matches!(partition.read(Offset(1), 1).await, Err(PartitionError::OffsetOutOfRange { .. })));

    partition.forget(pipeline).await.unwrap();
    assert_eq!(partition.delete_before(None).await.unwrap(), Deletion::Done);
    partition.group().checkpoint().await.unwrap();
    eventually(|| (partition.group().log().start_offset() == Offset(4)).then_some(())).await;
    let node = crashed.restart().await;
    assert_eq!(append(&node.partition("questions", 0), &["e"]).await, Offset(4));
    assert_eq!(values(&node.partition("questions", 0)).await, ["e"]);
}
