//! Committed offsets that lie past the end of a log that was cut back. A group that resumed from one would skip the
//! new records before it.

use std::collections::BTreeMap;

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchBuilder};

use super::record::{self, Entry};
use crate::cluster::catalog::PartitionId;
use crate::cluster::now_ms;
use crate::coordinator::Position;

/// Keeps a batch near a megabyte, with the longest group ids and metadata.
const BATCH_RECORDS_MAX: usize = 200;

/// Those of one partition of the offsets topic, each with the position that should replace it.
#[derive(Default)]
pub struct Overshoots(BTreeMap<(String, PartitionId), Position>);

impl Overshoots {
    /// Takes the partition's next batch. A record that cannot be read here gives no group its position either.
    pub fn read(&mut self, batch: &Batch, end_of: impl Fn(PartitionId) -> Offset) {
        for stored in batch.records().map_while(Result::ok) {
            let (key, value) = (stored.key.unwrap_or_default(), stored.value.unwrap_or_default());
            match record::decode(&key, &value) {
                Some(Entry::Position { group, partition, position }) => {
                    self.note(group, partition, position, end_of(partition));
                }
                Some(Entry::Account { commits, .. }) => {
                    for (group, positions) in commits {
                        positions.into_iter().for_each(|(id, position)| self.note(&group, id, position, end_of(id)));
                    }
                }
                Some(Entry::PositionGone { group, partition }) => {
                    self.0.remove(&(group.to_owned(), partition));
                }
                Some(Entry::GroupGone { group }) => self.0.retain(|(other, _), _| other != group),
                _ => {}
            }
        }
    }

    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(|(group, _)| group.as_str())
    }

    /// The commits that move each back to its log's end.
    pub fn corrections(&self) -> Vec<Batch> {
        let positions = Vec::from_iter(&self.0);
        let batches = positions.chunks(BATCH_RECORDS_MAX).map(|chunk| {
            let mut batch = BatchBuilder::new();
            for ((group, partition), position) in chunk {
                let (key, value) = record::position(group, *partition, position);
                batch.push(now_ms(), Some(&key), Some(&value), &[]);
            }
            batch.finish()
        });
        batches.collect()
    }

    fn note(&mut self, group: &str, partition: PartitionId, position: Position, end: Offset) {
        let key = (group.to_owned(), partition);
        if position.offset > end {
            self.0.insert(key, Position { offset: end, leader_epoch: -1, ..position });
        } else {
            self.0.remove(&key);
        }
    }
}
