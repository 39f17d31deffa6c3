//! A node's metadata and partitions in a temporary folder, and batches to put in them, for unit tests.

use fatwood_storage::batch::{Batch, BatchBuilder, ProducerStamp};
use fatwood_storage::{DataFolder, LogOptions};
use tempfile::TempDir;

use super::{Partition, Partitions};
use crate::cluster::{Metadata, now_ms};
use crate::manifest::{Name, TopicSettings};

pub struct Fixture {
    pub metadata: Metadata,
    pub partitions: Partitions,
    pub data: DataFolder,
    options: LogOptions,
    folder: TempDir,
}

impl Fixture {
    pub async fn open() -> Fixture {
        Fixture::open_in(TempDir::new().unwrap(), LogOptions::default()).await
    }

    pub async fn open_in(folder: TempDir, options: LogOptions) -> Fixture {
        let data = DataFolder::open(folder.path()).unwrap();
        let metadata = Metadata::open_alone(&data).await.unwrap();
        let partitions = Partitions::open_with(&data, metadata.clone(), options.clone()).await.unwrap();
        Fixture { metadata, partitions, data, options, folder }
    }

    /// Shuts down cleanly, and gives back the folder.
    pub async fn shutdown(self) -> TempDir {
        self.partitions.shutdown().await;
        self.metadata.shutdown().await;
        self.folder
    }

    pub async fn restart(self) -> Fixture {
        let options = self.options.clone();
        Fixture::open_in(self.shutdown().await, options).await
    }

    /// Returns the new topic's partitions, in order.
    pub async fn create_topic(&self, name: &str, settings: TopicSettings) -> Vec<Partition> {
        let parsed: Name = name.parse().unwrap();
        self.metadata.update(|catalog| Ok((catalog.create_topic(parsed.clone(), settings)?, ()))).await.unwrap();
        self.partitions.reconcile().await.unwrap();
        (0..settings.partitions).map(|index| self.partition(name, index)).collect()
    }

    pub fn partition(&self, topic: &str, index: u32) -> Partition {
        self.partitions.get(self.metadata.catalog().topics[topic].partition(index).unwrap()).unwrap()
    }
}

/// One record for each value, without a key.
pub fn batch(values: &[&str]) -> Batch {
    builder(values).finish()
}

pub fn stamped_batch(stamp: ProducerStamp, values: &[&str]) -> Batch {
    let mut builder = builder(values);
    builder.producer(stamp);
    builder.finish()
}

/// Keys, each with its value.
pub fn keyed_batch(records: &[(&str, Option<&str>)]) -> Batch {
    let mut builder = BatchBuilder::new();
    records.iter().for_each(|(key, value)| builder.push(now_ms(), Some(key.as_bytes()), value.map(str::as_bytes), &[]));
    builder.finish()
}

fn builder(values: &[&str]) -> BatchBuilder {
    let mut builder = BatchBuilder::new();
    values.iter().for_each(|value| builder.push(now_ms(), None, Some(value.as_bytes()), &[]));
    builder
}
