//! A question as it is compared with others, and the search for the most similar.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// So that a sum of products fits an `i32`.
const DIMENSIONS_MAX: usize = 1 << 14;
/// A search reads at most so many bytes of a scope's newest vectors, since exact look-ups wait behind it.
const SEARCH_BYTES_MAX: usize = 16 << 20;
/// How many of the most similar questions are tried for one that has no words swapped.
const CANDIDATES_MAX: usize = 8;
/// Of one piece. The search for a swap takes more than their square.
const WORDS_MAX: usize = 128;
/// About what a sketch takes in memory beside its vectors, if it is alone in its scope.
const OVERHEAD_BYTES: usize = 256;

pub type Digest = [u8; 32];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sketch {
    /// Of all that must be equal.
    scope: Digest,
    /// One for each piece of the question.
    vectors: Vec<Vector>,
}

/// An embedding's direction, at a byte a dimension.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vector {
    numbers: Box<[i8]>,
    squared_length: i32,
    /// A hash of each word of its text, in order.
    words: Box<[u32]>,
}

/// The sketches of one volume, in memory.
#[derive(Default)]
pub struct Sketches {
    /// The newest last.
    scopes: HashMap<Digest, Vec<Filed>>,
    bytes: usize,
}

struct Filed {
    entry: Digest,
    stored_ms: i64,
    vectors: Box<[Vector]>,
}

impl Vector {
    /// `None` if it has no direction.
    pub fn of(text: &str, embedding: &[f32]) -> Option<Vector> {
        let largest = embedding.iter().fold(0.0, |largest: f32, number| largest.max(number.abs()));
        let numbers = Box::<[i8]>::from_iter(embedding.iter().map(|number| (number / largest * 127.0).round() as i8));
        let squared_length = dot(&numbers, &numbers);
        let is_sound = numbers.len() <= DIMENSIONS_MAX && squared_length > 0;
        is_sound.then(|| Vector { numbers, squared_length, words: words(text) })
    }

    /// Whether two things have changed places around some words that both texts have. "From Paris to Rome" embeds
    /// almost as its reverse does. A clause that has only moved is no swap.
    fn is_swap_of(&self, other: &Vector) -> bool {
        has_pivot(&self.words, &other.words) || has_pivot(&other.words, &self.words)
    }

    fn cosine(&self, other: &Vector) -> f64 {
        if self.numbers.len() != other.numbers.len() {
            return -1.0;
        }
        let lengths = (f64::from(self.squared_length) * f64::from(other.squared_length)).sqrt();
        f64::from(dot(&self.numbers, &other.numbers)) / lengths
    }
}

impl Sketch {
    pub fn new(scope: Digest, vectors: Vec<Vector>) -> Sketch {
        Sketch { scope, vectors }
    }

    fn bytes(&self) -> usize {
        let bytes = |vector: &Vector| size_of::<Vector>() + vector.numbers.len() + size_of_val(&*vector.words);
        self.vectors.iter().map(bytes).sum::<usize>() + OVERHEAD_BYTES
    }
}

impl Sketches {
    pub fn add(&mut self, entry: Digest, stored_ms: i64, sketch: Sketch) {
        self.bytes += sketch.bytes();
        let scope = self.scopes.entry(sketch.scope).or_insert_with(|| Vec::with_capacity(1));
        scope.push(Filed { entry, stored_ms, vectors: sketch.vectors.into() });
    }

    /// For those that were added in no order.
    pub fn sort(&mut self) {
        self.scopes.values_mut().for_each(|scope| scope.sort_by_key(|filed| filed.stored_ms));
    }

    pub fn bytes(&self) -> u64 {
        self.bytes as u64
    }

