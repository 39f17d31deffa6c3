//! Embedding, linear layers, norms and pooling.

use std::fmt;

use super::Case;
use super::rig::{Rig, Rows, random};
use crate::backend::{Activation, Backend, Pooling, Span};
use crate::load_error::LoadError;
use crate::types::{Precision, TokenId};

pub struct Embedding {
    width: usize,
    with_positions: bool,
}

pub fn embeddings() -> [Embedding; 2] {
    [Embedding { width: 4096, with_positions: false }, Embedding { width: 72, with_positions: true }]
}

impl fmt::Display for Embedding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "embed: width {}{}", self.width, if self.with_positions { ", with positions" } else { "" })
    }
}

impl Case for Embedding {
    fn run<B: Backend>(&self, rig: Rig<B>) -> Result<Rows, LoadError> {
        let (first, second) = ([69, 0, 33].map(TokenId), [17, 69].map(TokenId));
        let batch = rig.batch(&[Span::whole(&first, &[]), Span::whole(&second, &[])])?;
        let words = rig.table(&random(1, 70, self.width, 1.0))?;
        let positions = self.with_positions.then(|| rig.in_f32().table(&random(2, 3, self.width, 1.0))).transpose()?;
        let mut output = rig.blank(5, self.width)?;
        rig.backend.embed(&batch, &words, positions.as_ref(), &mut output);
        rig.read(&output)
    }
}

pub struct Layer {
    rows: usize,
    inputs: usize,
    outputs: usize,
    activation: Activation,
    with_bias: bool,
    /// As logits are.
    into_f32: bool,
}

pub fn layers() -> impl Iterator<Item = Layer> {
    use Activation::*;
    let shapes = [
        (1, 4096, 512, Identity, false, false),
        (37, 72, 19, Identity, true, false),
        (3, 64, 1001, Identity, false, true),
        (301, 96, 136, Gelu, true, false),
        (5, 64, 40, Relu, true, false),
        (5, 64, 40, Tanh, true, false),
        (19, 72, 1096, SwiGlu, false, false),
    ];
    shapes.into_iter().map(|(rows, inputs, outputs, activation, with_bias, into_f32)| Layer {
        rows,
        inputs,
        outputs,
        activation,
        with_bias,
        into_f32,
    })
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { rows, inputs, outputs, activation, .. } = self;
        let (bias, into) = (if self.with_bias { ", bias" } else { "" }, if self.into_f32 { ", into f32" } else { "" });
        write!(f, "linear: {rows} x {inputs} x {outputs}, {activation:?}{bias}{into}")
    }
}

impl Case for Layer {
    fn run<B: Backend>(&self, rig: Rig<B>) -> Result<Rows, LoadError> {
        let width = if self.activation == Activation::SwiGlu { 2 * self.outputs } else { self.outputs };
        let weights = random(1, width, self.inputs, 4.0 / (self.inputs as f32).sqrt());
        let layer = rig.layer(&weights, self.with_bias.then(|| random(2, 1, width, 1.0).concat()), self.activation)?;
        let precision = if self.into_f32 { Precision::F32 } else { rig.precision };
        let mut output = Rig { precision, ..rig }.blank(self.rows, width)?;
        rig.backend.linear(&rig.matrix(&random(3, self.rows, self.inputs, 1.0))?, &layer, &mut output);
        rig.read(&output)
    }
}

pub struct Normalisation {
    width: usize,
    centres: bool,
}

pub fn norms() -> impl Iterator<Item = Normalisation> {
    [40, 776, 4096, 8200].into_iter().flat_map(|width| [false, true].map(|centres| Normalisation { width, centres }))
}

impl fmt::Display for Normalisation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "add and norm: {} norm, width {}", if self.centres { "layer" } else { "RMS" }, self.width)
    }
}

impl Case for Normalisation {
    fn run<B: Backend>(&self, rig: Rig<B>) -> Result<Rows, LoadError> {
        const ROWS: usize = 3;
        let (norm, input) = (rig.norm(self.width, self.centres)?, rig.matrix(&random(1, ROWS, 16, 1.0))?);
        let layer = rig.layer(&random(2, self.width, 16, 0.5), Some(vec![0.75; self.width]), Activation::Identity)?;
        let mut residual = rig.matrix(&random(3, ROWS, self.width, 1.0))?;
        let (mut before, mut after) = (rig.blank(ROWS, self.width)?, rig.blank(ROWS, self.width)?);
        rig.backend.norm(&residual, &norm, &mut before);
        rig.backend.add_and_norm(None, &input, &layer, &mut residual, &norm, &mut after);
        Ok([rig.read(&before)?, rig.read(&residual)?, rig.read(&after)?].concat())
    }
}

pub struct Pool(Pooling);

pub fn poolings() -> [Pool; 4] {
    [Pooling::First, Pooling::Last, Pooling::Mean, Pooling::Max].map(Pool)
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "pool: {:?}", self.0)
    }
}

impl Case for Pool {
    fn run<B: Backend>(&self, rig: Rig<B>) -> Result<Rows, LoadError> {
        let (input, mut output) = (rig.matrix(&random(1, 37, 1032, 1.0))?, rig.blank(3, 1032)?);
        rig.backend.pool(&rig.texts(&[3, 1, 33])?, &input, self.0, &mut output);
        rig.read(&output)
    }
}
