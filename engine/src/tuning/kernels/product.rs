//! Products of matrices that change at every step, and so are not worth packing: LoRA's, attention's and a head's.

use std::ops::Range;

use super::Vectorised;
use crate::backend::cpu::simd::Vector;

/// How many rows of a [`Product`]'s right side are read side by side. More would outrun the processor's prefetching.
const DEPTH: usize = 64;

/// Part of a matrix, or its transpose. Every one of its places is within `numbers`.
#[derive(Clone, Copy)]
pub struct View<'a> {
    numbers: &'a [f32],
    rows: usize,
    columns: usize,
    row_step: usize,
    column_step: usize,
}

impl<'a> View<'a> {
    pub fn new(numbers: &'a [f32], columns: usize) -> Self {
        Self { numbers, rows: numbers.len() / columns, columns, row_step: columns, column_step: 1 }
    }

    pub fn rows(self, rows: Range<usize>) -> Self {
        assert!(rows.start < rows.end && rows.end <= self.rows);
        Self { numbers: &self.numbers[rows.start * self.row_step..], rows: rows.len(), ..self }
    }

    pub fn columns(self, columns: Range<usize>) -> Self {
        self.transposed().rows(columns).transposed()
    }

    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, row_step: self.column_step, column_step: self.row_step, ..self }
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> &'a [f32] {
        assert_eq!(self.column_step, 1);
        &self.numbers[row * self.row_step..][..self.columns]
    }
}

/// `sum += left × right`. Only `left` may be transposed.
pub struct Product<'a> {
    pub left: View<'a>,
    pub right: View<'a>,
    /// Has a row at every `stride`.
    pub sum: &'a mut [f32],
    pub stride: usize,
}

impl Vectorised for Product<'_> {
    #[inline(always)]
    fn compute<V: Vector>(mut self) {
        assert_eq!((self.left.columns, self.right.column_step), (self.right.rows, 1));
        for start in (0..self.right.rows).step_by(DEPTH) {
            let (depth, mut column) = (start..self.right.rows.min(start + DEPTH), 0);
            while column < self.right.columns {
                column += match (self.right.columns - column) / V::LANES {
                    4.. if V::LANES == 16 => self.strip::<V, 4>(column, &depth),
                    2.. => self.strip::<V, 2>(column, &depth),
                    _ => self.strip::<V, 1>(column, &depth),
                };
            }
        }
    }
}

impl Product<'_> {
    /// Does `C` vectors of every row, and says how many columns that is. Only a lone vector may be partly filled.
    #[inline(always)]
    fn strip<V: Vector, const C: usize>(&mut self, column: usize, depth: &Range<usize>) -> usize {
        let in_fours = self.left.rows / 4 * 4;
        for row in (0..in_fours).step_by(4) {
            self.tile::<V, 4, C>(row, column, depth.clone());
        }
        for row in in_fours..self.left.rows {
            self.tile::<V, 1, C>(row, column, depth.clone());
        }
        C * V::LANES
    }

    #[inline(always)]
    fn tile<V: Vector, const R: usize, const C: usize>(&mut self, row: usize, column: usize, depth: Range<usize>) {
        let (left, right) = (self.left, self.right);
        let width = if C == 1 { V::LANES.min(right.columns - column) } else { C * V::LANES };
        let mut sums = [[V::splat(0.0); C]; R];
        for (nth, sums) in sums.iter_mut().enumerate() {
            let existing = &self.sum[(row + nth) * self.stride + column..][..width];
            for (vector, sum) in sums.iter_mut().enumerate() {
                *sum = V::load(&existing[vector * V::LANES..]);
            }
        }
        for index in depth {
            let (numbers, mut vectors) =
                (&right.numbers[index * right.row_step + column..][..width], [V::splat(0.0); C]);
            for (nth, vector) in vectors.iter_mut().enumerate() {
                *vector = V::load(&numbers[nth * V::LANES..]);
            }
            for (nth, sums) in sums.iter_mut().enumerate() {
                // SAFETY: the row and the index are within the view.
                let factor =
                    unsafe { left.numbers.get_unchecked((row + nth) * left.row_step + index * left.column_step) };
                for (sum, vector) in sums.iter_mut().zip(&vectors) {
                    *sum = V::splat(*factor).mul_add(*vector, *sum);
                }
            }
        }
        for (nth, sums) in sums.iter().enumerate() {
            let output = &mut self.sum[(row + nth) * self.stride + column..][..width];
            for (vector, sum) in sums.iter().enumerate() {
                sum.store(&mut output[vector * V::LANES..]);
            }
        }
    }
}

/// `output = scale × left × rightᵀ`, for long rows. Neither side may be transposed.
pub struct Dots<'a> {
    pub left: View<'a>,
    pub right: View<'a>,
    pub scale: f32,
    /// Has a row at every `stride`.
    pub output: &'a mut [f32],
    pub stride: usize,
}

impl Vectorised for Dots<'_> {
    #[inline(always)]
    fn compute<V: Vector>(self) {
        let Self { left, right, scale, output, stride } = self;
        assert_eq!(left.columns, right.columns);
        for column in (0..right.rows).step_by(4) {
            // A tile over the edge repeats the last row, and drops what that gives.
            let rights = [0, 1, 2, 3].map(|nth| right.row((column + nth).min(right.rows - 1)));
            for row in (0..left.rows).step_by(3) {
                let lefts = [0, 1, 2].map(|nth| left.row((row + nth).min(left.rows - 1)));
                for (row, dots) in (row..left.rows).zip(dots::<V>(lefts, rights)) {
                    for (column, dot) in (column..right.rows).zip(dots) {
                        output[row * stride + column] = scale * dot;
                    }
                }
            }
        }
    }
}

/// All the rows are equally long.
#[inline(always)]
fn dots<V: Vector>(lefts: [&[f32]; 3], rights: [&[f32]; 4]) -> [[f32; 4]; 3] {
    let (len, mut sums) = (lefts[0].len(), [[V::splat(0.0); 4]; 3]);
    let whole = len / V::LANES * V::LANES;
    for at in (0..whole).step_by(V::LANES) {
        for (sums, left) in sums.iter_mut().zip(lefts) {
            for (sum, right) in sums.iter_mut().zip(rights) {
                // SAFETY: every row has a whole vector at `at`.
                *sum = unsafe { V::read(left.as_ptr().add(at)).mul_add(V::read(right.as_ptr().add(at)), *sum) };
            }
        }
    }
    let mut dots = [[0.0; 4]; 3];
    for (dots, sums) in dots.iter_mut().zip(&sums) {
        for (dot, sum) in dots.iter_mut().zip(sums) {
            *dot = sum.sum_lanes();
        }
    }
    for at in whole..len {
        for (dots, left) in dots.iter_mut().zip(lefts) {
            dots.iter_mut().zip(rights).for_each(|(dot, right)| *dot += left[at] * right[at]);
        }
    }
    dots
}
