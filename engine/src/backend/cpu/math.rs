//! The exponential and the activations built on it, lane by lane, to about one part in a million.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use super::simd::Vector;

/// `e^x`, with `x` clamped to [-60, 80].
///
/// Every use adds the result to something near 1, so the floor is invisible. It keeps later products away from
/// subnormal numbers, which are a hundred times slower.
#[inline(always)]
pub fn exp<V: Vector>(x: V) -> V {
    // Adding 1.5 × 2^23 rounds to an integer and leaves it in the low bits; 127 is the bias of an exponent.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    // ln 2 in two parts. The first has few bits, so its product with the power is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const TAYLOR: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let x = V::splat(80.0).min(V::splat(-60.0).max(x));
    let biased_power = x.mul_add(V::splat(LOG2_E), V::splat(ROUNDER));
    let power = biased_power - V::splat(ROUNDER);
    let rest = power.mul_add(V::splat(-LN_2[1]), power.mul_add(V::splat(-LN_2[0]), x));
    polynomial(TAYLOR, rest) * biased_power.low_bits_as_exponent()
}

/// `x Φ(x)`, through formula 7.1.26 of Abramowitz and Stegun for the tail of the error function.
#[inline(always)]
pub fn gelu<V: Vector>(x: V) -> V {
    const SLOPE: f32 = 0.327_591_1 * FRAC_1_SQRT_2;
    // Halved and negated, which turns erfc into minus the normal distribution's tail.
    const TAIL: [f32; 5] = [-0.530_702_7, 0.726_576, -0.710_706_9, 0.142_248_37, -0.127_414_8];

    let one = V::splat(1.0);
    let magnitude = x.max(V::splat(0.0) - x);
    let t = one / magnitude.mul_add(V::splat(SLOPE), one);
    let minus_tail = polynomial(TAIL, t) * t * exp(x * x * V::splat(-0.5));
    magnitude.mul_add(minus_tail, relu(x))
}

#[inline(always)]
pub fn relu<V: Vector>(x: V) -> V {
    V::splat(0.0).max(x)
}

#[inline(always)]
pub fn silu<V: Vector>(x: V) -> V {
    x / (V::splat(1.0) + exp(V::splat(0.0) - x))
}

#[inline(always)]
pub fn tanh<V: Vector>(x: V) -> V {
    V::splat(1.0) - V::splat(2.0) / (exp(x + x) + V::splat(1.0))
}

/// Horner's rule, with the highest power's coefficient first.
#[inline(always)]
fn polynomial<V: Vector, const N: usize>(coefficients: [f32; N], x: V) -> V {
    let mut sum = V::splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, V::splat(coefficient));
    }
    sum
}
