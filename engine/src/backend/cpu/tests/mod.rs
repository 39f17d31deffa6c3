//! Each kernel, on each instruction set that this processor has, against plain arithmetic in f64.

mod attention;
mod linear;
mod rows;

use candle_core::{Device, Tensor};
use half::bf16;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::backend::Activation;

type Rows = Vec<Vec<f32>>;

const PRECISIONS: [Precision; 2] = [Precision::F32, Precision::Bf16];

fn every_cpu() -> impl Iterator<Item = Cpu> {
    Isa::available().into_iter().map(|isa| Cpu::with_isa(3, isa).unwrap())
}

/// Numbers between -1 and 1.
fn random(seed: u64, rows: usize, columns: usize) -> Rows {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..rows).map(|_| (0..columns).map(|_| rng.random_range(-1.0..1.0)).collect()).collect()
}

/// Builds the matrix over stale NaNs, which show if a kernel reads outside it.
fn matrix(rows: &[Vec<f32>]) -> Matrix {
    let mut matrix = Matrix::default();
    matrix.reshape(rows.len() + 1, rows[0].len().next_multiple_of(2) + 32);
    (0..matrix.rows()).for_each(|row| matrix.row_mut(row).fill(f32::NAN));
    matrix.reshape(rows.len(), rows[0].len());
    rows.iter().enumerate().for_each(|(index, row)| matrix.row_mut(index).copy_from_slice(row));
    matrix
}

fn read(matrix: &Matrix) -> Rows {
    (0..matrix.rows()).map(|row| matrix.row(row).to_vec()).collect()
}

fn weights(rows: Rows, bias: Option<Vec<f32>>, activation: Activation) -> LinearWeights {
    LinearWeights { weights: Tensor::new(rows, &Device::Cpu).unwrap(), bias, activation }
}

fn rounded(value: f32, precision: Precision) -> f64 {
    if precision == Precision::Bf16 { bf16::from_f32(value).into() } else { value.into() }
}

/// How a layer's weights are expected to be rounded. The finer rounding of fixed point is left to [`tolerance`].
fn weight_precision(cpu: &Cpu, precision: Precision) -> Precision {
    if cpu.sixteen_bits == Format::Fixed { Precision::F32 } else { precision }
}

fn tolerance(cpu: &Cpu, precision: Precision) -> f64 {
    if weight_precision(cpu, precision) == precision { 2e-5 } else { 3e-3 }
}

#[track_caller]
fn assert_close(found: &[Vec<f32>], expected: &[Vec<f64>], tolerance: f64, case: &str) {
    assert_eq!(found.len(), expected.len(), "{case}");
    for (row, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found.len(), expected.len(), "{case}");
        for (column, (&found, expected)) in found.iter().zip(expected).enumerate() {
            let close = (f64::from(found) - expected).abs() <= tolerance * expected.abs().max(1.0);
            assert!(close, "{case}: {found} instead of {expected} at row {row}, column {column}");
        }
    }
}

fn bits(rows: &[Vec<f32>]) -> Vec<u32> {
    rows.iter().flatten().map(|value| value.to_bits()).collect()
}