    /// The most similar entry that `is_fresh`, and how similar, unless that is less than `above`. Two questions are as
    /// similar as their least similar pieces.
    pub fn nearest(&self, sketch: &Sketch, above: f64, is_fresh: impl Fn(i64) -> bool) -> Option<(Digest, f64)> {
        let newest = self.scopes.get(&sketch.scope)?.iter().rev().take(SEARCH_BYTES_MAX / sketch.bytes());
        let similarity = |filed: &Filed| {
            filed.vectors.iter().zip(&sketch.vectors).map(|(theirs, ours)| theirs.cosine(ours)).reduce(f64::min)
        };
        let rated = newest.filter(|filed| is_fresh(filed.stored_ms)).filter_map(|it| Some((it, similarity(it)?)));
        let mut near = Vec::from_iter(rated.filter(|&(_, similarity)| similarity >= above));
        near.sort_by(|a, b| b.1.total_cmp(&a.1));
        let has_swap =
            |it: &Filed| it.vectors.iter().zip(&sketch.vectors).any(|(theirs, ours)| ours.is_swap_of(theirs));
        let (filed, similarity) = near.into_iter().take(CANDIDATES_MAX).find(|(filed, _)| !has_swap(filed))?;
        Some((filed.entry, similarity))
    }
}

/// Whether both have a run of words whose two neighbours in `ours` are each on its other side in `theirs`.
fn has_pivot(ours: &[u32], theirs: &[u32]) -> bool {
    let is_pivot = |i: usize, j: usize| {
        let shared = ours[i..].iter().zip(&theirs[j..]).take_while(|(a, b)| a == b).count();
        let (before, after) = (&theirs[..j], &theirs[j + shared..]);
        let has_crossed = |word: &u32, from: &[u32], to: &[u32]| to.contains(word) && !from.contains(word);
        shared > 0
            && has_crossed(&ours[i - 1], before, after)
            && ours.get(i + shared).is_some_and(|word| has_crossed(word, after, before))
    };
    (1..ours.len()).any(|i| (1..theirs.len()).any(|j| ours[i - 1] != theirs[j - 1] && is_pivot(i, j)))
}

fn words(text: &str) -> Box<[u32]> {
    let hash = |word: &str| Sha256::digest(word)[..4].iter().fold(0, |hash, &byte| hash << 8 | u32::from(byte));
    let text = text.to_lowercase();
    let words = text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    words.take(WORDS_MAX).map(hash).collect()
}

/// Wrapping, since a check for overflow would keep it from being vectorised.
fn dot(first: &[i8], second: &[i8]) -> i32 {
    first.iter().zip(second).fold(0, |sum: i32, (&a, &b)| sum.wrapping_add(i32::from(a).wrapping_mul(i32::from(b))))
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn a_byte_a_dimension_moves_a_cosine_by_less_than_a_thousandth() {
        let mut random = StdRng::seed_from_u64(1);
        for noise in [0.01, 0.1, 0.3] {
            let first = Vec::from_iter((0..384).map(|_| random.random_range(-1f32..1.0).powi(3)));
            let second = Vec::from_iter(first.iter().map(|number| 5.0 * (number + random.random_range(-noise..noise))));
            let product = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(a * b)).sum::<f64>();
            let exact = product(&first, &second) / (product(&first, &first) * product(&second, &second)).sqrt();
            let [first, second] = [first, second].map(|embedding| Vector::of("", &embedding).unwrap());
            assert!((first.cosine(&second) - exact).abs() < 1e-3);
            assert_eq!(first.cosine(&first), 1.0);
        }
        assert!([&[][..], &[0.0], &[f32::NAN], &[f32::INFINITY, 1.0]].iter().all(|it| Vector::of("", it).is_none()));
    }

    #[test]
    fn words_may_come_and_go_and_move_but_not_be_swapped() {
        let of = |text| Vector::of(text, &[1.0]).unwrap();
        for (first, second, is_swap) in [
            ("Flights from Paris to Rome?", "any flights to take from paris to rome", false),
            ("Flights from Paris to Rome?", "Flights to Rome from Paris?", false),
            ("If the bike breaks, is the shop open?", "Is the shop open if the bike breaks?", false),
            ("How do I fix a flat tire?", "Flat tire: how I do fix it?", false),
            ("Flights from Paris to Rome?", "Flights from Rome to Paris?", true),
            ("Flights from Paris to Rome?", "Flights to Paris from Rome?", true),
            ("I want to fly from New York to Rome", "Can I fly from Rome to New York", true),
            ("From my savings to my card", "From my card to my savings", true),
            ("From savings to checking", "From my checking to my savings", true),
            ("Is steel much stronger than carbon?", "Is carbon much stronger than steel?", true),
        ] {
            let (ours, theirs) = (of(first), of(second));
            assert_eq!([ours.is_swap_of(&theirs), theirs.is_swap_of(&ours)], [is_swap; 2], "{second}");
        }
    }
}
