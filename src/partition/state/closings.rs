//! The partition as the input of a pipeline with windows: where in the log each stretch of time was closed.
//!
//! A runner commits a closing before any outcome that follows from it. So whichever runner reads a record next finds it
//! in the same window, or just as late.

use std::collections::BTreeMap;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

/// Windows that end by `until_ms` take no record from the offset `from` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Closing {
    pub from: Offset,
    pub until_ms: i64,
}

/// Those of one pipeline. Times rise with offsets. What is closed stays so, in whatever order closings are added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Closings(BTreeMap<Offset, i64>);

impl Closings {
    /// Whether it would close nothing new.
    pub fn covers(&self, Closing { from, until_ms }: Closing) -> bool {
        self.0.range(..=from).next_back().is_some_and(|(_, &known_ms)| known_ms >= until_ms)
    }

    pub fn add(&mut self, closing: Closing) {
        if !self.covers(closing) {
            let outdone = self.0.range(closing.from..).take_while(|&(_, &until_ms)| until_ms <= closing.until_ms);
            Vec::from_iter(outdone.map(|(&from, _)| from)).iter().for_each(|from| _ = self.0.remove(from));
            self.0.insert(closing.from, closing.until_ms);
        }
    }

    /// Keeps the one that is in force at the `watermark`.
    pub fn forget_below(&mut self, watermark: Offset) {
        while self.0.keys().nth(1).is_some_and(|&second| second <= watermark) {
            self.0.pop_first();
        }
    }

    pub fn to_vec(&self) -> Vec<Closing> {
        self.0.iter().map(|(&from, &until_ms)| Closing { from, until_ms }).collect()
    }
}

impl Extend<Closing> for Closings {
    fn extend<I: IntoIterator<Item = Closing>>(&mut self, closings: I) {
        closings.into_iter().for_each(|closing| self.add(closing));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn each_offset_is_under_the_latest_time_that_was_closed_before_it(
            added in prop::collection::vec((0..12i64, 0..12i64), 0..12), watermark in 0..12i64,
        ) {
            let closing = |&(from, until_ms): &(i64, i64)| Closing { from: Offset(from), until_ms };
            let mut closings = Closings::default();
            closings.extend(added.iter().map(closing));
            closings.forget_below(Offset(watermark));
            let kept = closings.to_vec();
            prop_assert!(kept.is_sorted_by(|a, b| a.until_ms < b.until_ms && b.from > Offset(watermark)));
            for asked in (watermark..12).flat_map(|from| (0..12).map(move |until_ms| (from, until_ms))) {
                let is_closed = added.iter().any(|&(from, until_ms)| from <= asked.0 && until_ms >= asked.1);
                prop_assert_eq!(closings.covers(closing(&asked)), is_closed);
            }
        }
    }
}
