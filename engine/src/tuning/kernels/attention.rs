//! Causal attention over a tree of tokens, forward and backward, one query head at a time.
//!
//! The tree is walked depth first. The keys and values on the *path* from the root are a stack, so those of a shared
//! prefix are gathered once, and collect the gradients of all their descendants before they are popped.

use std::ops::Range;

use super::product::{Product, View};
use super::rows::{dot, exponentiate, multiply};
use super::{Cores, Vectorised};
use crate::backend::cpu::simd::{MAX_LANES, Vector};

/// How many queries' scores are held at once.
const QUERIES: usize = 32;

/// Rows that go on from the first `position` tokens of the path that the branch before it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Branch {
    pub position: usize,
    pub rows: Range<usize>,
}

/// One query head's part of every row.
pub struct Head<'a> {
    pub cores: &'a Cores,
    pub branches: &'a [Branch],
    pub size: usize,
    pub queries: View<'a>,
    pub keys: View<'a>,
    pub values: View<'a>,
}

impl Head<'_> {
    /// Adds to `output`, which has rows of this head alone.
    pub fn forward(&self, output: &mut [f32]) {
        let (size, room) = (self.size, self.room());
        let (mut keys, mut values) = (Stack::by_dimension(size, room), Stack::by_token(size, room));
        let mut weights = vec![0.0; QUERIES * room];
        for branch in self.branches {
            keys.push(branch, self.keys);
            values.push(branch, self.values);
            for block in branch.blocks() {
                let weights = self.weigh(&block, &keys, &mut weights);
                self.add(block.visible(weights), values.rows(&block), &mut output[block.rows.start * size..]);
            }
        }
    }

    /// From the `gradient` of the output, fills those of the queries, keys and values, which start as zeros.
    pub fn backward(&self, gradient: View, [of_queries, of_keys, of_values]: [&mut [f32]; 3]) {
        let (size, room) = (self.size, self.room());
        let [mut key_columns, mut value_columns] = [(); 2].map(|()| Stack::by_dimension(size, room));
        let mut keys = Stack::by_token(size, room);
        let [mut weights, mut slopes] = [(); 2].map(|()| vec![0.0; QUERIES * room]);
        let mut owed = Owed { size, path: Vec::new(), keys: vec![0.0; room * size], values: vec![0.0; room * size] };
        for branch in self.branches {
            owed.settle(branch.position, of_keys, of_values);
            owed.path.extend(branch.rows.clone());
            key_columns.push(branch, self.keys);
            keys.push(branch, self.keys);
            value_columns.push(branch, self.values);
            for block in branch.blocks() {
                let (queries, gradient) = (self.queries.rows(block.rows.clone()), gradient.rows(block.rows.clone()));
                let weights = self.weigh(&block, &key_columns, &mut weights);
                let slopes = self.score(&block, gradient, &value_columns, &mut slopes);
                self.cores.compute(SoftmaxBackward { width: block.width(), scale: self.scale(), weights, slopes });
                self.add(block.visible(slopes), keys.rows(&block), &mut of_queries[block.rows.start * size..]);
                self.add(block.visible(slopes).transposed(), queries, &mut owed.keys);
                self.add(block.visible(weights).transposed(), gradient, &mut owed.values);
            }
        }
        owed.settle(0, of_keys, of_values);
    }

    /// For the longest path. With an odd number of cache lines, rows this far apart fall in different sets.
    fn room(&self) -> usize {
        let longest = self.branches.iter().map(|branch| branch.position + branch.rows.len()).max().unwrap_or(0);
        (longest.div_ceil(MAX_LANES) | 1) * MAX_LANES
    }

    fn scale(&self) -> f32 {
        (self.size as f32).sqrt().recip()
    }

    fn add(&self, left: View, right: View, sum: &mut [f32]) {
        self.cores.compute(Product { left, right, sum, stride: self.size });
    }

    /// The dot products of the block's rows in `left` with the path.
    fn score<'s>(&self, block: &Block, left: View, path: &Stack, space: &'s mut [f32]) -> &'s mut [f32] {
        let scores = &mut space[..block.rows.len() * block.width()];
        scores.fill(0.0);
        let right = View::new(&path.numbers, path.dimension_step).columns(0..block.width());
        self.cores.compute(Product { left, right, sum: scores, stride: block.width() });
        scores
    }

    /// How much each query of the block attends to each token of the path.
    fn weigh<'s>(&self, block: &Block, keys: &Stack, space: &'s mut [f32]) -> &'s [f32] {
        let scores = self.score(block, self.queries.rows(block.rows.clone()), keys, space);
        self.cores.compute(CausalSoftmax { block, scale: self.scale(), scores });
        scores
    }
}

