//! Vectors as plain arrays, which the compiler maps to the target's baseline: SSE2 or NEON.

use std::array;
use std::ops::{Add, Div, Mul, Sub};

use half::bf16;

use super::{Isa, Vector};

#[derive(Clone, Copy)]
pub(super) struct F32x4([f32; 4]);

impl F32x4 {
    #[inline(always)]
    fn zip(self, other: Self, combine: impl Fn(f32, f32) -> f32) -> Self {
        Self(array::from_fn(|lane| combine(self.0[lane], other.0[lane])))
    }

    #[inline(always)]
    fn map_bits(self, change: impl Fn(u32) -> u32) -> Self {
        Self(array::from_fn(|lane| f32::from_bits(change(self.0[lane].to_bits()))))
    }
}

macro_rules! operators {
    ($($operator:ident :: $method:ident),*) => {$(
        impl $operator for F32x4 {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip(other, f32::$method)
            }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl Vector for F32x4 {
    const ISA: Isa = Isa::Portable;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([value; 4])
    }

    #[inline(always)]
    unsafe fn read(from: *const f32) -> Self {
        // SAFETY: the caller vouches for four numbers.
        Self(unsafe { from.cast::<[f32; 4]>().read() })
    }

    #[inline(always)]
    unsafe fn read_bf16(from: *const bf16) -> Self {
        // SAFETY: the caller vouches for four numbers.
        let narrow = unsafe { from.cast::<[u16; 4]>().read() };
        Self(array::from_fn(|lane| f32::from_bits(u32::from(narrow[lane]) << 16)))
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller vouches for four numbers.
        unsafe { to.cast::<[f32; 4]>().write(self.0) }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // Without the instruction, a fused multiplication is a slow library call.
        if cfg!(target_arch = "aarch64") {
            Self(array::from_fn(|lane| self.0[lane].mul_add(factor.0[lane], addend.0[lane])))
        } else {
            self * factor + addend
        }
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        self.zip(other, |a, b| if a > b { a } else { b })
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        self.zip(other, |a, b| if a < b { a } else { b })
    }

    #[inline(always)]
    fn sum_lanes(self) -> f32 {
        self.0.into_iter().sum()
    }

    #[inline(always)]
    fn max_lane(self) -> f32 {
        self.0.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        self.map_bits(|bits| bits << 23)
    }

    #[inline(always)]
    fn first_of_pairs(self) -> Self {
        self.map_bits(|bits| bits << 16)
    }

    #[inline(always)]
    fn second_of_pairs(self) -> Self {
        self.map_bits(|bits| bits & 0xffff_0000)
    }
}
