//! The logs that the nodes have left on their disks.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use fatwood::cluster::GroupId;
use fatwood::cluster::catalog::{PartitionId, TopicId};
use fatwood_storage::{Entry, Log, LogOptions};

use crate::history::{Mark, Violation, check_replicas};
use crate::support::{Message, Stored};

const READ_BYTES: usize = 1 << 20;

/// Each group's replicas, with the newest first.
pub struct Disks(BTreeMap<GroupId, Vec<Log>>);

impl Disks {
    pub fn open(data_folders: &[PathBuf]) -> Disks {
        let mut groups: BTreeMap<GroupId, Vec<Log>> = BTreeMap::new();
        for data in data_folders {
            let partitions = fs::read_dir(data.join("partitions")).unwrap().map(|entry| entry.unwrap().path());
            for folder in partitions.chain([data.join("metadata")]) {
                if let Ok(id) = GroupId::try_from(folder.file_name().unwrap().to_str().unwrap().to_owned()) {
                    groups.entry(id).or_default().push(Log::open(&folder, LogOptions::default()).unwrap().0);
                }
            }
        }
        for replicas in groups.values_mut() {
            replicas.sort_by_key(|log| std::cmp::Reverse(log.last().map(|(index, term)| (term, index))));
        }
        Disks(groups)
    }

    /// Every record of the topic, by partition and then by offset.
    pub fn records(&self, topic: TopicId) -> impl Iterator<Item = Stored> {
        let partitions = (0..).map_while(move |index| Some((index, self.0.get(&PartitionId { topic, index }.into())?)));
        partitions.flat_map(|(partition, replicas)| {
            let records = entries(&replicas[0]).filter_map(|entry| entry.batch).flat_map(|batch| batch.records());
            records.map(Result::unwrap).map(move |record| {
                let message = Message { key: record.key, value: record.value, headers: record.headers };
                Stored { partition, offset: record.offset.0, message }
            })
        })
    }

    pub fn compare(&self) -> impl Iterator<Item = (GroupId, Vec<Violation>)> {
        self.0.iter().map(|(&id, replicas)| {
            let marks =
                Vec::from_iter(replicas.iter().map(|log| entries(log).map(|it| Mark::of(&it)).collect::<Vec<_>>()));
            (id, check_replicas(&marks[0], &marks[1..]))
        })
    }

    pub fn replica_counts(&self) -> impl Iterator<Item = usize> {
        self.0.values().map(Vec::len)
    }

    /// For each group, how many leaders have written to it after its first.
    pub fn leader_changes(&self) -> impl Iterator<Item = usize> {
        self.0.values().map(|replicas| {
            let mut terms = Vec::from_iter(entries(&replicas[0]).map(|entry| entry.term).filter(|&term| term > 0));
            terms.dedup();
            terms.len().saturating_sub(1)
        })
    }
}

fn entries(log: &Log) -> impl Iterator<Item = Entry> {
    let mut next = log.first_index();
    let chunks = std::iter::from_fn(move || {
        let chunk = log.entries(next..u64::MAX, READ_BYTES).unwrap();
        next = chunk.last()?.index + 1;
        Some(chunk)
    });
    chunks.flatten()
}
