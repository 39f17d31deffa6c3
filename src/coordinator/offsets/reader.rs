//! Follows this node's replica of the offsets topic into a table, whether it leads or not.
//!
//! The table changes in no other way. So it holds what is committed, in the log's order, and neither a restart nor
//! another coordinator can find anything else.

use std::collections::HashSet;
use std::sync::Arc;

use fatwood_storage::batch::Batch;
use fatwood_storage::{LogError, Offset};

use super::record::{self, Entry};
use super::table::Table;
use super::{CHUNK_BYTES, TopicError};
use crate::cluster::catalog::{Catalog, TopicId};
use crate::partition::{Partition, PartitionError};

/// A snapshot is due once this much has been written since the last, or as much as the table holds if that is more.
const SNAPSHOT_INTERVAL_BYTES_MIN: usize = 4 << 20;

#[derive(Default)]
pub struct Reader {
    pub table: Table,
    /// The first record that the table does not reflect.
    pub next: Offset,
    /// Where the last complete snapshot begins. No record before it matters.
    pub floor: Offset,
    bytes_since_snapshot: usize,
    /// The last that the table was checked against, and how many topics it then had.
    checked: (Arc<Catalog>, usize),
}

impl Reader {
    pub(super) async fn catch_up(&mut self, partition: &Partition) -> Result<(), TopicError> {
        // Of what has been trimmed away, a snapshot further on repeats all but the deletions.
        let start = partition.start_offset();
        if self.next < start {
            *self = Reader { next: start, ..Reader::default() };
        }
        while self.next < partition.end_offset() {
            match partition.read(self.next, CHUNK_BYTES).await {
                Ok(batches) => batches.iter().try_for_each(|batch| self.apply(batch))?,
                Err(error) => self.pass_damage(error)?,
            }
        }
        Ok(())
    }

    /// A topic that `catalog` merely lacks may be newer than it, so only those that it knows to be deleted go.
    pub fn forget_deleted(&mut self, catalog: Arc<Catalog>) {
        if !Arc::ptr_eq(&catalog, &self.checked.0) || self.table.topic_count() != self.checked.1 {
            let live = HashSet::<TopicId>::from_iter(catalog.topics.values().map(|topic| topic.id));
            self.table.forget_topics(|id| !live.contains(&id) && catalog.has_deleted(id));
            self.checked = (catalog, self.table.topic_count());
        }
    }

    pub fn snapshot_is_due(&self) -> bool {
        let held_bytes = self.table.size_bytes() + self.table.members_bytes() + self.table.book.size_bytes();
        self.bytes_since_snapshot > SNAPSHOT_INTERVAL_BYTES_MIN.max(held_bytes)
    }

    /// Most commits have been superseded, so damage to some must not stop every group.
    fn pass_damage(&mut self, error: PartitionError) -> Result<(), PartitionError> {
        if let PartitionError::Damaged(cause) = &error
            && let LogError::Damaged(damage) = &**cause
            && damage.offsets.end > self.next
        {
            tracing::error!("a group whose last commit is lost resumes from its one before: {damage}");
            self.next = damage.offsets.end;
            return Ok(());
        }
        Err(error)
    }

    fn apply(&mut self, batch: &Batch) -> Result<(), TopicError> {
        self.bytes_since_snapshot += batch.bytes().len();
        for stored in batch.records() {
            let stored = stored?;
            let (key, value) = (stored.key.unwrap_or_default(), stored.value.unwrap_or_default());
            match record::decode(&key, &value).ok_or(TopicError::UnknownRecord(stored.offset))? {
                Entry::Position { group, partition, position } => self.table.set(group, partition, position),
                Entry::PositionGone { group, partition } => self.table.remove(group, partition),
                Entry::Note { group, note } => self.table.set_note(group, Some(note)),
                Entry::GroupGone { group } => self.table.remove_group(group),
                Entry::Member { key, member } => self.table.set_member(key, member),
                Entry::Account { id, account, commits } => {
                    self.table.book.set(id, account);
                    for (group, positions) in commits {
                        positions.into_iter().for_each(|(partition, at)| self.table.set(&group, partition, at));
                    }
                }
                Entry::SnapshotEnd { start } => (self.floor, self.bytes_since_snapshot) = (start, 0),
            }
        }
        self.next = batch.next_offset();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coordinator::Position;
    use crate::manifest::TopicSettings;

    #[test]
    fn positions_go_with_a_deleted_topic_and_not_with_one_that_the_catalog_has_yet_to_hear_of() {
        let old = Catalog::default();
        let made = old.after(old.create_topic("t".parse().unwrap(), TopicSettings::default()).unwrap());
        let partition = made.topics["t"].partition(0).unwrap();
        let deleted = made.after(made.delete_topic("t").unwrap());

        let mut reader = Reader::default();
        reader.table.set("g", partition, Position { offset: Offset(5), leader_epoch: 0, metadata: String::new() });
        let kept = [old, made, deleted].map(|catalog| {
            reader.forget_deleted(Arc::new(catalog));
            reader.table.get("g", partition).is_some()
        });
        assert_eq!(kept, [true, true, false]);
    }
}
