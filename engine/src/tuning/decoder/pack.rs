//! A micro-batch: sequences merged into a tree, so that a prefix which they share is computed once.
//!
//! That changes no gradient, since a token's activations depend only on the tokens before it.

use std::ops::Range;

use super::tokens::{Lesson, Sequence};
use crate::tuning::kernels::attention::Branch;
use crate::types::TokenId;

#[derive(Default)]
pub struct Pack {
    /// One for each row.
    pub tokens: Vec<TokenId>,
    pub branches: Vec<Branch>,
    /// The answers' tokens, and the row that each is predicted from.
    pub targets: Vec<TokenId>,
    pub target_rows: Vec<u32>,
    /// Which targets each sequence has.
    pub answers: Vec<Range<usize>>,
}

impl Pack {
    pub fn new<'a>(sequences: impl IntoIterator<Item = &'a Sequence>) -> Self {
        let mut sorted: Vec<_> = sequences.into_iter().enumerate().collect();
        sorted.sort_by_key(|(_, sequence)| sequence.inputs());
        let mut pack = Self { answers: vec![0..0; sorted.len()], ..Self::default() };
        let (mut path, mut previous) = (Vec::new(), &[][..]);
        for (index, sequence) in sorted {
            let position = shared(previous, sequence.inputs());
            previous = sequence.inputs();
            let rows = pack.tokens.len()..pack.tokens.len() + previous.len() - position;
            pack.tokens.extend(&previous[position..]);
            path.truncate(position);
            path.extend(rows.clone().map(|row| row as u32));
            pack.branches.push(Branch { position, rows });

            pack.answers[index] = pack.targets.len()..pack.targets.len() + sequence.answer().len();
            pack.targets.extend(sequence.answer());
            pack.target_rows.extend(&path[path.len() - sequence.answer().len()..]);
        }
        pack
    }

    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.branches.iter().flat_map(|branch| branch.position..branch.position + branch.rows.len())
    }
}

/// Groups lessons, by their indices, into packs of at most `rows_max`. Those that start alike go together.
pub fn divide(lessons: &[&Lesson], rows_max: usize) -> Vec<Vec<usize>> {
    let inputs = |index: usize| lessons[index].sequences[0].inputs();
    let mut order: Vec<_> = (0..lessons.len()).collect();
    order.sort_by_key(|&index| inputs(index));
    let (mut groups, mut rows) = (Vec::<Vec<usize>>::new(), 0);
    for index in order {
        let previous = groups.last().and_then(|group| group.last()).map_or(&[][..], |&last| inputs(last));
        rows += lessons[index].tokens() - shared(previous, inputs(index));
        match groups.last_mut() {
            Some(group) if rows <= rows_max => group.push(index),
            _ => {
                groups.push(vec![index]);
                rows = lessons[index].tokens();
            }
        }
    }
    groups
}

fn shared(left: &[TokenId], right: &[TokenId]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Of only two different tokens, so that much is shared and some is repeated.
    fn lessons(seed: u64) -> Vec<Lesson> {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut tokens = || (0..random.random_range(1..5)).map(|_| TokenId(random.random_range(0..2))).collect();
        let mut lesson = |answers: u64| Lesson::new(tokens(), (0..answers).map(|_| tokens()).collect());
        (0..12).map(|_| lesson(1 + seed % 2)).collect()
    }

    #[test]
    fn a_pack_has_each_prefix_once_and_predicts_each_target_from_its_own() {
        for lessons in (0..200).map(lessons) {
            let sequences: Vec<_> = lessons.iter().flat_map(|lesson| &lesson.sequences).collect();
            let pack = Pack::new(sequences.iter().copied());
            let (mut path, mut prefixes) = (Vec::new(), Vec::new());
            for (position, &token) in pack.positions().zip(&pack.tokens) {
                path.truncate(position);
                path.push(token);
                prefixes.push(path.clone());
            }
            assert_eq!(BTreeSet::from_iter(&prefixes).len(), pack.tokens.len());
            for (sequence, answer) in sequences.iter().zip(&pack.answers) {
                assert_eq!(&pack.targets[answer.clone()], sequence.answer());
                for (after, &row) in pack.target_rows[answer.clone()].iter().rev().enumerate() {
                    assert_eq!(prefixes[row as usize], sequence.inputs()[..sequence.inputs().len() - after]);
                }
            }
        }
    }

    #[test]
    fn every_lesson_goes_into_one_pack_that_is_within_the_limit() {
        for lessons in (0..200).map(lessons) {
            let groups = divide(&Vec::from_iter(&lessons), 16);
            for group in &groups {
                assert!(Pack::new(group.iter().flat_map(|&index| &lessons[index].sequences)).tokens.len() <= 16);
            }
            let mut all = groups.concat();
            all.sort_unstable();
            assert!(all.into_iter().eq(0..lessons.len()) && groups.len() < lessons.len());
        }
    }
}
