//! Attention of a few queries over one head's keys and values, shared by decoders and encoders.
//!
//! A score sums over dimensions in order, and an output sums over tokens in order, each in a lane of its own. Tokens
//! that a query may not see get a weight of exactly zero. So a query's result does not depend on its neighbours.

pub mod full;
pub mod paged;
mod sheet;

use std::array;
use std::ops::Range;

use sheet::{Element, Sheet};

use super::math;
use super::matrix::{Matrix, SharedRows};
use super::simd::{MAX_LANES, Vector};
use crate::backend::Heads;
use crate::types::PAGE_TOKENS;

/// How many queries share each read of a key or a value.
const TILE_QUERIES: usize = 6;

/// One key-value head of one sequence, and the rows whose queries attend to it.
struct Attend<'a, Sheets, Visible> {
    heads: Heads,
    key_value_head: usize,
    rows: Range<usize>,
    queries: &'a Matrix,
    /// Gives the sheet that holds a page of the sequence.
    sheets: Sheets,
    /// Gives how many tokens a row sees. It never falls from one row to the next.
    visible: Visible,
    output: &'a SharedRows<'a>,
}

/// One head of one row.
struct Query {
    row: usize,
    columns: Range<usize>,
    visible: usize,
}

/// The scratch space needed to attend over `tokens`.
fn score_words(tokens: usize) -> usize {
    TILE_QUERIES * tokens.next_multiple_of(2 * MAX_LANES)
}

impl<'a, E, Sheets, Visible> Attend<'a, Sheets, Visible>
where
    E: Element + 'a,
    Sheets: Fn(usize) -> &'a [E],
    Visible: Fn(usize) -> usize,
{
    /// # Safety
    /// Nothing else may be using these rows of the output in the columns of this key-value head's queries.
    #[inline(always)]
    unsafe fn run<V: Vector>(&self, scores: &mut [f32]) {
        let count = self.rows.len() * self.heads.query / self.heads.key_value;
        for first in (0..count).step_by(TILE_QUERIES) {
            let tile = first..count.min(first + TILE_QUERIES);
            // SAFETY: passed on from the caller.
            unsafe {
                if tile.len() <= TILE_QUERIES / 2 {
                    self.run_tile::<V, { TILE_QUERIES / 2 }>(tile, scores);
                } else {
                    self.run_tile::<V, TILE_QUERIES>(tile, scores);
                }
            }
        }
    }

    #[inline(always)]
    fn query(&self, index: usize) -> Query {
        let group = self.heads.query / self.heads.key_value;
        let (row, head) = (self.rows.start + index / group, self.key_value_head * group + index % group);
        Query { row, columns: head * self.heads.size..(head + 1) * self.heads.size, visible: (self.visible)(row) }
    }

    #[inline(always)]
    unsafe fn run_tile<V: Vector, const R: usize>(&self, tile: Range<usize>, scores: &mut [f32]) {
        // A short tile repeats its last query, which then writes the same result again.
        let queries: [Query; R] = array::from_fn(|nth| self.query((tile.start + nth).min(tile.end - 1)));
        let tokens = queries[R - 1].visible;
        let stride = tokens.next_multiple_of(2 * MAX_LANES);
        let scores = &mut scores[..R * stride];

        self.score::<V, R>(&queries, tokens, scores);
        let scale = (self.heads.size as f32).sqrt().recip();
        let mut totals = [0.0; R];
        for ((query, scores), total) in queries.iter().zip(scores.chunks_exact_mut(stride)).zip(&mut totals) {
            *total = exponentiate::<V>(scores, query.visible, scale);
        }

        for start in (0..self.heads.size).step_by(2 * V::LANES) {
            let sums = self.mix::<V, R>(scores, tokens, start);
            for ((query, sums), total) in queries.iter().zip(sums).zip(totals) {
                // SAFETY: the caller vouches for this head's columns.
                let output = unsafe { self.output.part(query.row, query.columns.clone()) };
                for (output, sum) in output[start..].chunks_mut(V::LANES).zip(sums) {
                    (sum * V::splat(total.recip())).store(output);
                }
            }
        }
    }

    /// Fills each query's row of `scores` with its dot product with each key. Past `tokens` it is arbitrary.
    #[inline(always)]
    fn score<V: Vector, const R: usize>(&self, queries: &[Query; R], tokens: usize, scores: &mut [f32]) {
        let (size, stride) = (self.heads.size, scores.len() / R);
        let factors = queries.each_ref().map(|query| &self.queries.row(query.row)[query.columns.clone()]);
        for first in (0..tokens).step_by(2 * V::LANES) {
            let second = if first + V::LANES < tokens { first + V::LANES } else { first };
            let keys = [first, second].map(|token| &(self.sheets)(token / PAGE_TOKENS)[token % PAGE_TOKENS..]);
            let mut sums = [[V::splat(0.0); 2]; R];
            add_products(&mut sums, factors, keys, PAGE_TOKENS, size);
            for (nth, [left, right]) in sums.into_iter().enumerate() {
                left.store(&mut scores[nth * stride + first..]);
                right.store(&mut scores[nth * stride + first + V::LANES..]);
            }
        }
    }

    /// Sums two vectors of each value, from dimension `start`, under each query's row of `weights`.
    #[inline(always)]
    fn mix<V: Vector, const R: usize>(&self, weights: &[f32], tokens: usize, start: usize) -> [[V; 2]; R] {
        let (sheet, stride) = (Sheet { head_size: self.heads.size }, weights.len() / R);
        let second = if start + V::LANES < self.heads.size { start + V::LANES } else { start };
        let mut sums = [[V::splat(0.0); 2]; R];
        for first in (0..tokens).step_by(PAGE_TOKENS) {
            let values = &(self.sheets)(first / PAGE_TOKENS)[sheet.values_start()..];
            let factors = array::from_fn(|nth| &weights[nth * stride + first..]);
            let steps = PAGE_TOKENS.min(tokens - first);
            add_products(&mut sums, factors, [&values[start..], &values[second..]], sheet.value_stride(), steps);
        }
        sums
    }
}

