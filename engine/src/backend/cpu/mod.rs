//! The CPU backend: our own kernels, for an instruction set that is chosen at run time.
//!
//! Every kernel keeps one promise: a row's result has the same bits whatever shares its batch, however its sequence
//! was cut into steps, whichever pages it uses, and on any number of threads. Each sum has one fixed order, and work
//! is divided only between sums, never within one.

mod attention;
mod batch;
mod buffer;
mod linear;
pub(crate) mod math;
mod matrix;
mod pool;
mod rows;
pub(crate) mod sample;
pub(crate) mod simd;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use attention::paged::KvCache;
use batch::Batch;
use linear::{Existing, Format, Linear, Lora, Loras};
use matrix::{Matrix, SharedRows};
use parking_lot::Mutex;
use pool::Pool;
pub use pool::{enter_background, lower_thread_priority};
use rows::{EachRow, RowKernel};
pub use simd::Isa;
use simd::{Kernel, Supported};

use super::{
    Backend, Bounds, CacheBudget, CacheShape, Drawn, Heads, Later, LinearWeights, LoraWeights, Mask, Norm, Outline,
    Pooling, Queries, Sampled, Site, Span, StepSize,
};
use crate::load_error::LoadError;
use crate::types::{Precision, Task};

/// Clones share their threads.
#[derive(Clone)]
pub struct Cpu {
    instructions: Supported,
    pool: Arc<Pool>,
    /// What layers are packed in for [`Precision::Bf16`].
    sixteen_bits: Format,
    /// Where a layer's input is rounded to 16 bits, in the formats that multiply them directly.
    paired_inputs: Arc<Mutex<Matrix>>,
    sampling: Arc<Mutex<sample::Scratch>>,
}

impl Cpu {
    /// Uses the fastest instruction set. The thread that calls an operation counts as one of `threads`.
    pub fn new(threads: usize) -> io::Result<Self> {
        Self::with_isa(threads, Isa::available()[0])
    }

    pub fn with_isa(threads: usize, isa: Isa) -> io::Result<Self> {
        let missing = || io::Error::new(io::ErrorKind::Unsupported, format!("this processor has no {isa}"));
        Ok(Self {
            instructions: Supported::check(isa).ok_or_else(missing)?,
            pool: Arc::new(Pool::new(threads)?),
            sixteen_bits: Format::for_sixteen_bits(isa),
            paired_inputs: Arc::default(),
            sampling: Arc::default(),
        })
    }

    /// Has threads of its own, which give way to those of every other.
    pub(crate) fn in_background(threads: usize) -> io::Result<Self> {
        Ok(Self { pool: Arc::new(Pool::in_background(threads)?), ..Self::new(1)? })
    }

    /// `output += input × weightsᵀ + bias`, on rows with no padding. `staged` is working space.
    pub(crate) fn add_product(&self, input: &[f32], layer: &Linear, output: &mut [f32], staged: &mut Matrix) {
        staged.reshape(input.len() / layer.inputs(), layer.inputs());
        self.for_each_row(staged, &rows::Unpadded(input));
        let output = SharedRows::new(output, layer.outputs(), layer.outputs());
        linear::multiply(self, staged, layer, Existing::AddTo, output);
    }

    /// Adds one output's weights to `sum`.
    pub(crate) fn add_row(table: &Linear, row: usize, sum: &mut [f32]) {
        table.add_row_to(row, sum);
    }

    pub fn describe(&self) -> String {
        let threads = self.pool.threads();
        format!("cpu ({}, {threads} thread{})", self.isa(), if threads == 1 { "" } else { "s" })
    }

    fn isa(&self) -> Isa {
        self.instructions.isa()
    }

    pub(crate) fn run(&self, tasks: usize, kernel: &impl Kernel) {
        // SAFETY: the pool runs each task once.
        self.pool.run(tasks, &|task| unsafe { self.instructions.run(kernel, task) });
    }

    fn for_each_row(&self, output: &mut Matrix, kernel: &impl RowKernel) {
        let each_row = EachRow { kernel, output: output.share() };
        self.run(each_row.tasks(), &each_row);
    }
}

impl Backend for Cpu {
    type Matrix = Matrix;
    type Vector = Vec<f32>;
    type Linear = Linear;
    type Loras = Loras;
    type KvCache = KvCache;
    type Batch = Batch;

    const CACHE_IS_RESIDENT: bool = false;
    const MIXES_PRECISIONS: bool = true;

    /// A step reads all the weights however few sequences it has, so throughput rises with their number up to about
    /// here. The tokens are enough to keep the matmuls busy.
    fn step_size(&self, _task: Task) -> StepSize {
        StepSize { tokens: 512, sequences: 128 }
    }

    fn check_fit(&self, _outline: Outline) -> Result<(), LoadError> {
        Ok(())
    }

    fn new_vector(&self, values: Vec<f32>) -> Result<Vec<f32>, LoadError> {
        Ok(values)
    }

    fn new_linear(&self, layer: &LinearWeights, precision: Precision) -> Result<Linear, LoadError> {
        let format = if precision == Precision::F32 { Format::F32 } else { self.sixteen_bits };
        Linear::pack(layer, format, self.isa().lanes())
    }

    fn aside(&self) -> Self {
        self.clone()
    }

    fn new_loras(&self, sites: &[LoraWeights], precision: Precision) -> Result<Loras, LoadError> {
        let pack =
            |site: &LoraWeights| (!site.parts.is_empty()).then(|| Lora::pack(site, precision, self.isa().lanes()));
        sites.iter().map(|site| pack(site).transpose()).collect()
    }

    /// It grows as steps need, so a model that is seldom busy stays small.
    fn new_matrix(&self, _rows: usize, _columns: usize, _precision: Precision) -> Result<Matrix, LoadError> {
        Ok(Matrix::default())
    }

