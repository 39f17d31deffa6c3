//! Which version of a document counts, when its key is in several partitions of the documents' topic.
//!
//! Each partition has its own runner, so their records reach the vectors topic in any order. There each partition's
//! versions have a key of their own, and compaction keeps the last of each. Among those the rule is that of tables.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

/// UTF-8 never has it.
const SEPARATOR: u8 = 0xff;

/// A record's key in the vectors topic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Filing<'a> {
    pub key: &'a str,
    /// Of the documents' topic.
    pub partition: u32,
}

/// One partition's last version.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rival {
    pub partition: u32,
    pub timestamp: i64,
    /// 0 for a removal.
    pub chunks: u32,
}

/// One key's, the winner first.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rivals(Vec<Rival>);

impl Filing<'_> {
    pub fn encode(self) -> Vec<u8> {
        match self.partition {
            0 => self.key.into(),
            partition => [self.key.as_bytes(), &[SEPARATOR], partition.to_string().as_bytes()].concat(),
        }
    }

    pub fn decode(bytes: &[u8]) -> Option<Filing<'_>> {
        let mut parts = bytes.splitn(2, |&byte| byte == SEPARATOR).map(|part| str::from_utf8(part).ok());
        let key = parts.next()??;
        Some(Filing { key, partition: parts.next().map_or(Some(0), |digits| digits?.parse().ok())? })
    }
}

impl Rivals {
    pub fn take(&mut self, partition: u32) -> Option<Rival> {
        let place = self.0.iter().position(|rival| rival.partition == partition)?;
        Some(self.0.remove(place))
    }

    /// For a partition that has none.
    pub fn add(&mut self, rival: Rival) {
        self.0.push(rival);
        self.0.sort_by_key(|rival| Reverse((rival.timestamp, rival.partition)));
    }

    /// The partition whose version is found. `None` if a removal wins.
    pub fn winner(&self) -> Option<u32> {
        self.0.first().filter(|rival| rival.chunks > 0).map(|rival| rival.partition)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::SliceRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn a_key_names_its_partition_unless_that_is_the_first() {
        for (partition, bytes) in [(0, &b"a1"[..]), (12, b"a1\xff12")] {
            let filing = Filing { key: "a1", partition };
            assert_eq!((filing.encode(), Filing::decode(bytes)), (bytes.to_vec(), Some(filing)));
        }
        assert_eq!([&b"\x80"[..], b"a\xff", b"a\xffb", b"a\xff1\xff"].map(Filing::decode), [None; 4]);
    }

    #[test]
    fn the_latest_of_the_partitions_last_versions_wins_whatever_the_order_of_embedding() {
        for seed in 0..1000 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut turns = Vec::from_iter((0..12).map(|turn| turn % 3));
            turns.shuffle(&mut random);
            let (mut rivals, mut last) = (Rivals::default(), [(0, 0, 0); 3]);
            for partition in turns {
                let (timestamp, chunks) = (random.random_range(0..4), random.random_range(0..3));
                rivals.take(partition);
                rivals.add(Rival { partition, timestamp, chunks });
                last[partition as usize] = (timestamp, partition, chunks);
            }
            let (_, partition, chunks) = last.into_iter().max().unwrap();
            assert_eq!(rivals.winner(), (chunks > 0).then_some(partition), "seed {seed}");
        }
    }
}
