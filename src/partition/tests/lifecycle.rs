use std::path::PathBuf;

use fatwood_storage::DataFolder;

use super::*;
use crate::cluster::catalog::{Change, Topic};
use crate::cluster::{Metadata, MetadataError, Seat};
use crate::partition::{Partitions, PartitionsError};

fn folder_of(node: &Fixture, partition: &Partition) -> PathBuf {
    node.data.path().join("partitions").join(partition.id().to_string())
}

async fn delete(node: &Fixture, topic: &str) {
    node.metadata.update(|catalog| Ok((catalog.delete_topic(topic)?, ()))).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_partitions_serve_as_soon_as_they_are_created_and_after_a_restart() {
    let node = Fixture::open().await;
    let partitions = node.create_topic("wide", TopicSettings { partitions: 100, ..TopicSettings::default() }).await;
    let write = async |partition: &Partition| append(partition, &[&partition.id().index.to_string()]).await;
    assert_eq!(futures::future::join_all(partitions.iter().map(write)).await, [Offset(0); 100]);
    let node = node.restart().await;
    for index in 0..100 {
        assert_eq!(values(&node.partition("wide", index)).await, [index.to_string()]);
    }
}

#[tokio::test]
async fn a_topic_that_is_deleted_and_made_again_starts_empty() {
    let node = Fixture::open().await;
    let old = topic(&node, "questions").await;
    append(&old, &["old"]).await;
    let mut end = old.watch_end();
    delete(&node, "questions").await;
    node.partitions.reconcile().await.unwrap();
    assert!(node.partitions.get(old.id()).is_none() && !folder_of(&node, &old).exists());
    assert!(end.changed().await.is_err());
    assert!(matches!(old.append(batch(&["late"])).await.await, Err(PartitionError::Closed)));
    assert!(matches!(old.read(Offset(0), 1).await, Err(PartitionError::Closed)));

    let new = topic(&node, "questions").await;
    assert_eq!(append(&new, &["new"]).await, Offset(0));
    assert_eq!(values(&new).await, ["new"]);
}

#[tokio::test]
async fn a_removal_that_a_crash_interrupted_is_finished_at_the_next_start() {
    let node = Fixture::open().await;
    let folder = folder_of(&node, &topic(&node, "questions").await);
    let stranger = folder.with_file_name("notes");
    fs::create_dir(&stranger).unwrap();
    node.partitions.shutdown().await;
    delete(&node, "questions").await;
    fs::remove_file(folder.join("vote")).unwrap();

    let _node = node.restart().await;
    assert!(!folder.exists() && stranger.exists());
}

#[tokio::test]
async fn without_its_metadata_a_node_refuses_to_start_and_deletes_nothing() {
    let node = Fixture::open().await;
    append(&topic(&node, "questions").await, &["precious"]).await;
    let folder = node.shutdown().await;
    let (metadata_folder, backup) = (folder.path().join("metadata"), folder.path().join("backup"));
    fs::rename(&metadata_folder, &backup).unwrap();

    for _attempt in 0..2 {
        let data = DataFolder::open(folder.path()).unwrap();
        assert!(matches!(Metadata::open_alone(&data).await, Err(MetadataError::Lost(_))));
    }
    let (seat, seat_backup) = (Seat::path(folder.path()), folder.path().join("seat"));
    fs::rename(&seat, &seat_backup).unwrap();
    {
        let data = DataFolder::open(folder.path()).unwrap();
        let metadata = Metadata::open_alone(&data).await.unwrap();
        assert!(matches!(Partitions::open(&data, metadata.clone()).await, Err(PartitionsError::Foreign { .. })));
        metadata.shutdown().await;
    }
    fs::remove_dir_all(&metadata_folder).unwrap();
    fs::rename(&backup, &metadata_folder).unwrap();
    fs::rename(&seat_backup, &seat).unwrap();
    let node = Fixture::open_in(folder, LogOptions::default()).await;
    assert_eq!(values(&node.partition("questions", 0)).await, ["precious"]);
}

#[tokio::test]
async fn metadata_restored_from_an_older_backup_deletes_no_newer_partition() {
    let folder = Fixture::open().await.shutdown().await;
    let (metadata_folder, backup) = (folder.path().join("metadata"), folder.path().join("backup"));
    fs::create_dir(&backup).unwrap();
    for file in fs::read_dir(&metadata_folder).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), backup.join(file.file_name())).unwrap();
    }
    let node = Fixture::open_in(folder, LogOptions::default()).await;
    let newer = folder_of(&node, &topic(&node, "newer").await);
    let folder = node.shutdown().await;
    fs::remove_dir_all(&metadata_folder).unwrap();
    fs::rename(&backup, &metadata_folder).unwrap();

    let node = Fixture::open_in(folder, LogOptions::default()).await;
    assert!(node.metadata.catalog().topics.is_empty() && newer.join("vote").exists());
}

#[tokio::test]
async fn a_damaged_partition_leaves_the_others_serving() {
    let node = Fixture::open().await;
    let damaged = topic(&node, "damaged").await;
    append(&topic(&node, "sound").await, &["a"]).await;
    let vote = folder_of(&node, &damaged).join("vote");
    fs::write(&vote, "scribble").unwrap();

    let node = node.restart().await;
    assert!(node.partitions.get(damaged.id()).is_none() && vote.exists());
    assert_eq!(append(&node.partition("sound", 0), &["b"]).await, Offset(1));
    assert_eq!(append(&topic(&node, "new").await, &["c"]).await, Offset(0));
}

#[tokio::test]
async fn a_partition_whose_disk_fails_closes_and_reopens_with_its_records() {
    let node = Fixture::open().await;
    let partition = topic(&node, "questions").await;
    append(&partition, &["before"]).await;
    let obstacle = folder_of(&node, &partition).join("checkpoint");
    fs::create_dir(&obstacle).unwrap();
    assert!(partition.group().checkpoint().await.is_err());
    assert!(partition.watch_end().changed().await.is_err());
    assert!(matches!(partition.append(batch(&["during"])).await.await, Err(PartitionError::Closed)));

    fs::remove_dir(&obstacle).unwrap();
    let reopened = eventually(|| node.partitions.get(partition.id())).await;
    append(&reopened, &["after"]).await;
    assert_eq!(values(&reopened).await, ["before", "after"]);
}

#[tokio::test]
async fn new_settings_and_partitions_take_effect_without_being_asked_for() {
    let node = Fixture::open().await;
    let partition = topic(&node, "questions").await;
    let before = node.metadata.catalog().topics["questions"].clone();
    let edited = Topic { settings: TopicSettings { partitions: 2, max_batch_bytes: 10, ..before.settings }, ..before };
    node.metadata.update(|_| Ok((vec![Change::PutTopic(edited.clone())], ()))).await.unwrap();

    eventually(|| node.partitions.get(edited.partition(1)?)).await;
    let refused = partition.append(batch(&["a"])).await.await;
    assert!(matches!(refused, Err(PartitionError::TooLarge { limit: 10, .. })), "{refused:?}");
}
