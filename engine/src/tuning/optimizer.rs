//! AdamW with PyTorch's defaults, after the gradient has been clipped as `clip_grad_norm_` does.

use super::kernels::rows::dot;
use super::kernels::{Cores, Vectorised};
use crate::backend::cpu::simd::Vector;

const BETAS: [f32; 2] = [0.9, 0.999];
const EPSILON: f32 = 1e-8;
const WEIGHT_DECAY: f32 = 0.01;
const NORM_MAX: f32 = 1.0;
const TASK_WEIGHTS: usize = 1 << 15;

/// All that changes during a run.
pub struct Optimizer {
    pub steps: usize,
    pub weights: Vec<f32>,
    /// Running means of the gradient, and of its square.
    pub moments: [Vec<f32>; 2],
}

pub struct NotFinite;

impl Optimizer {
    pub fn new(weights: &[f32]) -> Self {
        Self { steps: 0, weights: weights.to_vec(), moments: [(); 2].map(|()| vec![0.0; weights.len()]) }
    }

    /// After an error nothing has changed.
    pub fn step(&mut self, cores: &Cores, gradient: &[f32], learning_rate: f32) -> Result<(), NotFinite> {
        let gradients = gradient.chunks(TASK_WEIGHTS);
        let mut squares = vec![0.0; gradients.len()];
        cores
            .for_each(gradients.clone().zip(&mut squares), |_, (numbers, sum)| cores.compute(Squares { numbers, sum }));
        let norm = squares.iter().sum::<f32>().sqrt();
        if !norm.is_finite() {
            return Err(NotFinite);
        }

        self.steps += 1;
        let clip = (NORM_MAX / (norm + 1e-6)).min(1.0);
        let corrections = BETAS.map(|beta| (1.0 - f64::from(beta).powf(self.steps as f64)).recip() as f32);
        let [means, squares] = self.moments.each_mut().map(|moment| moment.chunks_mut(TASK_WEIGHTS));
        let parts = self.weights.chunks_mut(TASK_WEIGHTS).zip(gradients).zip(means.zip(squares));
        cores.for_each(parts, |_, ((weights, gradient), (means, squares))| {
            cores.compute(Update { weights, gradient, means, squares, learning_rate, clip, corrections });
        });
        Ok(())
    }
}

struct Squares<'a> {
    numbers: &'a [f32],
    sum: &'a mut f32,
}

impl Vectorised for Squares<'_> {
    #[inline(always)]
    fn compute<V: Vector>(self) {
        *self.sum = dot::<V>(self.numbers, self.numbers);
    }
}

struct Update<'a> {
    weights: &'a mut [f32],
    gradient: &'a [f32],
    means: &'a mut [f32],
    squares: &'a mut [f32],
    learning_rate: f32,
    clip: f32,
    /// Make up for the moments having started at 0.
    corrections: [f32; 2],
}

impl Vectorised for Update<'_> {
    #[inline(always)]
    fn compute<V: Vector>(self) {
        let Self { weights, gradient, means, squares, learning_rate, clip, corrections } = self;
        for ((weight, slope), (mean, square)) in weights.iter_mut().zip(gradient).zip(means.iter_mut().zip(squares)) {
            let slope = slope * clip;
            *mean = BETAS[0] * *mean + (1.0 - BETAS[0]) * slope;
            *square = BETAS[1] * *square + (1.0 - BETAS[1]) * slope * slope;
            let direction = *mean * corrections[0] / ((*square * corrections[1]).sqrt() + EPSILON);
            *weight -= learning_rate * (direction + WEIGHT_DECAY * *weight);
        }
    }
}
