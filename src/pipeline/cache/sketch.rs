//! A question as it is compared with others, and the search for the most similar.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// So that a sum of products fits an `i32`.
const DIMENSIONS_MAX: usize = 1 << 14;
/// A search reads at most so many bytes of a scope's newest vectors, since exact look-ups wait behind it.
const SEARCH_BYTES_MAX: usize = 16 << 20;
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
    /// A hash of each word that its text has once, in order.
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
        is_sound.then(|| Vector { numbers, squared_length, words: single_words(text) })
    }

    /// Whether the words that both have are in one order. "From Paris to Rome" embeds almost as its reverse does.
    fn agrees_with(&self, other: &Vector) -> bool {
        self.words.iter().filter_map(|word| other.words.iter().position(|theirs| theirs == word)).is_sorted()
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
        let rate = |filed: &Filed| {
            let pairs = || filed.vectors.iter().zip(&sketch.vectors);
            let similarity = pairs().map(|(theirs, ours)| theirs.cosine(ours)).reduce(f64::min)?;
            let is_near = similarity >= above && pairs().all(|(theirs, ours)| theirs.agrees_with(ours));
            is_near.then_some((filed.entry, similarity))
        };
        let rated = newest.filter(|filed| is_fresh(filed.stored_ms)).filter_map(rate);
        rated.reduce(|best, next| if next.1 > best.1 { next } else { best })
    }
}

fn single_words(text: &str) -> Box<[u32]> {
    let (text, mut counts) = (text.to_lowercase(), HashMap::<&str, u32>::new());
    let words = || text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    words().for_each(|word| *counts.entry(word).or_default() += 1);
    let hash = |word: &str| Sha256::digest(word)[..4].iter().fold(0, |hash, &byte| hash << 8 | u32::from(byte));
    words().filter(|word| counts[word] == 1).map(hash).collect()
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
    fn words_may_come_and_go_but_not_change_places() {
        let of = |text| Vector::of(text, &[1.0]).unwrap();
        let asked = of("Flights from Paris to Rome?");
        assert!(asked.agrees_with(&of("any flights to take from paris to rome")));
        assert!(!asked.agrees_with(&of("Flights from Rome to Paris?")));
    }
}
