//! The records that wait for one far partition. It does no I/O.
//!
//! A producer sends a partition's next batch even after the last has failed for good, which would leave a gap. So a
//! lane has one batch under way at most. A batch is refused whole, so the lane halves it until the record to blame is alone.

use std::collections::VecDeque;

pub struct Lane<T> {
    /// Each with its size.
    waiting: VecDeque<(T, usize)>,
    count_max: usize,
}

impl<T> Default for Lane<T> {
    fn default() -> Lane<T> {
        Lane { waiting: VecDeque::new(), count_max: usize::MAX }
    }
}

impl<T> Lane<T> {
    pub fn push(&mut self, record: T, bytes: usize) {
        self.waiting.push_back((record, bytes));
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// As many as fit, but at least one.
    pub fn batch(&self, bytes_max: usize) -> Vec<&T> {
        let mut total = 0;
        let fitting = self.waiting.iter().take(self.count_max).enumerate().take_while(|(place, (_, bytes))| {
            total += bytes;
            *place == 0 || total <= bytes_max
        });
        fitting.map(|(_, (record, _))| record).collect()
    }

    /// Takes the answer for each record of the batch. Gives a record that was refused by itself, and is out of the lane.
    pub fn settle<E>(&mut self, mut answers: Vec<Result<(), E>>) -> Option<(T, E)> {
        if answers.len() == 1 && answers[0].is_err() {
            return self.waiting.pop_front().map(|(record, _)| record).zip(answers.pop()?.err());
        }
        let sent = self.waiting.drain(..answers.len()).zip(&answers);
        let refused = Vec::from_iter(sent.filter(|(_, answer)| answer.is_err()).map(|(record, _)| record));
        self.count_max = if refused.is_empty() { self.count_max.saturating_mul(2) } else { answers.len() / 2 };
        refused.into_iter().rev().for_each(|record| self.waiting.push_front(record));
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn only_the_records_to_blame_are_left_out_and_the_rest_arrive_once_in_order(
            records in prop::collection::vec((1..40usize, prop::bool::weighted(0.1)), 0..200),
            bytes_max in 1..500usize,
            hidden_bytes_max in 30..600usize,
        ) {
            let (mut lane, mut arrived, mut left_out) = (Lane::default(), Vec::new(), Vec::new());
            records.iter().enumerate().for_each(|(number, &(bytes, _))| lane.push(number, bytes));
            while !lane.is_empty() {
                let batch = Vec::from_iter(lane.batch(bytes_max).into_iter().copied());
                let bytes: usize = batch.iter().map(|&number| records[number].0).sum();
                prop_assert!(batch.len() == 1 || bytes <= bytes_max);
                let is_refused = bytes > hidden_bytes_max || batch.iter().any(|&number| records[number].1);
                let answers = vec![if is_refused { Err(()) } else { Ok(()) }; batch.len()];
                arrived.extend(batch.into_iter().filter(|_| !is_refused));
                left_out.extend(lane.settle(answers).map(|(number, ())| number));
            }
            let is_good = |&number: &usize| !records[number].1 && records[number].0 <= hidden_bytes_max;
            prop_assert_eq!((arrived, left_out), (0..records.len()).partition::<Vec<_>, _>(is_good));
        }
    }
}
