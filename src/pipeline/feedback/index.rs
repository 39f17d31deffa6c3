//! Where one pipeline's results lie in one partition of an output. It does no I/O.
//!
//! Results are written nearly in input order, so it is enough to know, for each stretch of the partition, the lowest
//! and the highest input offset in it. What was there before the first search is read newest first, and only as far
//! back as searches need.

use std::collections::BTreeMap;
use std::ops::Range;

use fatwood_storage::Offset;

/// How long stretches grow at first.
const GRAIN_BYTES: usize = 64 << 10;
/// How far back from the end reading begins. Each later step back is twice as long.
const FIRST_STEP_RECORDS: i64 = 256;
/// Of those that were there before the first search.
const RECENT_RECORDS: i64 = 1024;

pub struct Index {
    /// By their first offsets.
    stretches: BTreeMap<Offset, Stretch>,
    /// The last is read next.
    unread: Vec<Range<Offset>>,
    end: Offset,
    /// What ends before this is long ago.
    horizon: Offset,
    grain_bytes: usize,
    /// The sum of the stretches' weights.
    weight: usize,
}

pub struct Stretch {
    offsets: Range<Offset>,
    bytes: usize,
    spans: Vec<Span>,
}

/// Of the results in a stretch that come from one input partition.
#[derive(Clone, Copy)]
struct Span {
    partition: u32,
    lowest: Offset,
    highest: Offset,
}

impl Stretch {
    pub fn new(offsets: Range<Offset>, bytes: usize) -> Stretch {
        Stretch { offsets, bytes, spans: Vec::new() }
    }

    pub fn note(&mut self, partition: u32, offset: Offset) {
        self.cover(Span { partition, lowest: offset, highest: offset });
    }

    fn cover(&mut self, new: Span) {
        match self.spans.binary_search_by_key(&new.partition, |span| span.partition) {
            Ok(at) => {
                let span = &mut self.spans[at];
                (span.lowest, span.highest) = (span.lowest.min(new.lowest), span.highest.max(new.highest));
            }
            Err(at) => self.spans.insert(at, new),
        }
    }

    fn weight(&self) -> usize {
        self.spans.len().max(1)
    }
}

impl Index {
    /// For a partition that holds these offsets.
    pub fn new(held: Range<Offset>) -> Index {
        let (mut unread, mut end, mut step) = (Vec::new(), held.end, FIRST_STEP_RECORDS);
        while end > held.start {
            let start = Offset(end.0 - step).max(held.start);
            unread.insert(0, start..end);
            (end, step) = (start, step.saturating_mul(2));
        }
        let horizon = Offset(held.end.0 - RECENT_RECORDS);
        Index { stretches: BTreeMap::new(), unread, end: held.end, horizon, grain_bytes: GRAIN_BYTES, weight: 0 }
    }

    /// The partition has grown at its end, or expired at its start.
    pub fn follow(&mut self, held: Range<Offset>) {
        if held.end > self.end {
            let start = self.unread.pop_if(|last| last.end == self.end).map_or(self.end, |last| last.start);
            self.unread.push(start..held.end);
            self.end = held.end;
        }
        self.unread.retain_mut(|unread| {
            unread.start = unread.start.max(held.start);
            unread.start < unread.end
        });
        while let Some(oldest) = self.stretches.first_entry().filter(|it| it.get().offsets.end <= held.start) {
            self.weight -= oldest.remove().weight();
        }
    }

    pub fn next_unread(&self) -> Option<Range<Offset>> {
        self.unread.last().cloned()
    }

    pub fn is_recent(&self, offsets: &Range<Offset>) -> bool {
        offsets.end > self.horizon
    }

    /// Takes a stretch from the start of [`Index::next_unread`]. Stretches are merged to keep within `weight_max`.
    pub fn add(&mut self, stretch: Stretch, weight_max: usize) {
        let unread = self.unread.pop().expect("only what is unread is read");
        assert!(unread.start == stretch.offsets.start && stretch.offsets.end <= unread.end);
        self.unread.extend(Some(stretch.offsets.end..unread.end).filter(|rest| !rest.is_empty()));
        self.insert(stretch);
        while self.weight > weight_max && self.grain_bytes < usize::MAX {
            (self.grain_bytes, self.weight) = (self.grain_bytes.saturating_mul(2), 0);
            std::mem::take(&mut self.stretches).into_values().for_each(|stretch| self.insert(stretch));
        }
    }

