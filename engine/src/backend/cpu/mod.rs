//! The CPU backend: our own kernels, for an instruction set that is chosen at run time.
//!
//! Every kernel keeps one promise: a row's result has the same bits whatever shares its batch, however its sequence
//! was cut into steps, whichever pages it uses, and on any number of threads. Each sum has one fixed order, and work
//! is divided only between sums, never within one.

mod attention;
mod batch;
mod buffer;
mod linear;
mod math;
mod matrix;
mod pool;
mod rows;
mod simd;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use attention::paged::KvCache;
use batch::Batch;
use linear::{Existing, Format, Linear};
use matrix::{Matrix, SharedRows};
use parking_lot::Mutex;
use pool::Pool;
pub use pool::lower_thread_priority;
use rows::{EachRow, RowKernel};
pub use simd::Isa;
use simd::{Kernel, Supported};

use super::{Backend, Heads, LinearWeights, Pooling, Queries, Span};
use crate::load_error::LoadError;
use crate::types::Precision;

/// Clones share their threads.
#[derive(Clone)]
pub struct Cpu {
    instructions: Supported,
    pool: Arc<Pool>,
    /// What layers are packed in for [`Precision::Bf16`].
    sixteen_bits: Format,
    /// Where a layer's input is rounded to 16 bits, in the formats that multiply them directly.
    paired_inputs: Arc<Mutex<Matrix>>,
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
        })
    }

    pub fn describe(&self) -> String {
        let threads = self.pool.threads();
        format!("cpu ({}, {threads} thread{})", self.isa(), if threads == 1 { "" } else { "s" })
    }

    /// bf16 halves the bytes that a small batch waits for, and a large batch is never multiplied slower than in f32.
    pub fn fastest_precision(&self) -> Precision {
        Precision::Bf16
    }

    fn isa(&self) -> Isa {
        self.instructions.isa()
    }

    fn run(&self, tasks: usize, kernel: &impl Kernel) {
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
    type KvCache = KvCache;
    type Batch = Batch;

    fn new_vector(&self, values: Vec<f32>) -> Result<Vec<f32>, LoadError> {
        Ok(values)
    }

    fn new_linear(&self, layer: &LinearWeights, precision: Precision) -> Result<Linear, LoadError> {
        let format = if precision == Precision::F32 { Format::F32 } else { self.sixteen_bits };
        Linear::pack(layer, format, self.isa().lanes())
    }

    fn new_kv_cache(
        &self,
        layers: usize,
        heads: Heads,
        precision: Precision,
        bytes: usize,
    ) -> Result<(KvCache, usize), LoadError> {
        KvCache::new(layers, heads, precision, bytes)
    }

    fn lay_out<'a>(&self, spans: impl Iterator<Item = Span<'a>>, batch: &mut Batch) {
        batch.lay_out(spans);
    }

    fn embed(&self, batch: &Batch, tokens: &Linear, positions: Option<&Linear>, output: &mut Matrix) {
        output.reshape(batch.rows(), tokens.inputs());
        self.for_each_row(output, &rows::Embed { batch, tokens, positions });
    }

    fn rms_norm(&self, input: &Matrix, scale: &Vec<f32>, epsilon: f32, output: &mut Matrix) {
        assert_eq!(scale.len(), input.columns());
        output.reshape(input.rows(), input.columns());
        self.for_each_row(output, &rows::RmsNorm { input, scale, epsilon });
    }

    fn rms_norm_heads(&self, rows: &mut Matrix, head_size: usize, scale: &Vec<f32>, epsilon: f32) {
        assert!(scale.len() <= rows.columns() && scale.len().is_multiple_of(head_size));
        self.for_each_row(rows, &rows::RmsNormHeads { head_size, scale, epsilon });
    }

    fn layer_norm(&self, rows: &mut Matrix, scale: &Vec<f32>, shift: &Vec<f32>, epsilon: f32) {
        assert_eq!((scale.len(), shift.len()), (rows.columns(), rows.columns()));
        self.for_each_row(rows, &rows::LayerNorm { scale, shift, epsilon });
    }

    fn linear(&self, input: &Matrix, layer: &Linear, output: &mut Matrix) {
        output.reshape(input.rows(), layer.outputs());
        linear::multiply(self, input, layer, Existing::Replace, output.share());
    }

    fn add_linear(&self, input: &Matrix, layer: &Linear, residual: &mut Matrix) {
        linear::multiply(self, input, layer, Existing::AddTo, residual.share());
    }

    fn linear_to_host(&self, input: &Matrix, layer: &Linear, output: &mut [f32]) {
        let output = SharedRows::new(output, layer.outputs(), layer.outputs());
        linear::multiply(self, input, layer, Existing::Replace, output);
    }

    fn rotations(&self, batch: &Batch, frequencies: &Vec<f32>, output: &mut Matrix) {
        output.reshape(batch.rows(), 2 * frequencies.len());
        self.for_each_row(output, &rows::Rotations { batch, frequencies });
    }

    fn rotate_and_cache(&self, batch: &Batch, qkv: &mut Matrix, rotations: &Matrix, cache: &mut KvCache, layer: usize) {
        attention::paged::rotate_and_cache(self, batch, qkv, rotations, cache, layer);
    }

    fn paged_attention(&self, batch: &Batch, qkv: &Matrix, cache: &KvCache, layer: usize, output: &mut Matrix) {
        attention::paged::attend(self, batch, qkv, cache, layer, output);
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

    fn gather(&self, input: &Matrix, rows: &[usize], output: &mut Matrix) {
        output.reshape(rows.len(), input.columns());
        for (to, &from) in rows.iter().enumerate() {
            output.row_mut(to).copy_from_slice(input.row(from));
        }
    }

    fn pool(&self, batch: &Batch, input: &Matrix, pooling: Pooling, output: &mut Matrix) {
        output.reshape(batch.sequences.len(), input.columns());
        self.for_each_row(output, &rows::PoolSequences { batch, input, pooling });
    }

    fn to_host(&self, input: &Matrix) -> Vec<Vec<f32>> {
        (0..input.rows()).map(|row| input.row(row).to_vec()).collect()
    }
}
