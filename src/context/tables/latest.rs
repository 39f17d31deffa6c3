//! The latest value of each key in a topic, whatever the order in which its partitions are read.
//!
//! Clients hash differently and topics grow, so one key can be in several partitions. Each partition's last record for
//! it is kept, as compaction keeps it. Among those the latest timestamp wins, and then the highest partition.

use bytes::Bytes;
use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use crate::cluster::catalog::{PartitionId, TopicId};
use crate::context::store::{Fault, Floor, Space, Store};

pub const SPACE: Space = Space(0);

/// One partition's last record for a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub partition: u32,
    pub offset: Offset,
    pub timestamp: i64,
    /// `None` for a tombstone.
    pub value: Option<Bytes>,
}

/// What a change did to a key. A winner that is a tombstone counts as none.
#[derive(Debug)]
pub struct Shift {
    pub before: Option<Version>,
    pub after: Option<Version>,
    /// Whether more than one partition had a record for it, before and after.
    pub split: (bool, bool),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Versions(Vec<Version>);

impl Versions {
    fn put(&mut self, version: Version) {
        self.0.retain(|old| old.partition != version.partition);
        self.0.push(version);
    }

    fn expire(&mut self, floor: impl Fn(u32) -> Floor) {
        self.0.retain(|version| {
            let Floor { start, tombstones } = floor(version.partition);
            version.offset >= start && (version.value.is_some() || version.offset >= tombstones)
        });
    }

    fn winner(&self) -> Option<Version> {
        self.0.iter().max_by_key(|it| (it.timestamp, it.partition)).filter(|it| it.value.is_some()).cloned()
    }

    fn shift_to(&self, after: &Versions) -> Shift {
        Shift { before: self.winner(), after: after.winner(), split: (self.0.len() > 1, after.0.len() > 1) }
    }
}

/// A record that its partition no longer holds counts for nothing, even before it is swept.
pub fn get(store: &Store, topic: TopicId, key: &[u8]) -> Result<Option<Version>, Fault> {
    let mut versions = load(store, key)?;
    versions.expire(|index| store.floor(PartitionId { topic, index }));
    Ok(versions.winner())
}

/// `version` must be the newest of its partition.
pub fn put(store: &mut Store, key: &[u8], version: Version) -> Result<Shift, Fault> {
    let before = load(store, key)?;
    let mut after = before.clone();
    after.put(version);
    store.save(SPACE, key, &after)?;
    Ok(before.shift_to(&after))
}

/// Forgets the key's records that the topic no longer holds.
pub fn sweep(store: &mut Store, topic: TopicId, key: &[u8]) -> Result<Shift, Fault> {
    let before = load(store, key)?;
    let mut after = before.clone();
    after.expire(|index| store.floor(PartitionId { topic, index }));
    match after.0.len() {
        left if left == before.0.len() => {}
        0 => store.remove(SPACE, key),
        _ => store.save(SPACE, key, &after)?,
    }
    Ok(before.shift_to(&after))
}

fn load(store: &Store, key: &[u8]) -> Result<Versions, Fault> {
    Ok(store.load(SPACE, key)?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::SliceRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn version(partition: u32, offset: i64, timestamp: i64, is_value: bool) -> Version {
        Version { partition, offset: Offset(offset), timestamp, value: is_value.then(Bytes::new) }
    }

    #[test]
    fn the_winner_is_that_of_a_rebuild_whatever_the_order_of_reading_and_sweeping() {
        for seed in 0..2000 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut record = |p, offset| version(p, offset, random.random_range(0..4), random.random_bool(0.7));
            let logs = [0, 1, 2].map(|p| Vec::from_iter((0..4).map(|offset| record(p, offset))));
            let mut mark = || Offset(random.random_range(0..=4));
            let floors = [0; 3].map(|_| Floor { start: mark(), tombstones: mark() });

            let mut turns = Vec::from_iter((0..12).map(|turn| turn % 3));
            turns.shuffle(&mut random);
            let (mut live, mut unread) = (Versions::default(), logs.each_ref().map(|log| log.iter().cloned()));
            for partition in turns {
                live.put(unread[partition].next().unwrap());
                if random.random_bool(0.3) {
                    live.expire(|p| floors[p as usize]);
                }
            }
            live.expire(|p| floors[p as usize]);

            let compacted = logs.iter().zip(floors).rev().filter_map(|(log, floor)| {
                let last = log.last().filter(|last| last.offset >= floor.start)?;
                (last.value.is_some() || last.offset >= floor.tombstones).then(|| last.clone())
            });
            assert_eq!(live.winner(), Versions(compacted.collect()).winner(), "seed {seed}");
        }
    }

    #[test]
    fn offsets_decide_within_a_partition_and_timestamps_between_them() {
        let mut versions = Versions::default();
        for (new, winner) in [
            (version(1, 0, 50, true), Some((1, 0))),
            (version(1, 1, 20, true), Some((1, 1))),
            (version(0, 0, 20, true), Some((1, 1))),
            (version(0, 1, 21, true), Some((0, 1))),
            (version(2, 0, 10, false), Some((0, 1))),
            (version(2, 1, 30, false), None),
        ] {
            versions.put(new);
            assert_eq!(versions.winner().map(|it| (it.partition, it.offset.0)), winner);
        }
    }
}
