//! The forms that a layer's numbers take, and how a row of f32 is brought into each.
//!
//! Sixteen bits halve the weights that a step must read, but only some processors can also multiply them faster:
//!
//! | Processor | Its fastest 16-bit product | Format |
//! |---|---|---|
//! | AVX-512 with BF16 | `vdpbf16ps`, on pairs of bf16 | [`Format::Bf16`] |
//! | AVX2 | `vpmaddwd`, on pairs of integers | [`Format::Fixed`] |
//! | Any other | None that beats f32 | [`Format::WidenedBf16`] |

use half::bf16;

use crate::backend::cpu::simd::Isa;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F32,
    /// The weights are bf16, and the inputs stay f32.
    WidenedBf16,
    /// Weights and inputs are bf16.
    Bf16,
    /// Each row of weights or inputs is 16-bit integers, times a *unit* of its own.
    ///
    /// The unit makes the row's Euclidean length `i16::MAX`. So every number fits, and by the Cauchy–Schwarz
    /// inequality so does every sum of products, exactly, in 32 bits. Rounding then moves a sum by about 1e-5 of the
    /// product of the two lengths. That is less than bf16 moves it, in rows of up to about 30,000 numbers.
    Fixed,
}

impl Format {
    pub fn for_sixteen_bits(isa: Isa) -> Self {
        match isa {
            Isa::Avx512Bf16 => Self::Bf16,
            Isa::Avx2 => Self::Fixed,
            Isa::Avx512 | Isa::Portable => Self::WidenedBf16,
        }
    }

    /// Whether inputs are put into pairs, as the weights are, before they are multiplied.
    pub fn pairs_inputs(self) -> bool {
        matches!(self, Self::Bf16 | Self::Fixed)
    }
}

/// Rounds two numbers to bf16 and joins them in one word.
#[inline(always)]
pub fn bf16_pair(pair: [f32; 2]) -> f32 {
    join(bf16::from_f32(pair[0]).to_bits(), bf16::from_f32(pair[1]).to_bits())
}

/// What 1 stands for in a row of [`Format::Fixed`]. It is not finite if any number in the row is not.
#[inline(always)]
pub fn unit(sum_of_squares: f32) -> f32 {
    // The addend covers a row of zeros, and numbers whose squares are too small for f32.
    (sum_of_squares + 1e-30).sqrt() / f32::from(i16::MAX)
}

/// Rounds two numbers to whole units and joins them in one word.
#[inline(always)]
pub fn fixed_pair(pair: [f32; 2], units_in_one: f32) -> f32 {
    // Adding 1.5 × 2^23 rounds to an integer, and leaves it in the low bits.
    let round = |number: f32| (number * units_in_one + 12_582_912.0).to_bits() as u16;
    join(round(pair[0]), round(pair[1]))
}

#[inline(always)]
fn join(first: u16, second: u16) -> f32 {
    f32::from_bits(u32::from(first) | u32::from(second) << 16)
}

#[inline(always)]
pub fn split(word: f32) -> [u16; 2] {
    [word.to_bits() as u16, (word.to_bits() >> 16) as u16]
}