    fn new_batch(&self, _bounds: Bounds) -> Result<Batch, LoadError> {
        Ok(Batch::default())
    }

    fn new_kv_cache(&self, shape: CacheShape, budget: &CacheBudget) -> Result<(KvCache, usize), LoadError> {
        KvCache::new(shape, budget.bytes_max)
    }

    fn lay_out(&self, spans: &[Span], batch: &mut Batch) {
        batch.lay_out(spans);
    }

    fn assign(&self, adapters: &[Option<&Loras>], batch: &mut Batch) {
        batch.assign(adapters);
    }

    fn run_step(&self, _batch: &Batch, output: &mut Matrix, mut operations: impl FnMut(&mut Matrix)) {
        operations(output);
    }

    fn embed(&self, batch: &Batch, tokens: &Linear, positions: Option<&Linear>, output: &mut Matrix) {
        output.reshape(batch.rows(), tokens.inputs());
        self.for_each_row(output, &rows::Embed { batch, tokens, positions });
    }

    fn norm(&self, input: &Matrix, norm: &Norm<Vec<f32>>, output: &mut Matrix) {
        let Norm { scale, shift, epsilon } = norm;
        assert!(shift.iter().chain([scale]).all(|vector| vector.len() == input.columns()));
        output.reshape(input.rows(), input.columns());
        match shift {
            None => self.for_each_row(output, &rows::RmsNorm { input, scale, epsilon: *epsilon }),
            Some(shift) => self.for_each_row(output, &rows::LayerNorm { input, scale, shift, epsilon: *epsilon }),
        }
    }

    fn adapted_linear(&self, site: Option<Site<Batch>>, input: &Matrix, layer: &Linear, output: &mut Matrix) {
        output.reshape(input.rows(), layer.outputs());
        linear::multiply_adapted(self, site, input, layer, Existing::Replace, output.share());
    }

    fn add_and_norm(
        &self,
        site: Option<Site<Batch>>,
        input: &Matrix,
        layer: &Linear,
        residual: &mut Matrix,
        norm: &Norm<Vec<f32>>,
        normed: &mut Matrix,
    ) {
        linear::multiply_adapted(self, site, input, layer, Existing::AddTo, residual.share());
        self.norm(residual, norm, normed);
    }

    fn rotations(&self, batch: &Batch, frequencies: &Vec<f32>, output: &mut Matrix) {
        output.reshape(batch.rows(), 2 * frequencies.len());
        self.for_each_row(output, &rows::Rotations { batch, frequencies });
    }

    fn rotate_and_cache(
        &self,
        batch: &Batch,
        qkv: &mut Matrix,
        head_norm: Option<&Norm<Vec<f32>>>,
        rotations: &Matrix,
        cache: &mut KvCache,
        layer: usize,
    ) {
        if let Some(Norm { scale, epsilon, .. }) = head_norm {
            self.for_each_row(qkv, &rows::RmsNormHeads { head_size: rotations.columns(), scale, epsilon: *epsilon });
        }
        attention::paged::rotate_and_cache(self, batch, qkv, rotations, cache, layer);
    }

    fn paged_attention(
        &self,
        batch: &Batch,
        queries: (&Matrix, Queries),
        cache: &KvCache,
        layer: usize,
        output: &mut Matrix,
    ) {
        attention::paged::attend(self, batch, queries, cache, layer, output);
    }

    fn full_attention(
        &self,
        batch: &Batch,
        queries: (&Matrix, Queries),
        keys_values: &Matrix,
        heads: Heads,
        output: &mut Matrix,
    ) {
        attention::full::attend(self, batch, queries, keys_values, heads, output);
    }

    fn pool(&self, batch: &Batch, input: &Matrix, pooling: Pooling, output: &mut Matrix) {
        output.reshape(batch.sequences.len(), input.columns());
        self.for_each_row(output, &rows::PoolSequences { batch, input, pooling });
    }

    fn log_totals(&self, logits: &Matrix, totals: &mut Matrix) {
        totals.reshape(logits.rows(), 1);
        self.for_each_row(totals, &rows::LogTotal { logits });
    }

    fn restrict(&self, _: &Batch, masks: &[Mask], logits: &mut Matrix) {
        for mask in masks {
            let row = logits.row_mut(mask.span);
            assert!(row.len() <= mask.allowed.len() * 32);
            for (logits, word) in row.chunks_mut(32).zip(mask.allowed).filter(|(_, word)| **word != u32::MAX) {
                for (bit, logit) in logits.iter_mut().enumerate() {
                    *logit = if word >> bit & 1 == 1 { *logit } else { f32::NEG_INFINITY };
                }
            }
        }
    }

    fn sample(&self, batch: &Batch, logits: &Matrix, log_totals: &Matrix) -> Later<Sampled> {
        assert_eq!(logits.rows(), batch.draws.len());
        let mut scratch = self.sampling.lock();
        let draw = |(row, &draw)| {
            let token = sample::sample(logits.row(row), draw, &mut scratch)?;
            Some(Drawn { token, log_probability: logits.row(row)[token.0 as usize] - log_totals.row(row)[0] })
        };
        Later::Ready(batch.draws.iter().enumerate().map(draw).collect())
    }

    fn to_host(&self, input: &Matrix) -> Later<Vec<Vec<f32>>> {
        Later::Ready((0..input.rows()).map(|row| input.row(row).to_vec()).collect())
    }

    fn row_to_host(&self, input: &Matrix, row: usize) -> Later<Vec<f32>> {
        Later::Ready(input.row(row).to_vec())
    }

    fn set_row(&self, values: &[f32], row: usize, output: &mut Matrix) {
        output.row_mut(row).copy_from_slice(values);
    }
}
