//! What adapters add to a linear layer: `input × Aᵀ × Bᵀ`, each for its own rows.
//!
//! The input is first *shrunk* by A to a few numbers a row. The layer's own tasks then *expand* those by B, while
//! their sums are at hand and before the activation. A row with no adapter is not touched. Every sum has one order,
//! whichever rows are taken with it.

use std::ops::Range;

use super::lora::{GROUP, Lora, overlap};
use super::packed::Linear;
use crate::backend::cpu::Cpu;
use crate::backend::cpu::matrix::{Matrix, SharedRows};
use crate::backend::cpu::simd::{Cache, Kernel, MAX_LANES, Vector, prefetch};

/// A task of shrinking takes so many rows, and a cache line of ranks.
const TASK_ROWS: usize = 16;
const TASK_RANKS: usize = MAX_LANES;

/// How far ahead of the multiplication A is fetched from memory, in words.
const AHEAD_WORDS: usize = 1024;

/// Consecutive rows that have the same adapter.
pub struct Run<'a> {
    pub rows: Range<usize>,
    pub lora: &'a Lora,
}

pub struct Deltas<'a> {
    /// In the order of their rows.
    runs: &'a [Run<'a>],
    shrunk: &'a Matrix,
}

/// Calls a method for the rows in tiles of four, two and one, with whether the weights are in sixteen bits.
macro_rules! in_tiles {
    ($rows:expr, $lora:expr, |$first:ident| $this:ident.$method:ident($($argument:expr),*)) => {
        let (mut $first, end) = ($rows.start, $rows.end);
        while $first < end {
            // Four rows of sums fit only in AVX-512's registers.
            $first += match (end - $first, $lora.is_narrow) {
                (4.., true) if V::LANES == 16 => $this.$method::<V, true, 4>($($argument),*),
                (4.., false) if V::LANES == 16 => $this.$method::<V, false, 4>($($argument),*),
                (2.., true) => $this.$method::<V, true, 2>($($argument),*),
                (2.., false) => $this.$method::<V, false, 2>($($argument),*),
                (_, true) => $this.$method::<V, true, 1>($($argument),*),
                (_, false) => $this.$method::<V, false, 1>($($argument),*),
            };
        }
    };
}

impl<'a> Deltas<'a> {
    /// `shrunk` is working space.
    pub fn shrink(cpu: &Cpu, input: &Matrix, layer: &Linear, runs: &'a [Run<'a>], shrunk: &'a mut Matrix) -> Self {
        let mut tasks = Vec::new();
        for Run { rows, lora } in runs {
            assert_eq!((lora.inputs, lora.lanes, lora.panels.len()), (input.columns(), layer.lanes, layer.panels()));
            for row in rows.clone().step_by(TASK_ROWS) {
                let run = || Run { rows: row..rows.end.min(row + TASK_ROWS), lora };
                tasks.extend((0..lora.ranks).step_by(TASK_RANKS).map(|rank| (run(), rank)));
            }
        }
        assert!(runs.is_sorted_by(|first, second| first.rows.end <= second.rows.start));
        shrunk.reshape(input.rows(), runs.iter().map(|run| run.lora.ranks).max().unwrap_or(0));
        cpu.run(tasks.len(), &Shrink { input, tasks: &tasks, shrunk: shrunk.share() });
        Self { runs, shrunk }
    }

    /// Asks for the weights that [`Deltas::add`] will need.
    #[inline(always)]
    pub(super) fn prefetch(&self, rows: &Range<usize>, panel: usize) {
        for Run { lora, .. } in self.among(rows) {
            for line in lora.steps(lora.panels[panel].steps.clone()).chunks(MAX_LANES) {
                prefetch(line.as_ptr(), Cache::L2);
            }
        }
    }

    /// Adds to the `sums` that these rows have in a panel.
    #[inline(always)]
    pub(super) fn add<V: Vector>(&self, rows: &Range<usize>, panel: usize, sums: &mut [[V; 2]]) {
        for Run { rows: own, lora } in self.among(rows) {
            let own = overlap(own, rows);
            in_tiles!(own, lora, |row| self.expand(lora, row, panel, &mut sums[row - rows.start..]));
        }
    }

    #[inline(always)]
    fn among(&self, rows: &Range<usize>) -> &[Run<'a>] {
        let later = &self.runs[self.runs.partition_point(|run| run.rows.end <= rows.start)..];
        &later[..later.partition_point(|run| run.rows.start < rows.end)]
    }

    /// Returns `R`.
    #[inline(always)]
    fn expand<V: Vector, const NARROW: bool, const R: usize>(
        &self,
        lora: &Lora,
        first: usize,
        panel: usize,
        sums: &mut [[V; 2]],
    ) -> usize {
        let (panel, mut deltas) = (&lora.panels[panel], [[V::splat(0.0); 2]; R]);
        let (weights, depth) = (lora.steps(panel.steps.clone()), panel.steps.len());
        let shrunk: [[&[f32]; 2]; R] =
            std::array::from_fn(|row| panel.first_ranks.map(|rank| &self.shrunk.row(first + row)[rank..][..depth]));
        for step in 0..depth {
            // SAFETY: `weights` has `depth` steps.
            let [left, right] = unsafe { read_step::<V, NARROW>(weights, step) };
            for (delta, shrunk) in deltas.iter_mut().zip(&shrunk) {
                delta[0] = V::splat(shrunk[0][step]).mul_add(left, delta[0]);
                delta[1] = V::splat(shrunk[1][step]).mul_add(right, delta[1]);
            }
        }
        for (sum, delta) in sums[..R].iter_mut().zip(&deltas) {
            *sum = [sum[0] + delta[0], sum[1] + delta[1]];
        }
        R
    }
}

