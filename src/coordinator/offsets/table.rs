//! The latest position of every group in every partition of a topic that still exists.

use std::collections::{HashMap, HashSet};

use super::Positions;
use crate::cluster::catalog::{PartitionId, TopicId};
use crate::coordinator::Position;

/// Charged for each position on top of its metadata and its group's id.
const POSITION_OVERHEAD_BYTES: usize = 112;

#[derive(Default)]
pub struct Table {
    groups: HashMap<String, Positions>,
    topics: HashSet<TopicId>,
    size_bytes: usize,
}

impl Table {
    pub fn positions(&self, group: &str) -> Positions {
        self.groups.get(group).cloned().unwrap_or_default()
    }

    pub fn get(&self, group: &str, partition: PartitionId) -> Option<&Position> {
        self.groups.get(group)?.get(&partition)
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// The most that the table would grow by taking these positions.
    pub fn growth_bytes(&self, group: &str, positions: &Positions) -> usize {
        let growth = |(partition, position): (&PartitionId, &Position)| {
            let old_bytes = self.get(group, *partition).map_or(0, |old| size_bytes(group, old));
            size_bytes(group, position).saturating_sub(old_bytes)
        };
        positions.iter().map(growth).sum()
    }

    pub fn set(&mut self, group: &str, partition: PartitionId, position: Position) {
        if !self.topics.contains(&partition.topic) {
            return;
        }
        self.size_bytes += size_bytes(group, &position);
        if let Some(old) = self.groups.entry(group.to_owned()).or_default().insert(partition, position) {
            self.size_bytes -= size_bytes(group, &old);
        }
    }

    /// Tells the table which topics exist. It forgets the positions in any other.
    pub fn keep_topics(&mut self, topics: HashSet<TopicId>) {
        if !self.topics.is_subset(&topics) {
            self.groups.retain(|group, positions| {
                let gone = positions.extract_if(.., |partition, _| !topics.contains(&partition.topic));
                self.size_bytes -= gone.map(|(_, position)| size_bytes(group, &position)).sum::<usize>();
                !positions.is_empty()
            });
        }
        self.topics = topics;
    }
}

fn size_bytes(group: &str, position: &Position) -> usize {
    POSITION_OVERHEAD_BYTES + group.len() + position.metadata.len()
}

#[cfg(test)]
mod tests {
    use fatwood_storage::Offset;

    use super::*;

    #[test]
    fn a_deleted_topic_gives_its_memory_back() {
        let [kept, deleted] = [0, 1].map(|index| PartitionId { topic: TopicId::random(), index });
        let position = |metadata: &str| Position { offset: Offset(5), leader_epoch: 0, metadata: metadata.to_owned() };
        let mut table = Table::default();
        table.keep_topics([kept.topic, deleted.topic].into());
        table.set("a", kept, position("replaced"));
        table.set("a", kept, position("12"));
        table.set("b", deleted, position(""));

        table.keep_topics([kept.topic].into());
        table.set("c", deleted, position("committed as the topic went"));
        assert_eq!(table.groups, [("a".to_owned(), [(kept, position("12"))].into())].into());
        assert_eq!(table.size_bytes(), POSITION_OVERHEAD_BYTES + 3);
        assert_eq!(table.growth_bytes("a", &[(kept, position("12345"))].into()), 3);
    }
}
