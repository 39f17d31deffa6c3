//! The CUDA backend. candle holds the device and its memory, cuBLASLt multiplies, and the rest is in `kernels/`.
//!
//! An operation only queues work on the model's own stream. A step allocates nothing on the GPU, and the host
//! waits only when it asks a [`Later`] for its value.
//!
//! Activations are held at the model's precision, and sums are in f32. Unlike on the CPU, a row's rounding may depend on
//! the size of its batch, because cuBLASLt chooses its algorithm by that.

mod attention;
mod batch;
mod cache;
mod card;
mod gemm;
mod graphs;
mod linear;
mod lora;
mod memory;
mod queue;
mod rows;
mod sizing;
mod splits;
mod transfer;

use std::sync::Arc;

use batch::Batch;
use cache::KvCache;
use candle_core::cuda::cudarc;
use candle_core::{Device, Tensor};
pub use card::{Card, count};
use gemm::Gemm;
use half::bf16;
use linear::Linear;
use lora::Loras;
use memory::{ALIGNMENT, Buffer, Matrix, padded};
use parking_lot::Mutex;
use queue::Queue;
use transfer::Transfers;

use super::{
    Activation, Backend, Bounds, CacheBudget, CacheShape, Drawn, Heads, Later, LinearWeights, LoraWeights, Mask, Norm,
    Outline, Pooling, Queries, Sampled, Site, Span, StepSize,
};
use crate::load_error::LoadError;
use crate::types::{Precision, Task, TokenId};

/// As in `rows.cuh`.
const NO_TOKEN: u32 = u32::MAX;

/// One model's use of a GPU. Clones share their stream.
#[derive(Clone)]
pub struct Cuda {
    queue: Arc<Queue>,
    gemm: Arc<Mutex<Gemm>>,
    transfers: Transfers,
}

impl Cuda {
    pub fn new(card: &'static Card) -> Result<Self, LoadError> {
        let queue = Arc::new(Queue::new(card)?);
        Ok(Self { gemm: Arc::new(Mutex::new(Gemm::new(&queue)?)), transfers: Transfers::new(&queue), queue })
    }
}

impl Backend for Cuda {
    type Matrix = Matrix;
    type Vector = Buffer;
    type Linear = Linear;
    type Loras = Loras;
    type KvCache = KvCache;
    type Batch = Batch;

    const CACHE_IS_RESIDENT: bool = true;
    const MIXES_PRECISIONS: bool = false;

    /// An encoder is small and its texts are short, so it takes more of them to outweigh the launches.
    fn step_size(&self, task: Task) -> StepSize {
        match task {
            Task::Generate => StepSize { tokens: 2048, sequences: 256 },
            Task::Classify | Task::Embed => StepSize { tokens: 16_384, sequences: 1024 },
        }
    }

    fn check_fit(&self, Outline { weight_bytes, hidden, intermediate, heads }: Outline) -> Result<(), LoadError> {
        let require = |holds: bool, dimension, found, supported| {
            if holds { Ok(()) } else { Err(LoadError::NoKernel { dimension, found, supported }) }
        };
        require(card::HEAD_SIZES.contains(&heads.size), "head size", heads.size, "32, 64 or 128")?;
        let can_normalise = hidden.is_multiple_of(ALIGNMENT) && hidden <= rows::NORM_COLUMNS_MAX;
        require(can_normalise, "hidden size", hidden, "a multiple of 8, up to 16384")?;
        require(intermediate.is_multiple_of(ALIGNMENT), "intermediate size", intermediate, "a multiple of 8")?;
        self.queue.card.room_for("its weights", weight_bytes).map(drop)
    }

    fn new_vector(&self, values: Vec<f32>) -> Result<Buffer, LoadError> {
        Buffer::upload(&self.queue, &Tensor::new(values, &Device::Cpu)?)
    }

    fn new_linear(&self, layer: &LinearWeights, precision: Precision) -> Result<Linear, LoadError> {
        Linear::upload(&self.queue, layer, precision)
    }

    fn aside(&self) -> Self {
        Self { queue: Arc::new(self.queue.aside()), ..self.clone() }
    }

    fn new_loras(&self, sites: &[LoraWeights], precision: Precision) -> Result<Loras, LoadError> {
        Loras::upload(&self.queue, sites, precision)
    }

    fn new_matrix(&self, rows: usize, columns: usize, precision: Precision) -> Result<Matrix, LoadError> {
        Matrix::new(&self.queue, rows, columns, precision)
    }

    fn new_batch(&self, bounds: Bounds) -> Result<Batch, LoadError> {
        Batch::new(&self.queue, bounds)
    }

    fn new_kv_cache(&self, shape: CacheShape, budget: &CacheBudget) -> Result<(KvCache, usize), LoadError> {
        let cache = KvCache::new(&self.queue, shape, budget, self.step_size(Task::Generate).sequences)?;
        let pages = cache.pages;
        Ok((cache, pages))
    }

    fn lay_out(&self, spans: &[Span], batch: &mut Batch) {
        batch.lay_out(&self.transfers, spans);
    }

    fn assign(&self, adapters: &[Option<&Loras>], batch: &mut Batch) {
        batch.assign(&self.transfers, adapters);
    }

