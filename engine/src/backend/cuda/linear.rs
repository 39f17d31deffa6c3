//! Linear layers: cuBLASLt multiplies and adds the bias, and our kernel applies the activation.

use std::sync::Arc;

use candle_core::{Device, Tensor};

use super::batch::Batch;
use super::gemm::{Gemm, Operands, Shape};
use super::lora;
use super::memory::{ALIGNMENT, Address, Buffer, Matrix, dtype, padded};
use super::queue::{Grid, Queue};
use crate::backend::{Activation, LinearWeights, Site};
use crate::load_error::LoadError;
use crate::types::Precision;

pub struct Linear {
    /// A row for each output, and rows of zeros up to [`ALIGNMENT`], which cuBLASLt's fast kernels need too.
    pub(super) weights: Buffer,
    bias: Option<Buffer>,
    pub(super) activation: Activation,
    pub(super) precision: Precision,
    pub(super) inputs: usize,
    /// For SwiGLU, of the gate and of up together.
    pub(super) outputs: usize,
}

impl Linear {
    pub(super) fn upload(queue: &Arc<Queue>, layer: &LinearWeights, precision: Precision) -> Result<Self, LoadError> {
        let ((outputs, inputs), activation) = (layer.weights.dims2()?, layer.activation);
        assert!(inputs.is_multiple_of(ALIGNMENT));
        assert!(activation != Activation::SwiGlu || outputs.is_multiple_of(2 * ALIGNMENT));
        let upload = |tensor: &Tensor| {
            let padding = outputs.next_multiple_of(ALIGNMENT) - outputs;
            Buffer::upload(queue, &tensor.to_dtype(dtype(precision))?.pad_with_zeros(0, 0, padding)?)
        };
        let bias = layer.bias.as_deref().map(|bias| upload(&Tensor::from_slice(bias, outputs, &Device::Cpu)?));
        Ok(Self { weights: upload(&layer.weights)?, bias: bias.transpose()?, activation, precision, inputs, outputs })
    }

    /// Without a bias, a layer in bf16 may have an output in f32.
    pub(super) fn apply(
        &self,
        queue: &Queue,
        gemm: &mut Gemm,
        site: Option<Site<Batch>>,
        input: &Matrix,
        output: &mut Matrix,
    ) {
        assert_eq!((input.columns(), input.precision), (self.inputs, self.precision));
        assert!(output.precision == self.precision || (output.precision == Precision::F32 && self.bias.is_none()));
        output.reshape(input.rows(), self.outputs);
        let shape = Shape {
            rows: padded(input.rows()),
            inputs: self.inputs,
            outputs: output.stride(),
            input_stride: input.stride(),
            precision: self.precision,
            output_precision: output.precision,
            has_bias: self.bias.is_some(),
        };
        let (weights, bias) = (self.weights.address, Address::of(self.bias.as_ref()));
        // SAFETY: the shape is that of the operands.
        unsafe { gemm.multiply(shape, Operands { input: input.address(), weights, bias, output: output.address() }) };
        if let Some(site) = site {
            lora::add(queue, site, input, output);
        }

        // As `rows.cuh` numbers them.
        let activation: u32 = match self.activation {
            Activation::Identity => return,
            Activation::Gelu => 0,
            Activation::Relu => 1,
            Activation::Tanh => 2,
            Activation::SwiGlu => {
                output.narrow(self.outputs / 2);
                3
            }
        };
        let (kernel, grid) = (format!("activate_{}", output.precision), Grid::eights(shape.rows, output.columns()));
        // SAFETY: the kernel stays within the output's stride.
        unsafe { queue.launch(&kernel, grid, &[&output.argument(), &activation]) };
    }
}
