//! From the last layer's rows to the log-probabilities of the answers' tokens.
//!
//! Logits are by far the widest rows, so only a few exist at once: their slopes are carried back at once too.

use std::sync::Arc;

use super::projection::Frozen;
use crate::tuning::autograd::{Gradients, Layer};
use crate::tuning::kernels::Cores;
use crate::tuning::kernels::rows::{Norm, Predict, Prediction, multiply};
use crate::types::TokenId;

const LOGIT_ROWS: usize = 96;

pub struct Output {
    pub cores: Arc<Cores>,
    pub norm: Norm,
    pub head: Frozen,
    pub vocabulary: usize,
}

impl Output {
    /// Also adds to `slopes` how each log-probability changes with its normalised row.
    pub fn predict(&self, input: &[f32], targets: &[TokenId], mut slopes: Option<&mut [f32]>) -> Vec<Prediction> {
        let (cores, hidden) = (&*self.cores, self.norm.scale.len());
        let normed = self.norm.apply(cores, input);
        let mut predictions = vec![Prediction::default(); targets.len()];
        let at_once = targets.len().div_ceil(targets.len().div_ceil(LOGIT_ROWS));
        let mut logits = Vec::new();
        for (first, predictions) in (0..).step_by(at_once).zip(predictions.chunks_mut(at_once)) {
            let rows = first * hidden..(first + predictions.len()) * hidden;
            logits.clear();
            logits.resize(predictions.len() * self.vocabulary, 0.0);
            cores.add_product(&normed[rows.clone()], &self.head.forward, &mut logits);
            cores.for_each(logits.chunks_mut(self.vocabulary).zip(predictions), |nth, (logits, prediction)| {
                cores.compute(Predict { logits, token: targets[first + nth].0 as usize, prediction });
            });
            if let Some(slopes) = &mut slopes {
                cores.add_product(&logits, &self.head.backward, &mut slopes[rows]);
            }
        }
        predictions
    }
}

/// The log-probability of one target for each row. It has no trainable weights.
pub struct Likelihood {
    pub output: Arc<Output>,
    pub targets: Vec<TokenId>,
}

impl Layer for Likelihood {
    type Saved = Vec<f32>;

    fn forward(&self, input: &[f32], _: &[f32]) -> (Vec<f32>, Vec<f32>) {
        let mut slopes = vec![0.0; input.len()];
        let predictions = self.output.predict(input, &self.targets, Some(&mut slopes));
        (predictions.iter().map(|prediction| prediction.log_probability).collect(), slopes)
    }

    fn backward(&self, input: &[f32], _: &[f32], mut slopes: Vec<f32>, gradient: &[f32]) -> Gradients {
        let Output { cores, norm, .. } = &*self.output;
        slopes.chunks_mut(norm.scale.len()).zip(gradient).for_each(|(row, &factor)| multiply(row, factor));
        norm.backward(cores, input, &mut slopes, None);
        Gradients { input: slopes, weights: Vec::new() }
    }
}
