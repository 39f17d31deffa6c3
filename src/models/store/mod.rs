//! Tuned adapters in the replicated log, so that they reach every node and every backup, and outlive their maker.
//!
//! ```text
//! partition 0   DIGEST/ID               a deposit: an adapter's inventory, and where its chunks begin
//! partition 1   DIGEST/ID/FILE/START    a chunk of one of its files
//! ```
//!
//! A deposit comes before its chunks, so the sweep finds what a crash has left. Each has an id of its own, so the sweep
//! of an old one cannot harm a new one with the same files.

mod sweep;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use fatwood_storage::batch::{BatchBuilder, Record};
use serde::{Deserialize, Serialize};

use super::folder::{Inventory, Item};
use crate::cluster::catalog::{Catalog, PartitionId};
use crate::cluster::{Metadata, MetadataError, now_ms, unblock};
use crate::manifest::{Cleanup, Retention, TopicSettings};
use crate::partition::{Courier, Mark, OrderError, Scan, Scribe};

pub const ADAPTERS_TOPIC: &str = "fatwood.adapters";
/// Of one adapter's files together.
const ADAPTER_BYTES_MAX: u64 = 1 << 30;
const CHUNK_BYTES: u64 = 512 << 10;
/// How soon the chunks of a swept adapter leave the disk.
const COMPACTION_LAG: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the adapter takes {0}, and the limit is {max}; use a lower rank", max = ByteSize(ADAPTER_BYTES_MAX))]
    TooLarge(ByteSize),
    #[error("{ADAPTERS_TOPIC} has no whole copy of the tuned adapter {0:.8}; roll back, or tune again")]
    Lost(String),
    #[error("cannot use {ADAPTERS_TOPIC}: {0}")]
    Log(#[from] OrderError),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error("cannot copy a tuned adapter between the log and its folder: {0}")]
    Disk(#[from] io::Error),
}

#[derive(Clone)]
pub struct Store {
    metadata: Metadata,
    courier: Courier,
    scribe: Scribe,
}

/// One attempt to store an adapter.
#[derive(Clone, Serialize, Deserialize)]
pub struct Deposit {
    id: u64,
    pub inventory: Inventory,
    /// None of its chunks lies before this.
    from: Mark,
}

/// Where in which file a record's value belongs.
struct Chunk {
    key: String,
    file: String,
    start: u64,
    bytes: u64,
}

#[derive(Clone, Copy)]
struct Shelves {
    deposits: PartitionId,
    chunks: PartitionId,
}

impl Store {
    pub fn new(metadata: Metadata, courier: Courier) -> Store {
        Store { scribe: Scribe::new(metadata.clone(), courier.clone()), metadata, courier }
    }

    /// Returns once the files of `folder` that the `inventory` lists are committed.
    pub async fn put(&self, folder: &Path, inventory: Inventory) -> Result<(), StoreError> {
        let bytes = inventory.files.iter().map(|item| item.bytes).sum();
        if bytes > ADAPTER_BYTES_MAX {
            return Err(StoreError::TooLarge(ByteSize(bytes)));
        }
        let shelves = self.found().await?;
        let deposit = self.announce(shelves, inventory).await?;
        for Chunk { key, file, start, bytes } in deposit.chunks() {
            let (path, mut value) = (folder.join(file), vec![0; bytes as usize]);
            let value = unblock(move || File::open(path)?.read_exact_at(&mut value, start).map(|()| value)).await?;
            self.write(shelves.chunks, &key, &value).await?;
        }
        Ok(())
    }

    /// The attempts to store the adapter with this digest, the latest first.
    pub async fn deposits_of(&self, digest: &str) -> Result<Vec<Deposit>, StoreError> {
        let Some(shelves) = Shelves::of(&self.metadata.catalog()) else { return Ok(Vec::new()) };
        let deposits = self.deposits(shelves).await?.into_iter().rev();
        Ok(deposits.filter(|deposit| deposit.inventory.digest() == digest).collect())
    }

    /// Writes what the log has of a deposit into `folder`, anew, and syncs it. The caller checks that it is whole.
    pub async fn copy(&self, deposit: &Deposit, folder: PathBuf) -> Result<(), StoreError> {
        let lost = || StoreError::Lost(deposit.inventory.digest());
        let shelves = Shelves::of(&self.metadata.catalog()).ok_or_else(lost)?;
        let items = deposit.inventory.files.clone();
        let mut files = unblock(move || create_all(&folder, items)).await?;
        let mut missing = HashMap::<_, _>::from_iter(deposit.chunks().map(|it| (it.key.clone().into_bytes(), it)));
        let mut scan = Scan::new(&self.courier, shelves.chunks, deposit.from);
        while !missing.is_empty()
            && let Some(records) = scan.next(|record| record.key.zip(record.value)).await?
        {
            let own = records.into_iter().filter_map(|(key, value)| Some((missing.remove(&key[..])?, value)));
            let own = Vec::from_iter(own);
            let write = move || {
                for (Chunk { file, start, .. }, value) in own {
                    files[&file].write_all_at(&value, start)?;
                }
                io::Result::Ok(files)
            };
            files = unblock(write).await?;
        }
        Ok(unblock(move || files.values().try_for_each(File::sync_data)).await?)
    }

    /// Makes the topic, if this is the first adapter.
    async fn found(&self) -> Result<Shelves, MetadataError> {
        let settings = TopicSettings {
            partitions: 2,
            retention: Retention::Forever,
            cleanup: Cleanup::Compact,
            compaction_lag_max: Retention::For(COMPACTION_LAG),
            ..TopicSettings::default()
        };
        let name = || ADAPTERS_TOPIC.parse().expect("the topic's name is valid");
        let plan = |catalog: &Catalog| match Shelves::of(catalog) {
            Some(_) => Ok((Vec::new(), ())),
            None => Ok((catalog.create_internal_topic(name(), settings)?, ())),
        };
        self.metadata.update(plan).await?;
        Ok(Shelves::of(&self.metadata.catalog()).expect("an internal topic is never deleted"))
    }

    async fn announce(&self, shelves: Shelves, inventory: Inventory) -> Result<Deposit, OrderError> {
        let mut end = Scan::new(&self.courier, shelves.chunks, Mark::Last(0));
        end.next(|_| None::<()>).await?;
        let deposit = Deposit { id: rand::random(), inventory, from: end.mark() };
        let value = serde_json::to_vec(&deposit).expect("plain data always encodes");
        self.write(shelves.deposits, &deposit.key(), &value).await?;
        Ok(deposit)
    }

    /// Those that have not been swept, the oldest first.
    async fn deposits(&self, shelves: Shelves) -> Result<Vec<Deposit>, OrderError> {
        let read = |Record { key, offset, value, .. }| {
            Some((key?, value.and_then(|json| Some((offset, serde_json::from_slice::<Deposit>(&json).ok()?)))))
        };
        let (mut scan, mut latest) = (Scan::new(&self.courier, shelves.deposits, Mark::START), HashMap::new());
        while let Some(entries) = scan.next(read).await? {
            latest.extend(entries);
        }
        let in_order = BTreeMap::from_iter(latest.into_values().flatten()).into_values();
        Ok(in_order.filter(|deposit| deposit.inventory.files.iter().all(Item::has_legal_name)).collect())
    }

    async fn write(&self, partition: PartitionId, key: &str, value: &[u8]) -> Result<(), OrderError> {
        let mut batch = BatchBuilder::new();
        batch.push(now_ms(), Some(key.as_bytes()), Some(value), &[]);
        self.scribe.write(partition, batch).await.map(drop)
    }
}

impl Deposit {
    fn key(&self) -> String {
        format!("{}/{:016x}", self.inventory.digest(), self.id)
    }

    fn chunks(&self) -> impl Iterator<Item = Chunk> + use<> {
        let (prefix, mut chunks) = (self.key(), Vec::new());
        for Item { name, bytes, .. } in &self.inventory.files {
            chunks.extend((0..*bytes).step_by(CHUNK_BYTES as usize).map(|start| {
                let key = format!("{prefix}/{name}/{start}");
                Chunk { key, file: name.clone(), start, bytes: CHUNK_BYTES.min(bytes - start) }
            }));
        }
        chunks.into_iter()
    }
}

impl Shelves {
    fn of(catalog: &Catalog) -> Option<Shelves> {
        let topic = catalog.topics.get(ADAPTERS_TOPIC)?;
        Some(Shelves { deposits: topic.partition(0)?, chunks: topic.partition(1)? })
    }
}

fn create_all(folder: &Path, items: Vec<Item>) -> io::Result<HashMap<String, File>> {
    fs::create_dir_all(folder)?;
    items.into_iter().map(|Item { name, .. }| File::create(folder.join(&name)).map(|file| (name, file))).collect()
}
