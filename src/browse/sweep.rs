//! Which batch to read next, so that a page of many partitions is filled with few reads. It does no I/O.
//!
//! Each partition's nearest batch is read. After that, only the partition that has come least far is read on.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchError};
use serde::{Deserialize, Serialize};

use super::sheaf::{Direction, PAGE_BYTES_MAX, Rank, Sheaf, Step};
use super::shown::Cut;
use super::visit::Visit;
use super::{Shown, Unread};

/// What one node, or all of them, found around a cursor.
#[derive(Debug, Serialize, Deserialize)]
pub struct Findings {
    /// For each partition that could be asked.
    pub footings: Vec<Footing>,
    pub sheaf: Sheaf,
    pub unread: Vec<Unread>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Footing {
    pub partition: u32,
    /// The cursor's place.
    pub at: Offset,
    /// Up to the stable offset.
    pub held: Range<Offset>,
}

pub struct Sweep {
    direction: Direction,
    limit: usize,
    /// What is left of each partition, by the rank of its last step. Those that have had none come first.
    fronts: BTreeMap<(Option<Rank>, u32), Front>,
    pub findings: Findings,
}

struct Front {
    left: Range<Offset>,
    /// The last batch that was read, if it had no records and so made no step.
    hole: Option<Range<Offset>>,
}

/// A read that the sweep asks for.
#[derive(Clone)]
pub struct Stride {
    pub partition: u32,
    previous: Option<Rank>,
    /// Never empty.
    left: Range<Offset>,
    hole: Option<Range<Offset>>,
    direction: Direction,
    limit: usize,
}

impl Findings {
    pub fn new(limit: usize) -> Findings {
        Findings { footings: Vec::new(), sheaf: Sheaf::new(limit), unread: Vec::new() }
    }

    pub fn merge(&mut self, other: Findings) {
        self.footings.extend(other.footings);
        self.sheaf.merge(other.sheaf);
        self.unread.extend(other.unread);
    }
}

impl Sweep {
    pub fn new(direction: Direction, limit: usize) -> Sweep {
        Sweep { direction, limit, fronts: BTreeMap::new(), findings: Findings::new(limit) }
    }

    pub fn add(&mut self, footing: Footing) {
        let left = match self.direction {
            Direction::Older => footing.held.start..footing.at,
            Direction::Newer => footing.at..footing.held.end,
        };
        if !left.is_empty() {
            self.fronts.insert((None, footing.partition), Front { left, hole: None });
        }
        self.findings.footings.push(footing);
    }

    /// A partition whose stride is not given back is read no further.
    pub fn poll_stride(&mut self) -> Option<Stride> {
        let ((previous, partition), Front { left, hole }) = self.fronts.pop_first()?;
        let is_wanted = previous.is_none_or(|rank| self.findings.sheaf.takes_any_after(rank));
        is_wanted.then_some(Stride { partition, previous, left, hole, direction: self.direction, limit: self.limit })
    }

    pub fn handle_visit(&mut self, stride: Stride, visit: Visit<Vec<Shown>>) {
        let Stride { partition, mut previous, mut left, direction, .. } = stride;
        let offsets = visit.offsets.start.max(left.start)..visit.offsets.end.min(left.end);
        let steps = match visit.found {
            Ok(records) if records.is_empty() => {
                let beyond = direction.beyond(&offsets);
                let rest = if direction == Direction::Older { left.start..beyond } else { beyond..left.end };
                if !rest.is_empty() {
                    self.fronts.insert((previous, partition), Front { left: rest, hole: Some(offsets) });
                    return;
                }
                vec![Step::Hole { partition, offsets: left.clone() }]
            }
            Ok(records) => records.into_iter().map(Step::Record).collect(),
            Err(reason) => vec![Step::Gap { partition, offsets, reason }],
        };
        for step in steps {
            let (rank, beyond) = (direction.rank(&step, previous), direction.beyond(&step.span().1));
            left = if direction == Direction::Older { left.start..beyond } else { beyond..left.end };
            previous = Some(rank);
            self.findings.sheaf.offer(rank, step);
        }
        if !left.is_empty() {
            self.fronts.insert((previous, partition), Front { left, hole: None });
        }
    }

    /// Leaves `stride` to a later page. This one then ends where that partition's part of it does.
    pub fn put_off(&mut self, stride: Stride) {
        let Stride { partition, previous, hole, direction, .. } = stride;
        // The cursor moves over what was found empty, or a stretch too long for one page could never be passed.
        let passed = hole.map(|offsets| {
            let step = Step::Hole { partition, offsets };
            let rank = direction.rank(&step, previous);
            self.findings.sheaf.offer(rank, step);
            rank
        });
        let reason = match (previous, passed) {
            (Some(rank), _) => return self.findings.sheaf.close_after(passed.unwrap_or(rank)),
            (None, Some(_)) => "it has a long stretch of aborted or compacted records; the next page goes on with it",
            (None, None) => "the other partitions took all the time; ask for this one alone",
        };
        self.findings.unread.push(Unread::for_now(partition, reason));
    }
}

impl Stride {
    pub fn is_first(&self) -> bool {
        self.previous.is_none()
    }

    pub fn offset(&self) -> Offset {
        if self.direction == Direction::Older { self.left.end + -1 } else { self.left.start }
    }

    /// As many of the batch's records as a page could hold, the nearest first.
    pub fn decode(&self, batch: &Batch) -> Result<Vec<Shown>, BatchError> {
        let (Range { start, end }, reach) = (self.left.clone(), self.limit as i64 + i64::from(batch.missing_records()));
        let is_older = self.direction == Direction::Older;
        let wanted = if is_older { start.max(end + -reach)..end } else { start..end.min(start + reach) };
        let (mut kept, mut size_bytes) = (VecDeque::new(), 0);
        for record in batch.records() {
            let record = record?;
            if wanted.contains(&record.offset) {
                let shown = Shown::new(self.partition, &record, Cut::PAGE);
                size_bytes += shown.size_bytes();
                kept.push_back(shown);
            }
            // One more than fits is kept, so that the sheaf closes and the batch is not read again.
            while is_older
                && kept
                    .front()
                    .is_some_and(|far| kept.len() > self.limit || size_bytes - far.size_bytes() > PAGE_BYTES_MAX)
            {
                size_bytes -= kept.pop_front().map_or(0, |far| far.size_bytes());
            }
            if record.offset.next() >= wanted.end
                || !is_older && (kept.len() == self.limit || size_bytes > PAGE_BYTES_MAX)
            {
                break;
            }
        }
        Ok(if is_older { kept.into_iter().rev().collect() } else { kept.into() })
    }
}
