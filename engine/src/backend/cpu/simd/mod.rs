//! One vector interface over each instruction set, so that a kernel is written once.
//!
//! The vector types are private to this module. A kernel meets one only as the type parameter of [`Kernel::run`],
//! which [`Supported`] calls after the processor has been checked. That is why their methods are safe.
//!
//! The compiler enables an instruction set per function. So all code between `Kernel::run` and a vector method must
//! be `#[inline(always)]`, and must not touch vectors inside a closure.

mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::fmt;
use std::ops::{Add, Div, Mul, Sub};

use half::bf16;

/// The lanes of the widest vector, which is also a cache line of f32.
pub const MAX_LANES: usize = 16;

/// An instruction set that the kernels are built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    Avx512Bf16,
    Avx512,
    Avx2,
    Portable,
}

impl Isa {
    /// Those that this processor has, fastest first.
    pub fn available() -> Vec<Isa> {
        let all = [Isa::Avx512Bf16, Isa::Avx512, Isa::Avx2, Isa::Portable];
        all.into_iter().filter(|&isa| Supported::check(isa).is_some()).collect()
    }

    pub(super) const fn lanes(self) -> usize {
        match self {
            Isa::Avx512Bf16 | Isa::Avx512 => 16,
            Isa::Avx2 => 8,
            Isa::Portable => 4,
        }
    }

    /// How many rows of two vectors fit in the registers, beside the operands of a multiplication.
    pub(super) const fn tile_rows(self) -> usize {
        match self {
            Isa::Avx512Bf16 => 12,
            // With more, the compiler runs out of registers for their addresses, and spills the sums too.
            Isa::Avx512 => 8,
            Isa::Avx2 | Isa::Portable => 6,
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Isa::Avx512Bf16 => "AVX-512 with BF16",
            Isa::Avx512 => "AVX-512",
            Isa::Avx2 => "AVX2",
            Isa::Portable => "portable",
        })
    }
}

/// An operation that is split into independent, numbered tasks.
pub trait Kernel: Sync {
    /// # Safety
    /// No task may run twice at the same time, since each writes its own part of a shared output.
    unsafe fn run<V: Vector>(&self, task: usize);
}

/// An instruction set that this processor is known to have.
#[derive(Clone, Copy, Debug)]
pub struct Supported(Isa);

impl Supported {
    pub fn check(isa: Isa) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        let present = x86::has(isa);
        #[cfg(not(target_arch = "x86_64"))]
        let present = isa == Isa::Portable;
        present.then_some(Self(isa))
    }

    pub fn isa(self) -> Isa {
        self.0
    }

    /// # Safety
    /// As for [`Kernel::run`].
    pub unsafe fn run(self, kernel: &impl Kernel, task: usize) {
        // SAFETY: `check` found the instructions, and the caller vouches for the task.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                Isa::Avx512Bf16 => x86::run_avx512_bf16(kernel, task),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx512 => x86::run_avx512(kernel, task),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx2 => x86::run_avx2(kernel, task),
                _ => kernel.run::<portable::F32x4>(task),
            }
        }
    }
}

/// A register of f32 lanes. Where noted, each lane holds an i32, or a pair of 16-bit numbers, instead.
pub trait Vector: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    const ISA: Isa;
    const LANES: usize = Self::ISA.lanes();

    fn splat(value: f32) -> Self;

    /// # Safety
    /// `from` must point to `LANES` readable numbers.
    unsafe fn read(from: *const f32) -> Self;

    /// # Safety
    /// `from` must point to `LANES` readable numbers.
    unsafe fn read_bf16(from: *const bf16) -> Self;

    /// # Safety
    /// `to` must point to `LANES` writable numbers.
    unsafe fn write(self, to: *mut f32);

    /// `self × factor + addend`, rounded once where the processor can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// The greater of each pair of lanes; that of `other` if either is NaN.
    fn max(self, other: Self) -> Self;

    /// The lesser of each pair of lanes; that of `other` if either is NaN.
    fn min(self, other: Self) -> Self;

    fn sum_lanes(self) -> f32;

    fn max_lane(self) -> f32;

    /// Moves the low nine bits of each lane into its sign and exponent.
    fn low_bits_as_exponent(self) -> Self;

    /// Widens the first bf16 of each pair.
    fn first_of_pairs(self) -> Self;

    /// Widens the second bf16 of each pair.
    fn second_of_pairs(self) -> Self;

    /// Adds the dot product of each lane's two pairs of bf16.
    #[inline(always)]
    fn add_dot_of_pairs(self, left: Self, right: Self) -> Self {
        model_dot_of_pairs(self, left, right)
    }

    /// Adds the dot product of each lane's two pairs of i16 to its i32. Only AVX2 gains by it, so only AVX2 has it.
    #[inline(always)]
    fn add_dot_of_integers(self, _left: Self, _right: Self) -> Self {
        unreachable!("{} multiplies no integers", Self::ISA)
    }

    /// Converts each lane from the i32 of [`Vector::add_dot_of_integers`].
    #[inline(always)]
    fn integers_as_numbers(self) -> Self {
        unreachable!("{} multiplies no integers", Self::ISA)
    }

    /// Reads the start of `from`. Lanes past its end are zero.
    #[inline(always)]
    fn load(from: &[f32]) -> Self {
        if from.len() >= Self::LANES {
            // SAFETY: the length was just checked.
            return unsafe { Self::read(from.as_ptr()) };
        }
        let mut padded = [0.0; MAX_LANES];
        padded[..from.len()].copy_from_slice(from);
        // SAFETY: no vector is wider than `padded`.
        unsafe { Self::read(padded.as_ptr()) }
    }

    /// Writes the start of `to`. Lanes past its end are dropped.
    #[inline(always)]
    fn store(self, to: &mut [f32]) {
        if to.len() >= Self::LANES {
            // SAFETY: the length was just checked.
            return unsafe { self.write(to.as_mut_ptr()) };
        }
        let mut padded = [0.0; MAX_LANES];
        // SAFETY: no vector is wider than `padded`.
        unsafe { self.write(padded.as_mut_ptr()) };
        to.copy_from_slice(&padded[..to.len()]);
    }
}

/// What the instruction `vdpbf16ps` computes, so that the kernel built on it can be tested on any processor.
#[inline(always)]
fn model_dot_of_pairs<V: Vector>(sum: V, left: V, right: V) -> V {
    let sum = left.second_of_pairs().mul_add(right.second_of_pairs(), sum);
    left.first_of_pairs().mul_add(right.first_of_pairs(), sum)
}

/// Which cache a prefetch fills.
#[derive(Clone, Copy)]
pub enum Cache {
    L1,
    L2,
}

/// Hints that the line at `address` will be needed soon. Any address is allowed.
#[inline(always)]
pub fn prefetch<T>(address: *const T, cache: Cache) {
    #[cfg(target_arch = "x86_64")]
    x86::prefetch(address.cast(), cache);
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (address, cache);
}
