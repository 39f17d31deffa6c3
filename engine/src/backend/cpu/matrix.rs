//! Activations in memory, and the view through which parallel tasks write their own parts of them.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use super::buffer::Buffer;
use super::simd::MAX_LANES;

/// Rows of f32, each starting on a cache line.
#[derive(Default)]
pub struct Matrix {
    words: Buffer,
    rows: usize,
    columns: usize,
    stride: usize,
}

impl Matrix {
    /// Changes the shape, leaving arbitrary contents.
    pub(super) fn reshape(&mut self, rows: usize, columns: usize) {
        // With an odd number of lines per row, the same column of neighbouring rows falls in different cache sets.
        let stride = (columns.div_ceil(MAX_LANES) | 1) * MAX_LANES;
        let words = self.words.reuse(rows * stride);
        if columns % 2 == 1 {
            // Multiplication reads columns in pairs.
            words.chunks_exact_mut(stride).for_each(|row| row[columns] = 0.0);
        }
        (self.rows, self.columns, self.stride) = (rows, columns, stride);
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn columns(&self) -> usize {
        self.columns
    }

    /// The distance from one row to the next.
    pub(super) fn stride(&self) -> usize {
        self.stride
    }

    /// All the rows, with their padding.
    #[inline(always)]
    pub(super) fn words(&self) -> &[f32] {
        &self.words[..self.rows * self.stride]
    }

    #[inline(always)]
    pub(super) fn row(&self, row: usize) -> &[f32] {
        &self.words()[row * self.stride..][..self.columns]
    }

    pub(super) fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.words[..self.rows * self.stride][row * self.stride..][..self.columns]
    }

    pub(super) fn share(&mut self) -> SharedRows<'_> {
        SharedRows::new(&mut self.words[..self.rows * self.stride], self.columns, self.stride)
    }
}

/// An exclusive borrow of a matrix, which tasks divide among themselves.
pub struct SharedRows<'a> {
    start: *mut f32,
    rows: usize,
    columns: usize,
    stride: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: the only access is `part`, whose callers promise not to overlap.
unsafe impl Sync for SharedRows<'_> {}

impl<'a> SharedRows<'a> {
    pub fn new(words: &'a mut [f32], columns: usize, stride: usize) -> Self {
        assert!(columns <= stride);
        let rows = words.len().checked_div(stride).unwrap_or(0);
        Self { start: words.as_mut_ptr(), rows, columns, stride, borrow: PhantomData }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Where a number is, for prefetching.
    #[inline(always)]
    pub fn address(&self, row: usize, column: usize) -> *const f32 {
        self.start.wrapping_add(row * self.stride + column)
    }

    /// # Safety
    /// Nothing else may use these columns of this row while the result lives.
    #[inline(always)]
    pub unsafe fn part(&self, row: usize, columns: Range<usize>) -> &'a mut [f32] {
        assert!(row < self.rows && columns.start <= columns.end && columns.end <= self.columns);
        // SAFETY: the part is in bounds, and the caller vouches that it is exclusive.
        unsafe { slice::from_raw_parts_mut(self.start.add(row * self.stride + columns.start), columns.len()) }
    }
}
