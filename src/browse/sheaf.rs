//! The records that make a page: those nearest to a cursor, out of many partitions, in bounded space.
//!
//! Every step has a rank, and ranks rise along each partition. A sheaf holds all that it was offered up to some rank,
//! and nothing beyond. So of each partition it holds an unbroken run from the cursor, whatever else it leaves out.

use std::ops::Range;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use super::Shown;

/// Of a page's records, as JSON.
pub const PAGE_BYTES_MAX: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Direction {
    Older,
    Newer,
}

/// The lower, the nearer to the cursor. Going back in time, each part is inverted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    /// The furthest timestamp so far in its partition, since producers' timestamps come in any order.
    time: i64,
    partition: i64,
    offset: i64,
}

/// What a cursor moves over.
#[derive(Debug, Serialize, Deserialize)]
pub enum Step {
    Record(Shown),
    Gap {
        partition: u32,
        offsets: Range<Offset>,
        reason: String,
    },
    /// Offsets without records, where a page's part of a partition ends. It takes no place on a page.
    Hole {
        partition: u32,
        offsets: Range<Offset>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Sheaf {
    limit: usize,
    /// By rank, each with its size.
    steps: Vec<(Rank, usize, Step)>,
    size_bytes: usize,
    /// Once anything has been left out: the rank beyond which nothing is taken.
    last: Option<Rank>,
}

impl Direction {
    /// The side of `offsets` that is reached last.
    pub fn beyond(self, offsets: &Range<Offset>) -> Offset {
        match self {
            Direction::Older => offsets.start,
            Direction::Newer => offsets.end,
        }
    }

    /// The rank of `step`, which comes after the one that had the rank `previous` in its partition.
    pub fn rank(self, step: &Step, previous: Option<Rank>) -> Rank {
        let turn = |number: i64| if self == Direction::Older { !number } else { number };
        let time = if let Step::Record(record) = step { turn(record.timestamp) } else { i64::MIN };
        let (partition, offsets) = step.span();
        let time = previous.map_or(time, |previous| previous.time.max(time));
        Rank { time, partition: turn(partition.into()), offset: turn(offsets.start.0) }
    }
}

impl Step {
    pub fn span(&self) -> (u32, Range<Offset>) {
        match self {
            Step::Record(record) => (record.partition, record.offset..record.offset.next()),
            Step::Gap { partition, offsets, .. } | Step::Hole { partition, offsets } => (*partition, offsets.clone()),
        }
    }
}

impl Sheaf {
    /// `limit` is at least 1.
    pub fn new(limit: usize) -> Sheaf {
        Sheaf { limit, steps: Vec::new(), size_bytes: 0, last: None }
    }

    pub fn takes_any_after(&self, rank: Rank) -> bool {
        self.last.is_none_or(|last| rank < last)
    }

    pub fn offer(&mut self, rank: Rank, step: Step) {
        if self.last.is_none_or(|last| rank <= last) {
            let size_bytes = if let Step::Record(record) = &step { record.size_bytes() } else { 0 };
            self.insert(rank, size_bytes, step);
        }
    }

    /// Takes in what another node has gathered from other partitions.
    pub fn merge(&mut self, other: Sheaf) {
        other.last.into_iter().for_each(|last| self.close_after(last));
        for (rank, size_bytes, step) in other.steps {
            if self.last.is_none_or(|last| rank <= last) {
                self.insert(rank, size_bytes, step);
            }
        }
    }

    pub fn close_after(&mut self, rank: Rank) {
        self.last = Some(self.last.map_or(rank, |last| last.min(rank)));
        while let Some((_, size_bytes, _)) = self.steps.pop_if(|(held, ..)| *held > rank) {
            self.size_bytes -= size_bytes;
        }
    }

    /// The nearest first.
    pub fn into_steps(self) -> impl Iterator<Item = Step> {
        self.steps.into_iter().map(|(.., step)| step)
    }

    fn is_overfull(&self) -> bool {
        let count = || self.steps.iter().filter(|(.., step)| !matches!(step, Step::Hole { .. })).count();
        self.steps.len() > self.limit && count() > self.limit || self.size_bytes > PAGE_BYTES_MAX && count() > 1
    }

    fn insert(&mut self, rank: Rank, size_bytes: usize, step: Step) {
        self.steps.insert(self.steps.partition_point(|(held, ..)| *held < rank), (rank, size_bytes, step));
        self.size_bytes += size_bytes;
        while self.is_overfull() {
            self.close_after(self.steps[self.steps.len() - 2].0);
        }
    }
}
