//! A direction in 16-bit fixed point. Whole numbers add up alike in any order, so every processor gives the same score.

const ONE: f64 = i16::MAX as f64;
const DIMENSIONS_MAX: usize = 1 << 16;

/// Of length 1, but for rounding.
#[derive(Clone, Debug, PartialEq)]
pub struct Vector(Vec<i16>);

/// The product of two vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nearness(i32);

impl Vector {
    /// `None` unless the numbers are finite, and not all zero.
    pub fn new(numbers: &[f32]) -> Option<Vector> {
        let length = numbers.iter().map(|&number| f64::from(number) * f64::from(number)).sum::<f64>().sqrt();
        let scaled = numbers.iter().map(|&number| (f64::from(number) / length * ONE).round() as i16);
        (length.is_normal() && numbers.len() <= DIMENSIONS_MAX).then(|| Vector(scaled.collect()))
    }

    pub fn from_bytes(bytes: &[u8]) -> Vector {
        Vector(bytes.as_chunks().0.iter().map(|&pair| i16::from_le_bytes(pair)).collect())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        Vec::from_iter(self.0.iter().map(|number| number.to_le_bytes())).into_flattened()
    }

    pub fn numbers(&self) -> &[i16] {
        &self.0
    }
}

impl Nearness {
    /// The compiler makes twice as quick a loop of a fixed length.
    pub fn of(one: &[i16], other: &[i16]) -> Nearness {
        let ((one, one_rest), (other, other_rest)) = (one.as_chunks::<32>(), other.as_chunks::<32>());
        let products = one.iter().zip(other).map(|(one, other)| product(one, other));
        Nearness(products.fold(product(one_rest, other_rest), i32::wrapping_add))
    }

    pub fn cosine(self) -> f32 {
        (f64::from(self.0) / (ONE * ONE)).clamp(-1.0, 1.0) as f32
    }
}

/// No sum can overflow, since the vectors have length 1. Checking that would keep the loop from being vectorised.
#[inline(always)]
fn product(one: &[i16], other: &[i16]) -> i32 {
    let products = one.iter().zip(other).map(|(&one, &other)| i32::from(one).wrapping_mul(i32::from(other)));
    products.fold(0, i32::wrapping_add)
}

/// For the graph. A cosine ignores length, so the largest number is given all 8 bits. usearch's own conversion scales
/// by the length, which leaves most numbers 3 bits.
pub fn coarse(numbers: &[i16]) -> Vec<i8> {
    let largest = numbers.iter().fold(1, |largest, number| largest.max(number.unsigned_abs()));
    let scale = f32::from(i8::MAX) / f32::from(largest);
    numbers.iter().map(|&number| (f32::from(number) * scale).round() as i8).collect()
}
