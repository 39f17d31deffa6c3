//! Real partitions, on a real disk.

mod cleaning;
mod layouts;
mod lifecycle;
mod serving;

use std::fs;
use std::path::Path;
use std::time::Duration;

use fatwood_storage::{LogOptions, Offset};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::fixture::{Fixture, batch};
use super::{Partition, PartitionError};
use crate::manifest::TopicSettings;

const DEADLINE: Duration = Duration::from_secs(60);

async fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let found = async {
        loop {
            match probe() {
                Some(found) => return found,
                None => sleep(Duration::from_millis(10)).await,
            }
        }
    };
    timeout(DEADLINE, found).await.expect("the condition should come to hold")
}

async fn topic(node: &Fixture, name: &str) -> Partition {
    node.create_topic(name, TopicSettings::default()).await.remove(0)
}

async fn append(partition: &Partition, values: &[&str]) -> Offset {
    partition.append(batch(values)).await.await.unwrap()
}

async fn values(partition: &Partition) -> Vec<String> {
    let batches = partition.read(partition.start_offset(), usize::MAX).await.unwrap();
    let records = batches.iter().flat_map(|batch| batch.records());
    records.map(|record| String::from_utf8(record.unwrap().value.unwrap().into()).unwrap()).collect()
}

/// A node on the files that `node` would leave behind if it were killed now.
async fn after_crash(node: &Fixture) -> Fixture {
    fn copy(from: &Path, to: &Path) {
        fs::create_dir_all(to).unwrap();
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            if entry.path().is_dir() {
                copy(&entry.path(), &to.join(entry.file_name()));
            } else {
                fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
            }
        }
    }
    let folder = TempDir::new().unwrap();
    copy(node.data.path(), folder.path());
    Fixture::open_in(folder, LogOptions::default()).await
}