struct Shrink<'a> {
    input: &'a Matrix,
    /// Each with its first rank.
    tasks: &'a [(Run<'a>, usize)],
    shrunk: SharedRows<'a>,
}

impl Kernel for Shrink<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize) {
        let (Run { rows, lora }, first) = &self.tasks[task];
        for rank in (*first..lora.ranks.min(first + TASK_RANKS)).step_by(GROUP) {
            // SAFETY: these ranks of these rows belong to this task alone.
            unsafe {
                in_tiles!(rows, lora, |row| self.tile(lora, row, rank));
            }
        }
    }
}

impl Shrink<'_> {
    /// Returns `R`.
    ///
    /// # Safety
    /// Nothing else may use the group of ranks that starts at `rank`, in the `R` rows from `first`.
    #[inline(always)]
    unsafe fn tile<V: Vector, const NARROW: bool, const R: usize>(
        &self,
        lora: &Lora,
        first: usize,
        rank: usize,
    ) -> usize {
        let (width, zero) = (2 * V::LANES, V::splat(0.0));
        let (whole, chunks) = (lora.inputs / width, lora.inputs.div_ceil(width));
        let weights = lora.steps(rank * chunks..(rank + GROUP) * chunks);
        let rows: [&[f32]; R] = std::array::from_fn(|row| self.input.row(first + row));
        let (mut sums, mut inputs) = ([[zero; GROUP]; R], [[zero; 2]; R]);
        // SAFETY: each row has `whole` chunks and `weights` has `chunks` groups of steps. The caller vouches for the
        // output.
        unsafe {
            for chunk in 0..whole {
                for (input, row) in inputs.iter_mut().zip(&rows) {
                    let at = row.as_ptr().add(chunk * width);
                    *input = [V::read(at), V::read(at.add(V::LANES))];
                }
                add_group::<V, NARROW, R>(&mut sums, &inputs, weights, chunk);
            }
            if whole < chunks {
                for (input, row) in inputs.iter_mut().zip(&rows) {
                    let rest = &row[whole * width..];
                    *input = [V::load(rest), V::load(&rest[rest.len().min(V::LANES)..])];
                }
                add_group::<V, NARROW, R>(&mut sums, &inputs, weights, whole);
            }
            for (row, sums) in sums.iter().enumerate() {
                let output = self.shrunk.part(first + row, rank..rank + GROUP);
                output.copy_from_slice(&[
                    sums[0].sum_lanes(),
                    sums[1].sum_lanes(),
                    sums[2].sum_lanes(),
                    sums[3].sum_lanes(),
                ]);
            }
        }
        R
    }
}

/// # Safety
/// `weights` must have `chunk + 1` groups of steps.
#[inline(always)]
unsafe fn add_group<V: Vector, const NARROW: bool, const R: usize>(
    sums: &mut [[V; GROUP]; R],
    inputs: &[[V; 2]; R],
    weights: &[f32],
    chunk: usize,
) {
    for rank in 0..GROUP {
        // SAFETY: the caller vouches for the step.
        let [left, right] = unsafe { read_step::<V, NARROW>(weights, chunk * GROUP + rank) };
        for (sums, input) in sums.iter_mut().zip(inputs) {
            sums[rank] = input[1].mul_add(right, input[0].mul_add(left, sums[rank]));
        }
    }
    let words = GROUP * V::LANES * if NARROW { 1 } else { 2 };
    for line in 0..words / MAX_LANES {
        prefetch(weights.as_ptr().wrapping_add(chunk * words + line * MAX_LANES + AHEAD_WORDS), Cache::L2);
    }
}

/// # Safety
/// `weights` must have `step + 1` steps.
#[inline(always)]
unsafe fn read_step<V: Vector, const NARROW: bool>(weights: &[f32], step: usize) -> [V; 2] {
    // SAFETY: the caller vouches for the step.
    unsafe {
        if NARROW {
            let pairs = V::read(weights.as_ptr().add(step * V::LANES));
            [pairs.first_of_pairs(), pairs.second_of_pairs()]
        } else {
            let at = weights.as_ptr().add(2 * step * V::LANES);
            [V::read(at), V::read(at.add(V::LANES))]
        }
    }
}
