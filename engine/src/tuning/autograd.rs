//! Makes our kernels nodes of candle's graph. It chains their gradients, and differentiates the losses by itself.

use candle_core::{CpuStorage, CustomOp2, Device, Error, Layout, Result, Shape, Storage, Tensor, bail};
use parking_lot::Mutex;

/// A function of rows and of trainable weights, with a row of output for each of input.
pub trait Layer: Send + Sync + 'static {
    /// What the backward pass needs of the forward one.
    type Saved: Send;

    fn forward(&self, input: &[f32], weights: &[f32]) -> (Vec<f32>, Self::Saved);

    /// `gradient` is the output's.
    fn backward(&self, input: &[f32], weights: &[f32], saved: Self::Saved, gradient: &[f32]) -> Gradients;
}

/// One that is empty is not given.
pub struct Gradients {
    pub input: Vec<f32>,
    pub weights: Vec<f32>,
}

/// What becomes of [`Layer::Saved`] between the passes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    Keep,
    Recompute,
}

pub fn apply(layer: impl Layer, input: &Tensor, weights: &Tensor, memory: Memory) -> Result<Tensor> {
    input.apply_op2(weights, Node { layer, memory, saved: Mutex::new(None) })
}

/// `ln(1 + e^x)`, with no overflow, and no kink at 0, where every DPO run starts.
pub fn softplus(x: &Tensor) -> Result<Tensor> {
    let shift = x.detach().relu()?;
    (shift.neg()?.exp()? + (x - &shift)?.exp()?)?.log()? + shift
}

/// Lends a tensor's numbers.
pub fn read<T>(tensor: &Tensor, reader: impl FnOnce(&[f32]) -> T) -> Result<T> {
    let tensor = tensor.detach().contiguous()?;
    let (storage, layout) = tensor.storage_and_layout();
    let Storage::Cpu(storage) = &*storage else { bail!("tuning runs on the CPU") };
    numbers(storage, layout).map(reader)
}

fn numbers<'a>(storage: &'a CpuStorage, layout: &Layout) -> Result<&'a [f32]> {
    let (start, end) = layout.contiguous_offsets().ok_or(Error::RequiresContiguous { op: "layer" })?;
    Ok(&storage.as_slice()?[start..end])
}

struct Node<L: Layer> {
    layer: L,
    memory: Memory,
    saved: Mutex<Option<L::Saved>>,
}

impl<L: Layer> CustomOp2 for Node<L> {
    fn name(&self) -> &'static str {
        "layer"
    }

    fn cpu_fwd(
        &self,
        input: &CpuStorage,
        rows: &Layout,
        weights: &CpuStorage,
        flat: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (output, saved) = self.layer.forward(numbers(input, rows)?, numbers(weights, flat)?);
        *self.saved.lock() = (self.memory == Memory::Keep).then_some(saved);
        let shape = (rows.dims()[0], output.len() / rows.dims()[0]);
        Ok((CpuStorage::F32(output), shape.into()))
    }

    fn bwd(
        &self,
        input: &Tensor,
        weights: &Tensor,
        _: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let backward = |input: &[f32], weights: &[f32], gradient: &[f32]| {
            let saved = self.saved.lock().take().unwrap_or_else(|| self.layer.forward(input, weights).1);
            self.layer.backward(input, weights, saved, gradient)
        };
        let gradients = read(input, |input| {
            read(weights, |weights| read(gradient, |gradient| backward(input, weights, gradient)))
        })???;
        let like = |tensor: &Tensor, numbers: Vec<f32>| {
            (!numbers.is_empty()).then(|| Tensor::from_vec(numbers, tensor.shape(), &Device::Cpu)).transpose()
        };
        Ok((like(input, gradients.input)?, like(weights, gradients.weights)?))
    }
}
