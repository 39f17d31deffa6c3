//! The innermost loop: a few rows times one panel, with every sum in a register.
//!
//! Each sum runs through the inputs in order, in a lane of its own, so it cannot depend on the rows beside it.

use std::array;
use std::hint::black_box;

use crate::backend::cpu::simd::{Cache, Vector, prefetch};

/// The most rows that any instruction set takes at once.
pub const MAX_ROWS: usize = 12;

/// The most rows whose addresses fit in the general registers.
const ROWS_IN_REGISTERS: usize = 8;

/// How far ahead of the multiplication weights are brought from L2 to L1, in words.
const NEAR_WORDS: usize = 256;

/// Where a tile's operands are.
#[derive(Clone, Copy)]
pub struct Tile {
    pub input: *const f32,
    pub input_stride: usize,
    pub rows: usize,
    /// How many pairs of inputs to run through.
    pub pairs: usize,
    pub weights: *const f32,
    /// Room for the panel in f32, for [`Widen`] to keep it in.
    pub widened: *mut f32,
    /// This tile's share of the next panel, which it fetches from memory at `upcoming_step` bytes per pair.
    pub upcoming: *const u8,
    pub upcoming_step: usize,
}

/// Where each row of a tile's input starts.
type Rows<const R: usize> = [*const f32; R];

/// A way to multiply one pair of inputs by its weights.
pub trait Product {
    /// # Safety
    /// The tile's pointers must cover `R` rows and this pair, in the formats that the product names.
    unsafe fn add<V: Vector, const R: usize>(sums: &mut [[V; 2]; R], rows: &Rows<R>, tile: &Tile, pair: usize);
}

/// f32 inputs and f32 weights.
pub struct Plain;

/// f32 inputs and bf16 weights. Widening competes with multiplying for the processor, so with `KEEP` the result is
/// stored, and the panel's other tiles take it through [`Plain`]. It is exact, so both give the same bits.
pub struct Widen<const KEEP: bool>;

/// Pairs on both sides: of bf16, or with `INTEGERS` of i16, whose sums are then i32.
pub struct Dot<const INTEGERS: bool>;

impl Product for Plain {
    #[inline(always)]
    unsafe fn add<V: Vector, const R: usize>(sums: &mut [[V; 2]; R], rows: &Rows<R>, tile: &Tile, pair: usize) {
        for index in [2 * pair, 2 * pair + 1] {
            // SAFETY: the caller vouches for the pair.
            unsafe { add_column(sums, rows, index, read_weights(tile, index)) };
        }
    }
}

impl<const KEEP: bool> Product for Widen<KEEP> {
    #[inline(always)]
    unsafe fn add<V: Vector, const R: usize>(sums: &mut [[V; 2]; R], rows: &Rows<R>, tile: &Tile, pair: usize) {
        // SAFETY: the caller vouches for the pair, and for `widened` when it is kept.
        unsafe {
            let [left, right] = read_weights::<V>(tile, pair);
            let first = [left.first_of_pairs(), right.first_of_pairs()];
            let second = [left.second_of_pairs(), right.second_of_pairs()];
            for (index, weights) in [(2 * pair, first), (2 * pair + 1, second)] {
                if KEEP {
                    weights[0].write(tile.widened.add(2 * index * V::LANES));
                    weights[1].write(tile.widened.add((2 * index + 1) * V::LANES));
                }
                add_column(sums, rows, index, weights);
            }
        }
    }
}

impl<const INTEGERS: bool> Product for Dot<INTEGERS> {
    #[inline(always)]
    unsafe fn add<V: Vector, const R: usize>(sums: &mut [[V; 2]; R], rows: &Rows<R>, tile: &Tile, pair: usize) {
        // SAFETY: the caller vouches for the pair.
        let [left, right] = unsafe { read_weights::<V>(tile, pair) };
        for (sums, row) in sums.iter_mut().zip(rows) {
            // SAFETY: the caller vouches for the row.
            let input = V::splat(unsafe { *row.add(pair) });
            *sums = if INTEGERS {
                [sums[0].add_dot_of_integers(input, left), sums[1].add_dot_of_integers(input, right)]
            } else {
                [sums[0].add_dot_of_pairs(input, left), sums[1].add_dot_of_pairs(input, right)]
            };
        }
    }
}

/// # Safety
/// The panel must have `index + 1` steps of two vectors.
#[inline(always)]
unsafe fn read_weights<V: Vector>(tile: &Tile, index: usize) -> [V; 2] {
    let at = tile.weights.wrapping_add(2 * index * V::LANES);
    prefetch(at.wrapping_add(NEAR_WORDS), Cache::L1);
    if V::LANES == 16 {
        prefetch(at.wrapping_add(NEAR_WORDS + V::LANES), Cache::L1);
    }
    // SAFETY: the caller vouches for the step.
    unsafe { [V::read(at), V::read(at.add(V::LANES))] }
}

/// # Safety
/// The input must have `R` rows with this column.
#[inline(always)]
unsafe fn add_column<V: Vector, const R: usize>(
    sums: &mut [[V; 2]; R],
    rows: &Rows<R>,
    column: usize,
    weights: [V; 2],
) {
    for (sums, row) in sums.iter_mut().zip(rows) {
        // SAFETY: the caller vouches for the row and the column.
        let input = V::splat(unsafe { *row.add(column) });
        *sums = [input.mul_add(weights[0], sums[0]), input.mul_add(weights[1], sums[1])];
    }
}

impl Tile {
    /// Sets the first `self.rows` of `sums` to `start` plus the products.
    ///
    /// # Safety
    /// The pointers must cover `rows` and `pairs`, in the formats that `P` names.
    #[inline(always)]
    pub unsafe fn multiply<V: Vector, P: Product>(&self, start: [V; 2], sums: &mut [[V; 2]; MAX_ROWS]) {
        macro_rules! with_constant_rows {
            ($($rows:literal)*) => {
                match self.rows {
                    // SAFETY: passed on from the caller.
                    $($rows if $rows <= V::ISA.tile_rows() => unsafe { self.multiply_rows::<V, P, $rows>(start, sums) },)*
                    rows => unreachable!("a tile of {rows} rows"),
                }
            };
        }
        with_constant_rows!(1 2 3 4 5 6 7 8 9 10 11 12)
    }

    #[inline(always)]
    unsafe fn multiply_rows<V: Vector, P: Product, const R: usize>(&self, start: [V; 2], out: &mut [[V; 2]; MAX_ROWS]) {
        let mut sums = [start; R];
        let rows: Rows<R> = array::from_fn(|row| self.input.wrapping_add(row * self.input_stride));
        // The compiler works each address out again for every pair. Hiding how they relate keeps them in registers.
        let rows = if R <= ROWS_IN_REGISTERS { black_box(rows) } else { rows };
        let mut upcoming = self.upcoming;
        for pair in 0..self.pairs {
            prefetch(upcoming, Cache::L2);
            upcoming = upcoming.wrapping_add(self.upcoming_step);
            // SAFETY: passed on from the caller.
            unsafe { P::add(&mut sums, &rows, self, pair) };
        }
        out[..R].copy_from_slice(&sums);
    }
}
