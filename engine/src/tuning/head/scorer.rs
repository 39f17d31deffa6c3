//! A head's last layer, as its starting weights plus a trainable *change*. Rows have the bias in their last column.
//!
//! The change multiplies features that have been centred and scaled, so that one learning rate suits every encoder.
//! It is folded back into a plain layer when it is saved. Weight decay pulls it towards 0, which is the live head.

use std::sync::Arc;

use candle_core::{Device, Result, Tensor};

use crate::adapter::Dense;
use crate::tuning::autograd::{self, Gradients, Layer, Memory};
use crate::tuning::kernels::product::{Dots, Product, View};
use crate::tuning::kernels::{Cores, add};

/// Added to each feature's variance, as a share of their mean, so that a nearly constant one is not blown up.
const VARIANCE_FLOOR: f32 = 0.1;

pub struct Scorer {
    multiply: Multiply,
    start: Vec<f32>,
    /// For each column, what is taken from it, and what the rest is multiplied by.
    standards: Vec<(f32, f32)>,
}

impl Scorer {
    /// Extends `live` to so many `labels`. A new one starts as the mean of the others, and so never comes first.
    pub fn new(cores: &Arc<Cores>, live: &Dense, labels: usize, features: &[f32]) -> Result<Self> {
        let rows = Tensor::cat(&[&live.weight, &live.bias.unsqueeze(1)?], 1)?;
        let (width, mut start) = (rows.dim(1)?, rows.flatten_all()?.to_vec1()?);
        let new = column_means(&start, width, |_, weight| weight).repeat(labels - rows.dim(0)?);
        start.extend(new);

        let means = column_means(features, width, |_, feature| feature);
        let variances = column_means(features, width, |column, feature| (feature - means[column]).powi(2));
        // The second term is for texts that are all the same.
        let squares = means[..width - 1].iter().map(|mean| mean * mean).sum::<f32>();
        let floor = (VARIANCE_FLOOR * variances.iter().sum::<f32>() + 1e-4 * squares + 1e-12) / (width - 1) as f32;
        // So that a row is about 1 long.
        let factor = |variance: &f32| ((variance + floor) * (width - 1) as f32).sqrt().recip();
        let mut standards: Vec<_> = means.into_iter().zip(variances.iter().map(factor)).collect();
        standards[width - 1] = (0.0, 1.0);
        Ok(Self { multiply: Multiply { cores: Arc::clone(cores), width }, start, standards })
    }

    pub fn width(&self) -> usize {
        self.multiply.width
    }

    pub fn weights(&self) -> usize {
        self.start.len()
    }

    /// A row for each row of `features`.
    pub fn logits(&self, change: &Tensor, features: &[f32]) -> Result<Tensor> {
        let rows = features.len() / self.width();
        let at_start = Tensor::from_vec(self.multiply.forward(features, &self.start).0, (rows, ()), &Device::Cpu)?;
        let standards = features.iter().zip(self.standards.iter().cycle());
        let standardised = standards.map(|(feature, (mean, factor))| (feature - mean) * factor).collect();
        let standardised = Tensor::from_vec(standardised, (rows, self.width()), &Device::Cpu)?;
        autograd::apply(self.multiply.clone(), &standardised, change, Memory::Keep)? + at_start
    }

    /// The plain layer that gives the same logits, for its first so many `labels`.
    pub fn fold(&self, change: &[f32], labels: usize) -> Result<Dense> {
        let (width, mut rows) = (self.width(), self.start.clone());
        for (row, change) in rows.chunks_mut(width).zip(change.chunks(width)) {
            let scaled: Vec<_> =
                change.iter().zip(&self.standards).map(|(change, (_, factor))| change * factor).collect();
            add(row, &scaled);
            row[width - 1] -= scaled.iter().zip(&self.standards).map(|(weight, (mean, _))| weight * mean).sum::<f32>();
        }
        let rows = Tensor::from_slice(&rows[..labels * width], (labels, width), &Device::Cpu)?;
        let (weight, bias) = (rows.narrow(1, 0, width - 1)?, rows.narrow(1, width - 1, 1)?);
        Ok(Dense { weight: weight.force_contiguous()?, bias: bias.force_contiguous()?.flatten_all()? })
    }
}

fn column_means(rows: &[f32], width: usize, of: impl Fn(usize, f32) -> f32) -> Vec<f32> {
    let mut sums = vec![0.0; width];
    for row in rows.chunks(width) {
        sums.iter_mut().zip(row).enumerate().for_each(|(column, (sum, &number))| *sum += f64::from(of(column, number)));
    }
    sums.into_iter().map(|sum: f64| (sum / (rows.len() / width) as f64) as f32).collect()
}

/// `input × weightsᵀ`, for an input that is not trained.
#[derive(Clone)]
struct Multiply {
    cores: Arc<Cores>,
    width: usize,
}

impl Layer for Multiply {
    type Saved = ();

    fn forward(&self, input: &[f32], weights: &[f32]) -> (Vec<f32>, ()) {
        let (labels, right) = (weights.len() / self.width, View::new(weights, self.width));
        let mut logits = vec![0.0; input.len() / self.width * labels];
        self.cores.for_rows(&mut logits, labels, |first, output| {
            let left = View::new(input, self.width).rows(first..first + output.len() / labels);
            self.cores.compute(Dots { left, right, scale: 1.0, output, stride: labels });
        });
        (logits, ())
    }

    fn backward(&self, input: &[f32], weights: &[f32], (): (), gradient: &[f32]) -> Gradients {
        let (by_label, right) =
            (View::new(gradient, weights.len() / self.width).transposed(), View::new(input, self.width));
        let mut of_weights = vec![0.0; weights.len()];
        self.cores.for_rows(&mut of_weights, self.width, |first, sum| {
            let left = by_label.rows(first..first + sum.len() / self.width);
            self.cores.compute(Product { left, right, sum, stride: self.width });
        });
        Gradients { input: Vec::new(), weights: of_weights }
    }
}
