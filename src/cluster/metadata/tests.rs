use fatwood_storage::DataFolder;
use futures::future::join_all;
use tempfile::TempDir;

use super::*;
use crate::cluster::catalog::{Change, Stamp};
use crate::manifest::{Name, TopicSettings};

async fn open(folder: &TempDir) -> Metadata {
    Metadata::open_alone(&DataFolder::open(folder.path()).unwrap()).await.unwrap()
}

async fn create(metadata: &Metadata, name: &str) -> Result<(), MetadataError> {
    let name: Name = name.parse().unwrap();
    metadata.update(|catalog| Ok((catalog.create_topic(name.clone(), TopicSettings::default())?, ()))).await
}

#[tokio::test]
async fn the_catalog_survives_a_crash_and_a_clean_stop() {
    let folder = TempDir::new().unwrap();
    let metadata = open(&folder).await;
    create(&metadata, "questions").await.unwrap();
    let before = metadata.catalog();
    assert!(!before.cluster_id.is_nil() && before.topics.contains_key("questions"));
    metadata.group.stop().await;

    let metadata = open(&folder).await;
    assert_eq!(metadata.catalog(), before);
    metadata.shutdown().await;
    assert_eq!(open(&folder).await.catalog(), before);
}

#[tokio::test]
async fn of_simultaneous_creations_of_a_topic_one_succeeds() {
    let folder = TempDir::new().unwrap();
    let metadata = open(&folder).await;
    let outcomes = join_all((0..8).map(|_| create(&metadata, "questions"))).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1);
}

#[tokio::test]
async fn an_update_that_was_planned_on_an_older_catalog_is_passed_over() {
    let folder = TempDir::new().unwrap();
    let metadata = open(&folder).await;
    let stale = metadata.catalog();
    create(&metadata, "first").await.unwrap();
    let stamp = Stamp { version: stale.version + 1, id: 7 };
    let mut changes = stale.create_topic("second".parse().unwrap(), TopicSettings::default()).unwrap();
    changes.push(Change::Stamp(stamp));

    assert!(!metadata.commit(stamp, &changes).await.unwrap());
    assert_eq!(Vec::from_iter(metadata.catalog().topics.keys().map(Name::as_str)), ["first"]);
}

#[tokio::test]
async fn producer_ids_never_repeat_across_blocks_or_crashes() {
    let folder = TempDir::new().unwrap();
    let mut ids = Vec::new();
    for _ in 0..2 {
        let metadata = open(&folder).await;
        for _ in 0..1500 {
            ids.push(metadata.next_producer_id().await.unwrap());
        }
        metadata.group.stop().await;
    }
    assert!(ids.is_sorted_by(|earlier, later| earlier < later));
}