/// `sums[r][c] += Σ factors[r][step] × the vector at vectors[c][step × stride]`.
#[inline(always)]
fn add_products<V: Vector, E: Element, const R: usize>(
    sums: &mut [[V; 2]; R],
    factors: [&[f32]; R],
    vectors: [&[E]; 2],
    stride: usize,
    steps: usize,
) {
    assert!(factors.iter().all(|factors| factors.len() >= steps));
    assert!(vectors.iter().all(|vectors| vectors.len() + stride >= steps * stride + V::LANES));
    for step in 0..steps {
        // SAFETY: the lengths were checked above.
        unsafe {
            let left: V = E::read(vectors[0].as_ptr().add(step * stride));
            let right: V = E::read(vectors[1].as_ptr().add(step * stride));
            for (sums, factors) in sums.iter_mut().zip(&factors) {
                let factor = V::splat(*factors.get_unchecked(step));
                *sums = [factor.mul_add(left, sums[0]), factor.mul_add(right, sums[1])];
            }
        }
    }
}

/// Turns the first `visible` scores into softmax's numerators and the rest into zero, and returns the denominator.
#[inline(always)]
fn exponentiate<V: Vector>(scores: &mut [f32], visible: usize, scale: f32) -> f32 {
    let whole_vectors = visible.next_multiple_of(V::LANES);
    scores[visible..whole_vectors].fill(f32::NEG_INFINITY);
    let mut highest = V::splat(f32::NEG_INFINITY);
    for chunk in scores[..whole_vectors].chunks_exact(V::LANES) {
        highest = highest.max(V::load(chunk));
    }
    let highest = V::splat(highest.max_lane());
    let mut total = V::splat(0.0);
    for chunk in scores[..whole_vectors].chunks_exact_mut(V::LANES) {
        let weight = math::exp((V::load(chunk) - highest) * V::splat(scale));
        weight.store(chunk);
        total = total + weight;
    }
    scores[visible..].fill(0.0);
    total.sum_lanes()
}
