//! A set of offsets, kept as ranges: the offsets that a pipeline settles come mostly in runs.

use std::ops::Range;

use fatwood_storage::Offset;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Range<Offset>>", into = "Vec<Range<Offset>>")]
pub struct OffsetSet(RangeSet<Offset>);

impl OffsetSet {
    pub fn insert(&mut self, offset: Offset) {
        self.0.insert(offset..offset.next());
    }

    pub fn contains(&self, offset: Offset) -> bool {
        self.0.contains(&offset)
    }

    pub fn union_with(&mut self, other: &OffsetSet) {
        self.0.extend(other.0.iter().cloned());
    }

    pub fn remove_below(&mut self, floor: Offset) {
        if let Some(first) = self.0.first().map(|range| range.start).filter(|&first| first < floor) {
            self.0.remove(first..floor);
        }
    }

    pub fn remove_from(&mut self, end: Offset) {
        if let Some(last) = self.end().filter(|&last| last > end) {
            self.0.remove(end..last);
        }
    }

    /// The parts of `range` that are not in the set.
    pub fn gaps(&self, range: Range<Offset>) -> Vec<Range<Offset>> {
        self.0.gaps(&range).collect()
    }

    /// The offset after the greatest.
    pub fn end(&self) -> Option<Offset> {
        self.0.last().map(|range| range.end)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The offsets in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = Offset> + '_ {
        self.0.iter().flat_map(|range| (range.start.0..range.end.0).map(Offset))
    }
}

impl FromIterator<Offset> for OffsetSet {
    fn from_iter<I: IntoIterator<Item = Offset>>(offsets: I) -> Self {
        Self(offsets.into_iter().map(|offset| offset..offset.next()).collect())
    }
}

impl From<Vec<Range<Offset>>> for OffsetSet {
    fn from(ranges: Vec<Range<Offset>>) -> Self {
        Self(ranges.into_iter().filter(|range| !range.is_empty()).collect())
    }
}

impl From<OffsetSet> for Vec<Range<Offset>> {
    fn from(set: OffsetSet) -> Self {
        set.0.into_iter().collect()
    }
}
