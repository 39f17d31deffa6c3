//! Frozen linear layers that take the same input, each with or without LoRA.
//!
//! The frozen weights are packed twice: as they are for the forward pass, and transposed for the backward one.

use std::ops::Range;

use candle_core::{DType, Device, Tensor};

use super::modules::Module;
use crate::adapter::Lora;
use crate::backend::cpu::Cpu;
use crate::backend::{Activation, Backend, LinearWeights};
use crate::load_error::LoadError;
use crate::models::Weights;
use crate::tuning::autograd;
use crate::tuning::kernels::product::{Dots, Product, View};
use crate::tuning::kernels::{Cores, Linear, TASK_ROWS};

/// How many ranks of one matrix's gradient are a task.
const TASK_RANKS: usize = 4;

pub struct Frozen {
    pub forward: Linear,
    pub backward: Linear,
}

impl Frozen {
    pub fn pack(files: &Weights<Cpu>, weights: Tensor, bias: Option<Vec<f32>>) -> Result<Self, LoadError> {
        let weights = weights.to_dtype(DType::F32)?;
        Ok(Self {
            backward: pack_linear(files, transpose(&weights)?, None)?,
            forward: pack_linear(files, weights, bias)?,
        })
    }
}

pub fn pack_linear(files: &Weights<Cpu>, weights: Tensor, bias: Option<Vec<f32>>) -> Result<Linear, LoadError> {
    files.backend.new_linear(&LinearWeights { weights, bias, activation: Activation::Identity }, files.precision)
}

/// A cache line at a time, which is several times quicker than candle's way.
fn transpose(matrix: &Tensor) -> candle_core::Result<Tensor> {
    const LINE: usize = 16;

    let (rows, columns) = matrix.dims2()?;
    let mut transposed = vec![0.0_f32; rows * columns];
    autograd::read(matrix, |numbers| {
        for (first, band) in (0..rows).step_by(LINE).zip(numbers.chunks(LINE * columns)) {
            let height = LINE.min(rows - first);
            for (column, output) in transposed.chunks_exact_mut(rows).enumerate() {
                for (row, number) in output[first..][..height].iter_mut().enumerate() {
                    *number = band[row * columns + column];
                }
            }
        }
    })?;
    Tensor::from_vec(transposed, (columns, rows), &Device::Cpu)
}

/// One module's LoRA. Its weights are A and then Bᵀ, so that both have a long row for each rank.
pub struct Target {
    pub module: String,
    scale: f64,
    inputs: usize,
    /// Its columns of the projection's output, and of its *summary*: `scale × input × Aᵀ`, for all targets.
    outputs: Range<usize>,
    ranks: Range<usize>,
    /// Where it starts in the projection's weights.
    offset: usize,
}

impl Target {
    fn weights(&self) -> usize {
        self.ranks.len() * (self.inputs + self.outputs.len())
    }

    fn matrices<'a>(&self, weights: &'a [f32]) -> (&'a [f32], &'a [f32]) {
        weights[self.offset..][..self.weights()].split_at(self.ranks.len() * self.inputs)
    }

    fn views<'a>(&self, weights: &'a [f32]) -> (View<'a>, View<'a>) {
        let (a, b) = self.matrices(weights);
        (View::new(a, self.inputs), View::new(b, self.outputs.len()))
    }

    pub fn to_lora(&self, weights: &[f32]) -> candle_core::Result<Lora> {
        let (a, b) = self.matrices(weights);
        let matrix = |numbers: &[f32]| Tensor::from_slice(numbers, (self.ranks.len(), ()), &Device::Cpu);
        Ok(Lora { a: matrix(a)?, b: matrix(b)?.t()?.contiguous()?, scale: self.scale })
    }

    pub fn flatten(lora: &Lora) -> candle_core::Result<Vec<f32>> {
        Ok([lora.a.flatten_all()?.to_vec1::<f32>()?, lora.b.t()?.flatten_all()?.to_vec1()?].concat())
    }
}

pub struct Projection {
    frozen: Frozen,
    inputs: usize,
    pub outputs: usize,
    pub targets: Vec<Target>,
}

