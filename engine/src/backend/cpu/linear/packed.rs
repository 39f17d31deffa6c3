//! A layer's weights in the order that the multiplication reads them.
//!
//! Outputs are grouped into *panels* two vectors wide. A panel is contiguous, and runs through the inputs in pairs:
//!
//! ```text
//! f32:      | input 0: 2 vectors | input 1: 2 vectors | input 2 ...
//! 16 bits:  | inputs 0 and 1, sharing each word: 2 vectors | inputs 2 and 3 ...
//! ```
//!
//! Such a word is what the 16-bit instructions take, and widens with one shift or one mask. For SwiGLU, a panel's first
//! vector is from the gate and its second from up, so that they meet in registers. Padding is zero.

use candle_core::DType;
use half::bf16;

use super::format::{self, Format};
use crate::backend::cpu::buffer::Buffer;
use crate::backend::{Activation, LinearWeights};
use crate::load_error::LoadError;

pub struct Linear {
    pub(super) words: Buffer,
    /// Two vectors for each panel.
    pub(super) bias: Vec<f32>,
    /// Like `bias`, each output's unit in [`Format::Fixed`].
    pub(super) units: Vec<f32>,
    pub(super) format: Format,
    pub(super) activation: Activation,
    pub(super) lanes: usize,
    inputs: usize,
    outputs: usize,
}

impl Linear {
    pub(in crate::backend::cpu) fn pack(
        layer: &LinearWeights,
        format: Format,
        lanes: usize,
    ) -> Result<Self, LoadError> {
        let (rows, inputs) = layer.weights.dims2()?;
        let (activation, weights) = (layer.activation, layer.weights.to_dtype(DType::F32)?);
        let outputs = if activation == Activation::SwiGlu { rows / 2 } else { rows };
        let (words, bias, units) = Default::default();
        let mut packed = Self { words, bias, units, format, activation, lanes, inputs, outputs };
        packed.words = Buffer::zeroed(packed.panels() * packed.panel_words())?;
        packed.bias = vec![0.0; packed.panels() * 2 * lanes];
        packed.units = packed.bias.clone();

        let (panel_words, pair_words) = (packed.panel_words(), packed.pair_words());
        for row in 0..rows {
            let weights: Vec<f32> = weights.get(row)?.to_vec1()?;
            let (panel, column) = packed.place(row);
            packed.bias[panel * 2 * lanes + column] = layer.bias.as_ref().map_or(0.0, |bias| bias[row]);
            let squares = weights.iter().map(|&weight| f64::from(weight).powi(2));
            let unit = if format == Format::Fixed { format::unit(squares.sum::<f64>() as f32) } else { 1.0 };
            packed.units[panel * 2 * lanes + column] = unit;
            let steps = packed.words[panel * panel_words..][..panel_words].chunks_exact_mut(pair_words);
            for (step, pair) in steps.zip(weights.chunks(2)) {
                let pair = [pair[0], pair.get(1).copied().unwrap_or(0.0)];
                match format {
                    Format::F32 => [step[column], step[2 * lanes + column]] = pair,
                    Format::WidenedBf16 | Format::Bf16 => step[column] = format::bf16_pair(pair),
                    Format::Fixed => step[column] = format::fixed_pair(pair, unit.recip()),
                }
            }
        }
        Ok(packed)
    }

    /// The panel, and the column in it, of a row of the original weights.
    fn place(&self, row: usize) -> (usize, usize) {
        let (half, output) = (row / self.outputs, row % self.outputs);
        (output / self.panel_outputs(), half * self.lanes + output % self.panel_outputs())
    }

    /// Adds the weights of one output to `sum`, which lets a layer serve as a table of embeddings.
    #[inline(always)]
    pub(in crate::backend::cpu) fn add_row_to(&self, row: usize, sum: &mut [f32]) {
        assert!(row < self.outputs, "row {row} is outside a table of {}", self.outputs);
        let (panel, column) = self.place(row);
        let steps = self.words[panel * self.panel_words()..].chunks_exact(self.pair_words());
        let unit = self.units[panel * 2 * self.lanes + column];
        for (step, pair) in steps.zip(sum.chunks_mut(2)) {
            let halves = format::split(step[column]);
            let [first, second] = match self.format {
                Format::F32 => [step[column], step[2 * self.lanes + column]],
                Format::WidenedBf16 | Format::Bf16 => halves.map(|bits| bf16::from_bits(bits).to_f32()),
                Format::Fixed => halves.map(|bits| f32::from(bits.cast_signed()) * unit),
            };
            pair[0] += first;
            if let Some(next) = pair.get_mut(1) {
                *next += second;
            }
        }
    }

    pub(in crate::backend::cpu) fn inputs(&self) -> usize {
        self.inputs
    }

    pub(in crate::backend::cpu) fn outputs(&self) -> usize {
        self.outputs
    }

    pub(super) fn pairs(&self) -> usize {
        self.inputs.div_ceil(2)
    }

    pub(super) fn panels(&self) -> usize {
        self.outputs.div_ceil(self.panel_outputs())
    }

    pub(super) fn panel_outputs(&self) -> usize {
        if self.activation == Activation::SwiGlu { self.lanes } else { 2 * self.lanes }
    }

    pub(super) fn panel_words(&self) -> usize {
        self.pairs() * self.pair_words()
    }

    /// The words that a panel has for each pair of inputs.
    pub(super) fn pair_words(&self) -> usize {
        if self.format == Format::F32 { 4 * self.lanes } else { 2 * self.lanes }
    }
}
