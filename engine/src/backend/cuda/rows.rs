//! Launches the kernels that take a row at a time, once their shapes are known to fit.

use super::batch::Batch;
use super::linear::Linear;
use super::memory::{ALIGNMENT, Address, Buffer, Matrix, padded};
use super::queue::{Grid, Queue};
use super::transfer::Transfers;
use crate::backend::{Mask, Norm, Pooling};
use crate::types::Precision;

const WARP: usize = 32;
const BLOCK_THREADS_MAX: usize = 1024;
/// What `NORM_ROUNDS` in `rows.cuh` allows.
pub const NORM_COLUMNS_MAX: usize = 2 * BLOCK_THREADS_MAX * ALIGNMENT;

pub fn embed(queue: &Queue, batch: &Batch, words: &Linear, places: Option<&Linear>, output: &mut Matrix) {
    let (layout, bounds) = (batch.layout(), batch.bounds);
    assert!(bounds.vocabulary <= words.outputs && words.precision == output.precision);
    assert!(places.is_none_or(|places| {
        bounds.context_tokens <= places.outputs && (places.inputs, places.precision) == (words.inputs, Precision::F32)
    }));
    output.reshape(layout.rows(), words.inputs);
    let places = Address::of(places.map(|places| &places.weights));
    // SAFETY: the batch's tokens and positions are within its bounds, and those within the tables.
    unsafe {
        queue.launch(
            &format!("embed_{}", output.precision),
            Grid::eights(padded(output.rows()), output.columns()),
            &[
                &output.argument(),
                &layout.tokens.address,
                &layout.positions.address,
                &batch.drawn.address,
                &words.weights.address,
                &places,
            ],
        );
    }
}

/// If it `adds`, then `normed` holds what to add to `residual` first.
pub fn norm(queue: &Queue, residual: &Matrix, adds: bool, norm: &Norm<Buffer>, normed: &Matrix) {
    let (rows, columns) = (residual.rows(), residual.columns());
    assert_eq!((normed.rows(), normed.columns(), normed.precision), (rows, columns, residual.precision));
    assert!(columns.is_multiple_of(ALIGNMENT) && columns <= NORM_COLUMNS_MAX);
    assert!(norm.shift.iter().chain([&norm.scale]).all(|vector| vector.len == columns));
    let threads = (columns / ALIGNMENT).next_multiple_of(WARP).min(BLOCK_THREADS_MAX);
    let (adds, shift) = (u32::from(adds), Address::of(norm.shift.as_ref()));
    // SAFETY: the matrices and the vectors have the same width.
    unsafe {
        queue.launch(
            &format!("add_and_norm_{}", residual.precision),
            Grid::per_row(padded(rows), threads),
            &[&residual.argument(), &normed.argument(), &adds, &norm.scale.address, &shift, &norm.epsilon],
        );
    }
}

pub fn rotations(queue: &Queue, batch: &Batch, frequencies: &Buffer, output: &mut Matrix) {
    let layout = batch.layout();
    assert_eq!(output.precision, Precision::F32);
    output.reshape(layout.rows(), 2 * frequencies.len);
    let grid = Grid::per_row(padded(output.rows()), frequencies.len);
    // SAFETY: there is a position for each row, and a frequency for each thread.
    unsafe { queue.launch("rotations", grid, &[&output.argument(), &layout.positions.address, &frequencies.address]) };
}

pub fn pool(queue: &Queue, batch: &Batch, input: &Matrix, pooling: Pooling, output: &mut Matrix) {
    let layout = batch.layout();
    assert_eq!((input.rows(), input.precision), (layout.rows(), output.precision));
    output.reshape(layout.sequences(), input.columns());
    // SAFETY: the input has the batch's rows. `rows.cuh` lists the poolings in the same order.
    unsafe {
        queue.launch(
            &format!("pool_{}", output.precision),
            Grid::eights(padded(output.rows()), output.columns()),
            &[&input.argument(), &output.argument(), &layout.starts.address, &(pooling as u32)],
        );
    }
}

pub fn log_totals(queue: &Queue, logits: &Matrix, totals: &mut Matrix) {
    assert_eq!([logits.precision, totals.precision], [Precision::F32; 2]);
    totals.reshape(logits.rows(), 1);
    let grid = Grid::per_row(padded(logits.rows()), BLOCK_THREADS_MAX);
    // SAFETY: both have these rows.
    unsafe { queue.launch("log_totals", grid, &[&logits.argument(), &totals.argument()]) };
}

pub fn restrict(queue: &Queue, transfers: &Transfers, batch: &Batch, masks: &[Mask], logits: &mut Matrix) {
    let words_each = logits.columns().div_ceil(32);
    let mut words = Vec::with_capacity(masks.len() * (1 + words_each));
    for mask in masks {
        assert!(mask.span < logits.rows());
        words.push(mask.span as u32);
        words.extend(&mask.allowed[..words_each]);
    }
    assert!(words.len() <= batch.masks.len && logits.precision == Precision::F32);
    // SAFETY: the words fit, and name rows that the logits have.
    unsafe {
        transfers.upload(bytemuck::cast_slice(&words), batch.masks.address);
        queue.launch(
            "restrict",
            Grid::eights(masks.len(), logits.columns()),
            &[&logits.argument(), &batch.masks.address],
        );
    }
}

/// Leaves the tokens in the batch's `drawn`.
pub fn sample(queue: &Queue, batch: &Batch, logits: &Matrix, log_totals: &Matrix) {
    let layout = batch.layout();
    assert_eq!((logits.rows(), logits.precision), (layout.sequences(), Precision::F32));
    // A replayed step leaves the totals with the rows of an earlier one.
    assert!(log_totals.has_room_for(logits.rows()) && log_totals.precision == Precision::F32);
    let grid = Grid::per_row(logits.rows(), BLOCK_THREADS_MAX);
    // SAFETY: there is a draw, a total, and room for a token, for each row.
    unsafe {
        queue.launch(
            "sample",
            grid,
            &[&logits.argument(), &log_totals.argument(), &layout.draws.address, &batch.drawn.address],
        )
    };
}
