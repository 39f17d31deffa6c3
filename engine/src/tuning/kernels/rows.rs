//! Norms, SwiGLU and softmax, forward and backward. Each works on the rows that it is given, one by one.

use super::{Cores, Vectorised, add};
use crate::backend::cpu::math;
use crate::backend::cpu::simd::Vector;

/// An RMS norm, over rows as long as its scale.
pub struct Norm {
    pub scale: Vec<f32>,
    pub epsilon: f32,
}

impl Norm {
    pub fn apply(&self, cores: &Cores, input: &[f32]) -> Vec<f32> {
        let mut output = input.to_vec();
        cores.for_rows(&mut output, self.scale.len(), |_, rows| cores.compute(Normalise { norm: self, rows }));
        output
    }

    /// Turns the `gradient` of its output into that of its `input`, and adds what came by the `residual`.
    pub fn backward(&self, cores: &Cores, input: &[f32], gradient: &mut [f32], residual: Option<&[f32]>) {
        let width = self.scale.len();
        cores.for_rows(gradient, width, |first, gradients| {
            cores.compute(NormBackward { norm: self, inputs: &input[first * width..], gradients });
            residual.inspect(|residual| add(gradients, &residual[first * width..]));
        });
    }

    #[inline(always)]
    fn factor<V: Vector>(&self, row: &[f32]) -> f32 {
        (dot::<V>(row, row) / row.len() as f32 + self.epsilon).sqrt().recip()
    }
}

pub struct Normalise<'a> {
    pub norm: &'a Norm,
    pub rows: &'a mut [f32],
}

impl Vectorised for Normalise<'_> {
    #[inline(always)]
    fn compute<V: Vector>(self) {
        for row in self.rows.chunks_exact_mut(self.norm.scale.len()) {
            let factor = self.norm.factor::<V>(row);
            for (value, scale) in row.iter_mut().zip(&self.norm.scale) {
                *value = *value * factor * scale;
            }
        }
    }
}

/// Turns gradients of a norm's outputs into those of its inputs.
pub struct NormBackward<'a> {
    pub norm: &'a Norm,
    pub inputs: &'a [f32],
    pub gradients: &'a mut [f32],
}

impl Vectorised for NormBackward<'_> {
    #[inline(always)]
    fn compute<V: Vector>(self) {
        let width = self.norm.scale.len();
        for (gradients, inputs) in self.gradients.chunks_exact_mut(width).zip(self.inputs.chunks_exact(width)) {
            for (gradient, scale) in gradients.iter_mut().zip(&self.norm.scale) {
                *gradient *= scale;
            }
            // Stretching the input changes nothing, so the part of the gradient that lies along it goes.
            let factor = self.norm.factor::<V>(inputs);
            let along = dot::<V>(gradients, inputs) * factor * factor / width as f32;
            for (gradient, input) in gradients.iter_mut().zip(inputs) {
                *gradient = (*gradient - input * along) * factor;
            }
        }
    }
}

/// `silu(gate) × up`, from rows of `[gate | up]`.
pub struct SwiGlu<'a> {
    pub width: usize,
    pub inputs: &'a [f32],
    pub outputs: &'a mut [f32],
}

impl Vectorised for SwiGlu<'_> {
    #[inline(always)]
    fn compute<V: Vector>(self) {
        for (output, input) in self.outputs.chunks_exact_mut(self.width).zip(self.inputs.chunks_exact(2 * self.width)) {
            let (gate, up) = input.split_at(self.width);
            for at in (0..self.width).step_by(V::LANES) {
                (math::silu(V::load(&gate[at..])) * V::load(&up[at..])).store(&mut output[at..]);
            }
        }
    }
}

/// Replaces rows of `[gate | up]` by their gradients, given those of [`SwiGlu`]'s outputs.
pub struct SwiGluBackward<'a> {
    pub width: usize,
    pub gradients: &'a [f32],
    pub rows: &'a mut [f32],
}

impl Vectorised for SwiGluBackward<'_> {
    #[inline(always)]
    fn compute<V: Vector>(self) {
        let (width, one) = (self.width, V::splat(1.0));
        for (row, gradients) in self.rows.chunks_exact_mut(2 * width).zip(self.gradients.chunks_exact(width)) {
            let (gates, ups) = row.split_at_mut(width);
            for at in (0..width).step_by(V::LANES) {
                let (gate, up, gradient) = (V::load(&gates[at..]), V::load(&ups[at..]), V::load(&gradients[at..]));
                let sigmoid = one / (one + math::exp(V::splat(0.0) - gate));
                let silu = gate * sigmoid;
                (gradient * up * silu.mul_add(one - sigmoid, sigmoid)).store(&mut gates[at..]);
                (gradient * silu).store(&mut ups[at..]);
            }
        }
    }
}

/// What a row of logits says of one token.
#[derive(Clone, Copy, Default)]
pub struct Prediction {
    pub log_probability: f32,
    pub is_likeliest: bool,
}

/// Makes a [`Prediction`], and replaces the logits by the slopes of its log-probability.
pub struct Predict<'a> {
    pub logits: &'a mut [f32],
    pub token: usize,
    pub prediction: &'a mut Prediction,
}

impl Vectorised for Predict<'_> {
    #[inline(always)]
    fn compute<V: Vector>(self) {
        let logit = self.logits[self.token];
        let (highest, total) = exponentiate::<V>(self.logits, 1.0);
        *self.prediction = Prediction { log_probability: logit - highest - total.ln(), is_likeliest: logit == highest };
        multiply(self.logits, -total.recip());
        self.logits[self.token] += 1.0;
    }
}

/// Replaces each number by `e^(scale × (number − highest))`. Gives the highest, and the sum of the results.
#[inline(always)]
pub fn exponentiate<V: Vector>(row: &mut [f32], scale: f32) -> (f32, f32) {
    let whole = row.len() / V::LANES * V::LANES;
    let mut highests = V::splat(f32::NEG_INFINITY);
    for chunk in row.chunks_exact(V::LANES) {
        highests = highests.max(V::load(chunk));
    }
    let highest = row[whole..].iter().copied().fold(highests.max_lane(), f32::max);
    let mut totals = V::splat(0.0);
    for chunk in row.chunks_mut(V::LANES) {
        math::exp((V::load(chunk) - V::splat(highest)) * V::splat(scale)).store(chunk);
        // Read back, so that lanes past the end are zero.
        totals = totals + V::load(chunk);
    }
    (highest, totals.sum_lanes())
}

#[inline(always)]
pub fn multiply(row: &mut [f32], factor: f32) {
    for number in row {
        *number *= factor;
    }
}

#[inline(always)]
pub fn dot<V: Vector>(left: &[f32], right: &[f32]) -> f32 {
    let mut sum = V::splat(0.0);
    for (left, right) in left.chunks(V::LANES).zip(right.chunks(V::LANES)) {
        sum = V::load(left).mul_add(V::load(right), sum);
    }
    sum.sum_lanes()
}