impl Projection {
    /// Each of the `modules` comes with its LoRA, if it is to have one.
    pub fn load(files: &Weights<Cpu>, modules: &[(&Module, Option<&Lora>)]) -> Result<Self, LoadError> {
        let (mut parts, mut bias, mut targets) = (Vec::new(), None::<Vec<f32>>, Vec::new());
        let (inputs, mut outputs, mut ranks, mut offset) = (modules[0].0.inputs, 0..0, 0..0, 0);
        for (module, lora) in modules {
            parts.push(files.tensor(&format!("{}.weight", module.name), &[module.outputs, inputs])?);
            if module.has_bias {
                bias.get_or_insert_default().extend(files.numbers(&format!("{}.bias", module.name), module.outputs)?);
            }
            outputs = outputs.end..outputs.end + module.outputs;
            if let Some(lora) = lora {
                ranks = ranks.end..ranks.end + lora.rank();
                let (module, outputs, ranks) = (module.name.clone(), outputs.clone(), ranks.clone());
                let target = Target { module, scale: lora.scale, inputs, outputs, ranks, offset };
                offset += target.weights();
                targets.push(target);
            }
        }
        Ok(Self { frozen: Frozen::pack(files, Tensor::cat(&parts, 0)?, bias)?, inputs, outputs: outputs.end, targets })
    }

    /// How many are trainable.
    pub fn weights(&self) -> usize {
        self.targets.iter().map(Target::weights).sum()
    }

    fn ranks(&self) -> usize {
        self.targets.last().map_or(0, |target| target.ranks.end)
    }

    /// Adds to `output`, and gives the summary.
    pub fn forward(&self, cores: &Cores, input: &[f32], weights: &[f32], output: &mut [f32]) -> Vec<f32> {
        let ranks = self.ranks();
        let mut summary = vec![0.0; input.len() / self.inputs * ranks];
        let rows = input.chunks(TASK_ROWS * self.inputs).zip(output.chunks_mut(TASK_ROWS * self.outputs));
        cores.for_each(rows.zip(summary.chunks_mut(TASK_ROWS * ranks.max(1))), |_, ((input, output), summary)| {
            for target in &self.targets {
                let ((a, b), scale) = (target.views(weights), target.scale as f32);
                let own = &mut summary[target.ranks.start..];
                cores.compute(Dots {
                    left: View::new(input, self.inputs),
                    right: a,
                    scale,
                    output: own,
                    stride: ranks,
                });
                let left = View::new(summary, ranks).columns(target.ranks.clone());
                cores.compute(Product {
                    left,
                    right: b,
                    sum: &mut output[target.outputs.start..],
                    stride: self.outputs,
                });
            }
        });
        cores.add_product(input, &self.frozen.forward, output);
        summary
    }

    /// From the `gradient` of its output, adds those of its weights to `of_weights`, and gives that of its input.
    pub fn backward(
        &self,
        cores: &Cores,
        (input, weights, summary): (&[f32], &[f32], &[f32]),
        gradient: &[f32],
        mut of_weights: &mut [f32],
    ) -> Vec<f32> {
        let ranks = self.ranks();
        // The second is the gradient of `input × Aᵀ`.
        let (mut of_input, mut of_inner) = (vec![0.0; input.len()], vec![0.0; summary.len()]);
        let rows = gradient.chunks(TASK_ROWS * self.outputs).zip(of_input.chunks_mut(TASK_ROWS * self.inputs));
        cores.for_each(rows.zip(of_inner.chunks_mut(TASK_ROWS * ranks.max(1))), |_, ((gradient, sum), of_inner)| {
            for target in &self.targets {
                let ((a, b), scale) = (target.views(weights), target.scale as f32);
                let left = View::new(gradient, self.outputs).columns(target.outputs.clone());
                cores.compute(Dots {
                    left,
                    right: b,
                    scale,
                    output: &mut of_inner[target.ranks.start..],
                    stride: ranks,
                });
                let left = View::new(of_inner, ranks).columns(target.ranks.clone());
                cores.compute(Product { left, right: a, sum, stride: self.inputs });
            }
        });

        let mut products = Vec::new();
        for target in &self.targets {
            let of_output = View::new(gradient, self.outputs).columns(target.outputs.clone());
            let of_a = (&of_inner[..], View::new(input, self.inputs), self.inputs);
            for (by_rank, right, stride) in [of_a, (summary, of_output, target.outputs.len())] {
                for start in target.ranks.clone().step_by(TASK_RANKS) {
                    let few = start..target.ranks.end.min(start + TASK_RANKS);
                    let sum = of_weights.split_off_mut(..few.len() * stride).expect("each weight has a gradient");
                    let left = View::new(by_rank, ranks).columns(few).transposed();
                    products.push(Product { left, right, sum, stride });
                }
            }
        }
        cores.for_each(products, |_, product| cores.compute(product));
        cores.add_product(gradient, &self.frozen.backward, &mut of_input);
        of_input
    }
}
