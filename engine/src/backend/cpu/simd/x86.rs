//! Vectors for AVX2 and AVX-512.
//!
//! These types exist only below the `run_*` functions, whose callers have checked the processor. Each SAFETY line
//! that says "checked" refers to that.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::{Add, Div, Mul, Sub};

use half::bf16;

use super::{Cache, Isa, Kernel, Vector};

pub(super) fn has(isa: Isa) -> bool {
    match isa {
        Isa::Avx512Bf16 => has(Isa::Avx512) && is_x86_feature_detected!("avx512bf16"),
        Isa::Avx512 => has(Isa::Avx2) && is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw"),
        Isa::Avx2 => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
        Isa::Portable => true,
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
pub(super) unsafe fn run_avx512_bf16(kernel: &impl Kernel, task: usize) {
    // SAFETY: the caller vouches for the task.
    unsafe { kernel.run::<F32x16<true>>(task) }
}

#[target_feature(enable = "avx512f,avx512bw")]
pub(super) unsafe fn run_avx512(kernel: &impl Kernel, task: usize) {
    // SAFETY: the caller vouches for the task.
    unsafe { kernel.run::<F32x16<false>>(task) }
}

#[target_feature(enable = "avx2,fma")]
pub(super) unsafe fn run_avx2(kernel: &impl Kernel, task: usize) {
    // SAFETY: the caller vouches for the task.
    unsafe { kernel.run::<F32x8>(task) }
}

#[inline(always)]
pub(super) fn prefetch(address: *const i8, cache: Cache) {
    // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
    unsafe {
        match cache {
            Cache::L1 => _mm_prefetch::<_MM_HINT_T0>(address),
            Cache::L2 => _mm_prefetch::<_MM_HINT_T1>(address),
        }
    }
}

#[derive(Clone, Copy)]
struct F32x16<const BF16: bool>(__m512);

#[derive(Clone, Copy)]
struct F32x8(__m256);

/// Defines methods whose bodies are intrinsics that touch no memory.
macro_rules! in_registers {
    ($(fn $name:ident($($parameters:tt)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $result {
            // SAFETY: checked.
            unsafe { $body }
        }
    )*};
}

macro_rules! operators {
    ($($operator:ident :: $method:ident => $avx512:ident, $avx2:ident;)*) => {$(
        impl<const BF16: bool> $operator for F32x16<BF16> {
            type Output = Self;
            in_registers! { fn $method(self, other: Self) -> Self { Self($avx512(self.0, other.0)) } }
        }

        impl $operator for F32x8 {
            type Output = Self;
            in_registers! { fn $method(self, other: Self) -> Self { Self($avx2(self.0, other.0)) } }
        }
    )*};
}

operators! {
    Add::add => _mm512_add_ps, _mm256_add_ps;
    Sub::sub => _mm512_sub_ps, _mm256_sub_ps;
    Mul::mul => _mm512_mul_ps, _mm256_mul_ps;
    Div::div => _mm512_div_ps, _mm256_div_ps;
}

impl<const BF16: bool> Vector for F32x16<BF16> {
    const ISA: Isa = if BF16 { Isa::Avx512Bf16 } else { Isa::Avx512 };

    #[inline(always)]
    unsafe fn read(from: *const f32) -> Self {
        // SAFETY: checked, and the caller vouches for the memory.
        Self(unsafe { _mm512_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn read_bf16(from: *const bf16) -> Self {
        // SAFETY: checked, and the caller vouches for the memory.
        Self(unsafe { _mm512_castsi512_ps(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))) }).first_of_pairs()
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: checked, and the caller vouches for the memory.
        unsafe { _mm512_storeu_ps(to, self.0) }
    }

    in_registers! {
        fn splat(value: f32) -> Self { Self(_mm512_set1_ps(value)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
        fn max(self, other: Self) -> Self { Self(_mm512_max_ps(self.0, other.0)) }
        fn min(self, other: Self) -> Self { Self(_mm512_min_ps(self.0, other.0)) }
        fn sum_lanes(self) -> f32 { _mm512_reduce_add_ps(self.0) }
        fn max_lane(self) -> f32 { _mm512_reduce_max_ps(self.0) }

        fn low_bits_as_exponent(self) -> Self {
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))))
        }

        fn first_of_pairs(self) -> Self {
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_castps_si512(self.0))))
        }

        fn second_of_pairs(self) -> Self {
            Self(_mm512_castsi512_ps(_mm512_and_si512(_mm512_castps_si512(self.0), _mm512_set1_epi32(!0xffff))))
        }

        fn add_dot_of_pairs(self, left: Self, right: Self) -> Self {
            if BF16 {
                let (left, right) = (transmute::<__m512, __m512bh>(left.0), transmute::<__m512, __m512bh>(right.0));
                Self(_mm512_dpbf16_ps(self.0, left, right))
            } else {
                super::model_dot_of_pairs(self, left, right)
            }
        }
    }
}

impl Vector for F32x8 {
    const ISA: Isa = Isa::Avx2;

    #[inline(always)]
    unsafe fn read(from: *const f32) -> Self {
        // SAFETY: checked, and the caller vouches for the memory.
        Self(unsafe { _mm256_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn read_bf16(from: *const bf16) -> Self {
        // SAFETY: checked, and the caller vouches for the memory.
        Self(unsafe { _mm256_castsi256_ps(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))) }).first_of_pairs()
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: checked, and the caller vouches for the memory.
        unsafe { _mm256_storeu_ps(to, self.0) }
    }

    in_registers! {
        fn splat(value: f32) -> Self { Self(_mm256_set1_ps(value)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm256_fmadd_ps(self.0, factor.0, addend.0)) }
        fn max(self, other: Self) -> Self { Self(_mm256_max_ps(self.0, other.0)) }
        fn min(self, other: Self) -> Self { Self(_mm256_min_ps(self.0, other.0)) }

        fn sum_lanes(self) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }

        fn max_lane(self) -> f32 {
            let four = _mm_max_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }

        fn low_bits_as_exponent(self) -> Self {
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))))
        }

        fn first_of_pairs(self) -> Self {
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_castps_si256(self.0))))
        }

        fn second_of_pairs(self) -> Self {
            Self(_mm256_castsi256_ps(_mm256_and_si256(_mm256_castps_si256(self.0), _mm256_set1_epi32(!0xffff))))
        }

        fn add_dot_of_integers(self, left: Self, right: Self) -> Self {
            let dot = _mm256_madd_epi16(_mm256_castps_si256(left.0), _mm256_castps_si256(right.0));
            Self(_mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(self.0), dot)))
        }

        fn integers_as_numbers(self) -> Self { Self(_mm256_cvtepi32_ps(_mm256_castps_si256(self.0))) }
    }
}