    fn run_step(&self, batch: &Batch, output: &mut Matrix, mut operations: impl FnMut(&mut Matrix)) {
        let layout = batch.layout();
        if !layout.is_decode() {
            return operations(output);
        }
        batch.graphs.run(&self.queue, padded(layout.rows()), batch.has_adapters(), || operations(output));
        output.reshape(layout.rows(), output.columns());
    }

    fn embed(&self, batch: &Batch, tokens: &Linear, positions: Option<&Linear>, output: &mut Matrix) {
        rows::embed(&self.queue, batch, tokens, positions, output);
    }

    fn norm(&self, input: &Matrix, norm: &Norm<Buffer>, output: &mut Matrix) {
        output.reshape(input.rows(), input.columns());
        rows::norm(&self.queue, input, false, norm, output);
    }

    fn adapted_linear(&self, site: Option<Site<Batch>>, input: &Matrix, layer: &Linear, output: &mut Matrix) {
        layer.apply(&self.queue, &mut self.gemm.lock(), site, input, output);
    }

    fn add_and_norm(
        &self,
        site: Option<Site<Batch>>,
        input: &Matrix,
        layer: &Linear,
        residual: &mut Matrix,
        norm: &Norm<Buffer>,
        normed: &mut Matrix,
    ) {
        assert_eq!(layer.activation, Activation::Identity);
        self.adapted_linear(site, input, layer, normed);
        rows::norm(&self.queue, residual, true, norm, normed);
    }

    fn rotations(&self, batch: &Batch, frequencies: &Buffer, output: &mut Matrix) {
        rows::rotations(&self.queue, batch, frequencies, output);
    }

    fn rotate_and_cache(
        &self,
        batch: &Batch,
        qkv: &mut Matrix,
        head_norm: Option<&Norm<Buffer>>,
        rotations: &Matrix,
        cache: &mut KvCache,
        layer: usize,
    ) {
        cache::rotate_and_cache(&self.queue, batch, qkv, head_norm, rotations, cache, layer);
    }

    fn paged_attention(
        &self,
        batch: &Batch,
        queries: (&Matrix, Queries),
        cache: &KvCache,
        layer: usize,
        output: &mut Matrix,
    ) {
        attention::paged(&self.queue, batch, queries, cache, layer, output);
    }

    fn full_attention(
        &self,
        batch: &Batch,
        queries: (&Matrix, Queries),
        keys_values: &Matrix,
        heads: Heads,
        output: &mut Matrix,
    ) {
        attention::full(&self.queue, batch, queries, keys_values, heads, output);
    }

    fn pool(&self, batch: &Batch, input: &Matrix, pooling: Pooling, output: &mut Matrix) {
        rows::pool(&self.queue, batch, input, pooling, output);
    }

    fn log_totals(&self, logits: &Matrix, totals: &mut Matrix) {
        rows::log_totals(&self.queue, logits, totals);
    }

    fn restrict(&self, batch: &Batch, masks: &[Mask], logits: &mut Matrix) {
        if !masks.is_empty() {
            rows::restrict(&self.queue, &self.transfers, batch, masks, logits);
        }
    }

    fn sample(&self, batch: &Batch, logits: &Matrix, log_totals: &Matrix) -> Later<Sampled> {
        rows::sample(&self.queue, batch, logits, log_totals);
        let token = |&[token, bits]: &[u32; 2]| {
            (token != NO_TOKEN).then_some(Drawn { token: TokenId(token), log_probability: f32::from_bits(bits) })
        };
        let read = move |bytes: &[u8]| bytemuck::cast_slice(bytes).iter().map(token).collect();
        // SAFETY: `drawn` has two words for each sequence.
        unsafe { self.transfers.download(batch.drawn.address, logits.rows() * size_of::<[u32; 2]>(), read) }
    }

    fn to_host(&self, input: &Matrix) -> Later<Vec<Vec<f32>>> {
        let (columns, precision) = (input.columns(), input.precision);
        let row_bytes = input.stride() * precision.bytes();
        let widen = move |row: &[u8]| match precision {
            Precision::F32 => bytemuck::cast_slice(row)[..columns].to_vec(),
            Precision::Bf16 => bytemuck::cast_slice(row)[..columns].iter().copied().map(bf16::to_f32).collect(),
        };
        let read = move |bytes: &[u8]| bytes.chunks_exact(row_bytes).map(widen).collect();
        // SAFETY: the matrix has these rows.
        unsafe { self.transfers.download(input.address(), input.rows() * row_bytes, read) }
    }

    fn row_to_host(&self, input: &Matrix, row: usize) -> Later<Vec<f32>> {
        let read = |bytes: &[u8]| bytemuck::cast_slice::<u8, f32>(bytes).to_vec();
        // SAFETY: the row has these columns.
        unsafe { self.transfers.download(input.f32_row(row), input.columns() * size_of::<f32>(), read) }
    }

    fn set_row(&self, values: &[f32], row: usize, output: &mut Matrix) {
        assert_eq!(values.len(), output.columns());
        // SAFETY: the row has room for the values.
        unsafe { self.transfers.upload(bytemuck::cast_slice(values), output.f32_row(row)) }
    }
}
