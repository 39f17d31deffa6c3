//! Operations that compute each row of their output on its own: embedding, norms, rotations and pooling.

use super::batch::Batch;
use super::linear::Linear;
use super::math;
use super::matrix::{Matrix, SharedRows};
use super::simd::{Kernel, Vector};
use crate::backend::Pooling;

/// Enough rows to be worth handing to another thread.
const TASK_ROWS: usize = 8;

pub trait RowKernel: Sync {
    fn compute<V: Vector>(&self, row: usize, output: &mut [f32]);
}

/// Runs a [`RowKernel`] over a whole matrix.
pub struct EachRow<'a, K> {
    pub kernel: &'a K,
    pub output: SharedRows<'a>,
}

impl<K> EachRow<'_, K> {
    pub fn tasks(&self) -> usize {
        self.output.rows().div_ceil(TASK_ROWS)
    }
}

impl<K: RowKernel> Kernel for EachRow<'_, K> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize) {
        for row in task * TASK_ROWS..self.output.rows().min((task + 1) * TASK_ROWS) {
            // SAFETY: the row belongs to this task alone.
            self.kernel.compute::<V>(row, unsafe { self.output.part(row, 0..self.output.columns()) });
        }
    }
}

/// Copies rows that lie end to end.
pub struct Unpadded<'a>(pub &'a [f32]);

impl RowKernel for Unpadded<'_> {
    #[inline(always)]
    fn compute<V: Vector>(&self, row: usize, output: &mut [f32]) {
        output.copy_from_slice(&self.0[row * output.len()..][..output.len()]);
    }
}

pub struct Embed<'a> {
    pub batch: &'a Batch,
    pub tokens: &'a Linear,
    pub positions: Option<&'a Linear>,
}

impl RowKernel for Embed<'_> {
    #[inline(always)]
    fn compute<V: Vector>(&self, row: usize, output: &mut [f32]) {
        output.fill(0.0);
        self.tokens.add_row_to(self.batch.tokens[row].0 as usize, output);
        if let Some(positions) = self.positions {
            positions.add_row_to(self.batch.positions[row], output);
        }
    }
}

pub struct RmsNorm<'a> {
    pub input: &'a Matrix,
    pub scale: &'a [f32],
    pub epsilon: f32,
}

impl RowKernel for RmsNorm<'_> {
    #[inline(always)]
    fn compute<V: Vector>(&self, row: usize, output: &mut [f32]) {
        let input = self.input.row(row);
        let factor = inverse_root_mean_square::<V>(input, self.epsilon);
        for ((output, input), scale) in output.iter_mut().zip(input).zip(self.scale) {
            *output = input * factor * scale;
        }
    }
}

/// Works in place.
pub struct RmsNormHeads<'a> {
    pub head_size: usize,
    pub scale: &'a [f32],
    pub epsilon: f32,
}

impl RowKernel for RmsNormHeads<'_> {
    #[inline(always)]
    fn compute<V: Vector>(&self, _row: usize, values: &mut [f32]) {
        for (head, scale) in values.chunks_exact_mut(self.head_size).zip(self.scale.chunks_exact(self.head_size)) {
            let factor = inverse_root_mean_square::<V>(head, self.epsilon);
            for (value, scale) in head.iter_mut().zip(scale) {
                *value = *value * factor * scale;
            }
        }
    }
}

pub struct LayerNorm<'a> {
    pub input: &'a Matrix,
    pub scale: &'a [f32],
    pub shift: &'a [f32],
    pub epsilon: f32,
}

impl RowKernel for LayerNorm<'_> {
    #[inline(always)]
    fn compute<V: Vector>(&self, row: usize, values: &mut [f32]) {
        let input = self.input.row(row);
        let mut sum = V::splat(0.0);
        for chunk in input.chunks(V::LANES) {
            sum = sum + V::load(chunk);
        }
        let mean = sum.sum_lanes() / values.len() as f32;
        for (value, input) in values.iter_mut().zip(input) {
            *value = input - mean;
        }
        let factor = inverse_root_mean_square::<V>(values, self.epsilon);
        for ((value, scale), shift) in values.iter_mut().zip(self.scale).zip(self.shift) {
            *value = *value * factor * scale + shift;
        }
    }
}

#[inline(always)]
fn inverse_root_mean_square<V: Vector>(values: &[f32], epsilon: f32) -> f32 {
    (sum_of_squares::<V>(values) / values.len() as f32 + epsilon).sqrt().recip()
}

#[inline(always)]
pub fn sum_of_squares<V: Vector>(values: &[f32]) -> f32 {
    let mut squares = V::splat(0.0);
    for chunk in values.chunks(V::LANES) {
        let chunk = V::load(chunk);
        squares = chunk.mul_add(chunk, squares);
    }
    squares.sum_lanes()
}

pub struct Rotations<'a> {
    pub batch: &'a Batch,
    pub frequencies: &'a [f32],
}

impl RowKernel for Rotations<'_> {
    #[inline(always)]
    fn compute<V: Vector>(&self, row: usize, output: &mut [f32]) {
        let (cosines, sines) = output.split_at_mut(self.frequencies.len());
        for ((cosine, sine), frequency) in cosines.iter_mut().zip(sines).zip(self.frequencies) {
            (*sine, *cosine) = (self.batch.positions[row] as f32 * frequency).sin_cos();
        }
    }
}

/// `ln Σ exp` of each row.
pub struct LogTotal<'a> {
    pub logits: &'a Matrix,
}

impl RowKernel for LogTotal<'_> {
    #[inline(always)]
    fn compute<V: Vector>(&self, row: usize, output: &mut [f32]) {
        let vectors = self.logits.row(row).chunks_exact(V::LANES);
        let rest = vectors.remainder();
        let mut peaks = V::splat(rest.iter().copied().fold(f32::NEG_INFINITY, f32::max));
        for logits in vectors.clone() {
            peaks = peaks.max(V::load(logits));
        }
        let (peak, mut totals) = (peaks.max_lane(), V::splat(0.0));
        for logits in vectors {
            totals = totals + math::exp(V::load(logits) - V::splat(peak));
        }
        output[0] = peak + (totals.sum_lanes() + rest.iter().map(|logit| (logit - peak).exp()).sum::<f32>()).ln();
    }
}

/// Has one row of output for each sequence.
pub struct PoolSequences<'a> {
    pub batch: &'a Batch,
    pub input: &'a Matrix,
    pub pooling: Pooling,
}

impl RowKernel for PoolSequences<'_> {
    #[inline(always)]
    fn compute<V: Vector>(&self, sequence: usize, output: &mut [f32]) {
        let rows = self.batch.sequences[sequence].clone();
        output.copy_from_slice(self.input.row(rows.start));
        let others = rows.clone().skip(1).map(|row| self.input.row(row));
        match self.pooling {
            Pooling::First => {}
            Pooling::Last => output.copy_from_slice(self.input.row(rows.end - 1)),
            Pooling::Mean => {
                others.for_each(|row| output.iter_mut().zip(row).for_each(|(sum, value)| *sum += value));
                output.iter_mut().for_each(|sum| *sum /= rows.len() as f32);
            }
            Pooling::Max => {
                others.for_each(|row| output.iter_mut().zip(row).for_each(|(max, &value)| *max = max.max(value)));
            }
        }
    }
}
