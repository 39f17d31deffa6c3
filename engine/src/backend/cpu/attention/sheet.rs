//! A *sheet*: one head's keys and values for one page of tokens.
//!
//! Keys come first and are transposed, `[dimension][token]`, so that a vector holds the scores of several tokens and
//! no sum crosses lanes. Values follow as `[token][dimension]`, each padded to whole vectors.

use half::bf16;

use crate::backend::cpu::simd::{MAX_LANES, Vector};
use crate::types::PAGE_TOKENS;

const _: () = assert!(PAGE_TOKENS.is_multiple_of(MAX_LANES), "a vector of keys must not straddle two pages");

/// A number as a sheet stores it.
pub trait Element: Copy + Sync {
    fn from_f32(value: f32) -> Self;

    /// # Safety
    /// `from` must point to a vector's worth of elements.
    unsafe fn read<V: Vector>(from: *const Self) -> V;
}

impl Element for f32 {
    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        value
    }

    #[inline(always)]
    unsafe fn read<V: Vector>(from: *const Self) -> V {
        // SAFETY: passed on from the caller.
        unsafe { V::read(from) }
    }
}

impl Element for bf16 {
    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        bf16::from_f32(value)
    }

    #[inline(always)]
    unsafe fn read<V: Vector>(from: *const Self) -> V {
        // SAFETY: passed on from the caller.
        unsafe { V::read_bf16(from) }
    }
}

/// Offsets within a sheet, in elements.
#[derive(Clone, Copy)]
pub struct Sheet {
    pub head_size: usize,
}

impl Sheet {
    #[inline(always)]
    pub fn values_start(self) -> usize {
        self.head_size * PAGE_TOKENS
    }

    #[inline(always)]
    pub fn value_stride(self) -> usize {
        self.head_size.next_multiple_of(MAX_LANES)
    }

    #[inline(always)]
    pub fn elements(self) -> usize {
        self.values_start() + PAGE_TOKENS * self.value_stride()
    }

    /// # Safety
    /// `sheet` must point to a whole sheet, in which nothing else is using this token.
    #[inline(always)]
    pub unsafe fn write<E: Element>(self, sheet: *mut E, token: usize, key: &[f32], value: &[f32]) {
        assert!(token < PAGE_TOKENS && key.len() == self.head_size && value.len() == self.head_size);
        for (dimension, &number) in key.iter().enumerate() {
            // SAFETY: the offset is within the keys, and belongs to this token.
            unsafe { sheet.add(dimension * PAGE_TOKENS + token).write(E::from_f32(number)) };
        }
        let start = self.values_start() + token * self.value_stride();
        for (dimension, &number) in value.iter().enumerate() {
            // SAFETY: the offset is within this token's value.
            unsafe { sheet.add(start + dimension).write(E::from_f32(number)) };
        }
    }
}