    /// The stretches that may have the result of this input, the likeliest first. A redriven result makes its stretch's
    /// span wide, and so unlikely.
    pub fn candidates(&self, partition: u32, offset: Offset) -> Vec<Range<Offset>> {
        let covers = |span: &&Span| span.partition == partition && (span.lowest..=span.highest).contains(&offset);
        let mut found = Vec::from_iter(self.stretches.values().filter_map(|stretch| {
            stretch.spans.iter().find(covers).map(|span| (span.highest - span.lowest, stretch.offsets.clone()))
        }));
        found.sort_by_key(|&(width, _)| width);
        found.into_iter().map(|(_, offsets)| offsets).collect()
    }

    fn insert(&mut self, stretch: Stretch) {
        let before = self.stretches.range_mut(..stretch.offsets.start).next_back().map(|(_, before)| before);
        let has_room =
            |it: &Stretch| it.offsets.end == stretch.offsets.start && it.bytes + stretch.bytes <= self.grain_bytes;
        match before.filter(|before| has_room(before)) {
            Some(before) => {
                self.weight -= before.weight();
                (before.offsets.end, before.bytes) = (stretch.offsets.end, before.bytes + stretch.bytes);
                stretch.spans.into_iter().for_each(|span| before.cover(span));
                self.weight += before.weight();
            }
            None => {
                self.weight += stretch.weight();
                self.stretches.insert(stretch.offsets.start, stretch);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// Reads up to ten records of 4 KiB. Each is the input partition and offset of a result.
    fn read(index: &mut Index, sink: &[(u32, i64)], weight_max: usize) -> bool {
        let Some(Range { start, end }) = index.next_unread() else { return false };
        let end = end.min(start + 10);
        let mut stretch = Stretch::new(start..end, (end - start) as usize * 4096);
        sink[start.0 as usize..end.0 as usize].iter().for_each(|&(from, offset)| stretch.note(from, Offset(offset)));
        index.add(stretch, weight_max);
        true
    }

    #[test]
    fn every_result_is_in_a_candidate_however_the_partition_grows_and_expires() {
        for seed in 0..20 {
            let mut rng = StdRng::seed_from_u64(seed);
            let result = |at: i64| {
                let lateness = if rng.random_ratio(1, 100) { 2000 } else { 20 };
                (rng.random_range(0..3), (at - rng.random_range(0..lateness)).max(0))
            };
            let sink = Vec::from_iter((0..2000).map(result));
            let mut held = Offset(0)..Offset(rng.random_range(0..1500));
            let mut index = Index::new(held.clone());
            while held.end < Offset(2000) {
                held = held.start + rng.random_range(0..5)..(held.end + rng.random_range(5..50)).min(Offset(2000));
                held.start = held.start.min(held.end);
                index.follow(held.clone());
                (0..rng.random_range(0..8)).for_each(|_| _ = read(&mut index, &sink, 60));
                assert!(index.unread.len() <= 4, "seed {seed}");
            }
            while read(&mut index, &sink, 60) {}
            assert!(index.weight <= 60 && index.weight == index.stretches.values().map(Stretch::weight).sum::<usize>());
            for at in held.start.0..held.end.0 {
                let (partition, offset) = sink[at as usize];
                let candidates = index.candidates(partition, Offset(offset));
                assert!(candidates.iter().any(|it| it.contains(&Offset(at))), "seed {seed}, offset {at}");
            }
        }
    }

    #[test]
    fn a_recent_result_needs_little_reading_and_a_redriven_one_misleads_no_search() {
        let mut sink = Vec::from_iter((0..10_000).map(|offset| (0, offset)));
        sink.swap(3, 9_990);
        let mut index = Index::new(Offset(0)..Offset(10_000));
        let mut reads = 0;
        while index.candidates(0, Offset(9_900)).is_empty() {
            reads += u32::from(read(&mut index, &sink, 10_000));
        }
        assert!(reads < 26, "{reads}");
        while read(&mut index, &sink, 10_000) {}
        let candidates = index.candidates(0, Offset(5_000));
        assert!(candidates[0].contains(&Offset(5_000)) && candidates[0].end - candidates[0].start <= 16);
        assert_eq!((candidates.len(), index.candidates(0, Offset(10_000)).len()), (3, 0));
    }
}