/// A few queries of a branch, the first of them at `position`.
struct Block {
    position: usize,
    rows: Range<usize>,
}

impl Branch {
    fn blocks(&self) -> impl Iterator<Item = Block> {
        self.rows.clone().step_by(QUERIES).map(|start| Block {
            position: self.position + start - self.rows.start,
            rows: start..self.rows.end.min(start + QUERIES),
        })
    }
}

impl Block {
    fn end(&self) -> usize {
        self.position + self.rows.len()
    }

    /// Of its rows of scores: whole vectors.
    fn width(&self) -> usize {
        self.end().next_multiple_of(MAX_LANES)
    }

    fn visible<'a>(&self, scores: &'a [f32]) -> View<'a> {
        View::new(scores, self.width()).columns(0..self.end())
    }
}

/// The path's keys or values.
struct Stack {
    numbers: Vec<f32>,
    token_step: usize,
    dimension_step: usize,
}

impl Stack {
    fn by_token(size: usize, room: usize) -> Self {
        Self { numbers: vec![0.0; size * room], token_step: size, dimension_step: 1 }
    }

    fn by_dimension(size: usize, room: usize) -> Self {
        Self { numbers: vec![0.0; size * room], token_step: 1, dimension_step: room }
    }

    fn push(&mut self, branch: &Branch, source: View) {
        for (position, row) in (branch.position..).zip(branch.rows.clone()) {
            let (places, row) = (&mut self.numbers[position * self.token_step..], source.row(row));
            match self.dimension_step {
                1 => places[..row.len()].copy_from_slice(row),
                step => row.iter().enumerate().for_each(|(dimension, &number)| places[dimension * step] = number),
            }
        }
    }

    /// Those that the block can see, of a stack that is by token.
    fn rows(&self, block: &Block) -> View<'_> {
        View::new(&self.numbers, self.token_step).rows(0..block.end())
    }
}

/// The gradients of the path's keys and values so far, by position.
struct Owed {
    size: usize,
    path: Vec<usize>,
    keys: Vec<f32>,
    values: Vec<f32>,
}

impl Owed {
    /// Pops all but `kept` tokens, and moves their gradients to their rows.
    fn settle(&mut self, kept: usize, of_keys: &mut [f32], of_values: &mut [f32]) {
        let size = self.size;
        for (position, row) in (kept..).zip(self.path.drain(kept..)) {
            for (owed, settled) in [(&mut self.keys, &mut *of_keys), (&mut self.values, &mut *of_values)] {
                owed[position * size..][..size].swap_with_slice(&mut settled[row * size..][..size]);
            }
        }
    }
}

struct CausalSoftmax<'a> {
    block: &'a Block,
    scale: f32,
    scores: &'a mut [f32],
}

impl Vectorised for CausalSoftmax<'_> {
    #[inline(always)]
    fn compute<V: Vector>(self) {
        for (position, row) in (self.block.position..).zip(self.scores.chunks_exact_mut(self.block.width())) {
            // Whole vectors are quicker, and what this adds to the sum is lost in rounding.
            let whole = (position + 1).next_multiple_of(V::LANES);
            row[position + 1..whole].fill(f32::MIN);
            let (_, total) = exponentiate::<V>(&mut row[..whole], self.scale);
            multiply(&mut row[..whole], total.recip());
            row[position + 1..].fill(0.0);
        }
    }
}

/// Turns the gradients of the weights into those of the scores.
struct SoftmaxBackward<'a> {
    width: usize,
    scale: f32,
    weights: &'a [f32],
    slopes: &'a mut [f32],
}

impl Vectorised for SoftmaxBackward<'_> {
    #[inline(always)]
    fn compute<V: Vector>(self) {
        for (slopes, weights) in self.slopes.chunks_exact_mut(self.width).zip(self.weights.chunks_exact(self.width)) {
            let mean = dot::<V>(slopes, weights);
            for (slope, weight) in slopes.iter_mut().zip(weights) {
                *slope = (*slope - mean) * weight * self.scale;
            }
        }
    }
}
