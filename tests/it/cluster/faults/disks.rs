//! The logs that the nodes have left on their disks.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::PathBuf;

use fatwood::cluster::GroupId;
use fatwood::cluster::catalog::{PartitionId, TopicId};
use fatwood_storage::{Entry, Log, LogOptions};

use crate::history::{Mark, Violation, check_replicas};
use crate::support::{Message, Stored};

const READ_BYTES: usize = 1 << 20;

pub struct Disks {
    /// Each one's replicas, with the newest first.
    groups: BTreeMap<GroupId, Vec<Log>>,
    topics: HashMap<String, TopicId>,
}

impl Disks {
    pub fn open(data_folders: &[PathBuf], topics: HashMap<String, TopicId>) -> Disks {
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
        Disks { groups, topics }
    }

    /// Every record of the topic, by partition and then by offset.
    pub fn records(&self, topic: &str) -> impl Iterator<Item = Stored> {
        let topic = self.topics[topic];
        let partitions =
            (0..).map_while(move |index| Some((index, self.groups.get(&PartitionId { topic, index }.into())?)));
        partitions.flat_map(|(partition, replicas)| records(partition, &replicas[0]))
    }

    /// The records on each replica of the first partition. One that lags is given the rest from the newest.
    pub fn replicas(&self, topic: &str) -> impl Iterator<Item = Vec<Stored>> {
        let id = PartitionId { topic: self.topics[topic], index: 0 };
        let replicas = &self.groups[&id.into()];
        replicas.iter().map(move |log| {
            let rest = records(id.index, &replicas[0]).filter(|record| record.offset >= log.next_offset().0);
            records(id.index, log).chain(rest).collect()
        })
    }

    /// Each replica compacts at its own pace, so the entries that any has changed are left out.
    pub fn compare(&self) -> impl Iterator<Item = (GroupId, Vec<Violation>)> {
        self.groups.iter().map(|(&id, replicas)| {
            let compacted = replicas.iter().flat_map(entries).filter(Entry::is_compacted);
            let changed: HashSet<u64> = compacted.flat_map(|entry| entry.index..entry.next_index()).collect();
            let marks = |log| entries(log).filter(|it| !changed.contains(&it.index)).map(|it| Mark::of(&it)).collect();
            let marks: Vec<Vec<Mark>> = replicas.iter().map(marks).collect();
            (id, check_replicas(&marks[0], &marks[1..]))
        })
    }

    pub fn replica_counts(&self) -> impl Iterator<Item = usize> {
        self.groups.values().map(Vec::len)
    }

    /// For each group, how many leaders have written to it after its first.
    pub fn leader_changes(&self) -> impl Iterator<Item = usize> {
        self.groups.values().map(|replicas| {
            let mut terms = Vec::from_iter(entries(&replicas[0]).map(|entry| entry.term).filter(|&term| term > 0));
            terms.dedup();
            terms.len().saturating_sub(1)
        })
    }
}

/// Without the markers of transactions, but with what they aborted.
fn records(partition: u32, log: &Log) -> impl Iterator<Item = Stored> {
    let batches = entries(log).filter_map(|entry| entry.batch).filter(|batch| !batch.is_control());
    batches.flat_map(|batch| batch.records()).map(Result::unwrap).map(move |record| {
        let message = Message { key: record.key, value: record.value, headers: record.headers };
        Stored { partition, offset: record.offset.0, message }
    })
}

fn entries(log: &Log) -> impl Iterator<Item = Entry> {
    let mut next = log.first_index();
    let chunks = std::iter::from_fn(move || {
        let chunk = log.entries(next..u64::MAX, READ_BYTES).unwrap();
        next = chunk.last()?.next_index();
        Some(chunk)
    });
    chunks.flatten()
}
