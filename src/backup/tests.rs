//! Backups of a node in this process, whose small segments let retention be tested.

use std::pin::pin;

use fatwood_storage::{LogOptions, Offset};
use futures::StreamExt;
use tempfile::TempDir;

use super::format::{self, VERSION};
use super::reader::Reader;
use super::*;
use crate::manifest::TopicSettings;
use crate::partition::Partition;
use crate::partition::fixture::{Fixture, batch};

/// A node with `count` batches in one partition, each in a segment of its own.
async fn node(count: usize, value: &str) -> (Fixture, Backups, Partition) {
    let options = LogOptions { segment_bytes: 1, ..LogOptions::default() };
    let fixture = Fixture::open_in(TempDir::new().unwrap(), options).await;
    let partition = fixture.create_topic("notes", TopicSettings::default()).await.remove(0);
    partition.lead().await.unwrap();
    for _ in 0..count {
        partition.append(batch(&[value])).await.await.unwrap();
    }
    let registry = &mut Registry::default();
    let courier = Courier::start(fixture.metadata.clone(), fixture.partitions.clone(), registry);
    let coordinator =
        Coordinator::open(fixture.metadata.clone(), fixture.partitions.clone(), courier.clone(), registry).await;
    let backups = Backups::new(fixture.metadata.clone(), courier, coordinator, registry);
    (fixture, backups, partition)
}

async fn gather(chunks: impl Stream<Item = Bytes>) -> Vec<u8> {
    chunks.collect::<Vec<_>>().await.concat()
}

fn check(bytes: &[u8]) -> Result<Examined, Fault> {
    Reader::open(bytes)?.check()
}

#[tokio::test]
async fn every_flipped_bit_every_truncation_and_anything_added_is_found() {
    let (_fixture, backups, _) = node(2, "note").await;
    let whole = gather(backups.take().await.unwrap()).await;
    let examined = check(&whole).unwrap();
    assert_eq!(examined.contents.to_string(), "2 records in 1 topic, 0 models and 0 pipelines");
    let outlived = |days: i64| examined.contents.outlived(examined.contents.began_ms + days * 86_400_000).len();
    assert_eq!([7, 8].map(outlived), [0, 1]);
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(matches!(check(&flipped), Err(Fault::Checksum(_) | Fault::Foreign)), "byte {at}");
        assert!(matches!(check(&whole[..at]), Err(Fault::Truncated(end)) if end == at as u64), "byte {at}");
    }
    assert!(matches!(check(&[&whole[..], b"\0"].concat()), Err(Fault::Misplaced(_))));
    assert!(matches!(check(&format::preamble(VERSION + 1)), Err(Fault::Newer(2))));

    assert_eq!(
        [Uuid::nil(), examined.contents.id, examined.contents.id].map(|id| backups.note_stored(id)),
        [false, true, false]
    );
    assert_eq!((backups.stored.get(), backups.last_timestamp.get()), (1, examined.contents.began_ms / 1000));
}

/// More than is read ahead of the receiver.
async fn large_node() -> (Fixture, Backups, Partition) {
    node(2 * CHUNKS_QUEUED_MAX / 3, &"x".repeat(600 << 10)).await
}

#[tokio::test]
async fn retention_waits_for_a_backup_and_goes_on_once_its_receiver_has_left() {
    let (_fixture, backups, partition) = large_node().await;
    let (end, read, left) = (partition.end_offset(), backups.take().await.unwrap(), backups.take().await.unwrap());
    let trim = async || {
        partition.trim(end).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        partition.start_offset()
    };
    for _ in 0..10 {
        assert!(trim().await < end + -1);
    }
    let extent = check(&gather(read).await).unwrap().contents.extents.remove(0);
    assert_eq!((extent.start.offset, extent.end.offset), (Offset::ZERO, end));
    drop(left);
    let freed = async { while trim().await < end + -1 {} };
    tokio::time::timeout(std::time::Duration::from_secs(50), freed).await.unwrap();
}

#[tokio::test]
async fn a_topic_that_is_deleted_before_it_is_copied_fails_the_backup_and_leaves_no_file() {
    let (fixture, backups, _) = large_node().await;
    let chunks = pin!(backups.take().await.unwrap());
    fixture.metadata.update(|catalog| Ok((catalog.delete_topic("notes")?, ()))).await.unwrap();
    fixture.partitions.reconcile().await.unwrap();

    let (parent, bytes) = (TempDir::new().unwrap(), gather(chunks).await);
    let error = receive(&bytes[..], &Vacancy::take(&parent.path().join("backup")).unwrap()).err().unwrap();
    assert_eq!(error.to_string(), "no backup was made: notes/0 was deleted before it had been copied; try again");
    assert_eq!(parent.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_node_serves_only_a_few_backups_at_once() {
    let (_fixture, backups, _) = large_node().await;
    let _running = futures::future::try_join_all((0..RUNNING_MAX).map(|_| backups.take())).await.unwrap();
    assert!(matches!(backups.take().await, Err(BackupError::Busy(RUNNING_MAX))));
}
