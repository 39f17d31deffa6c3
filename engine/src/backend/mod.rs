//! The operations that a device must offer for the models to run on it.
//!
//! Activations are matrices with one row per token of a flat batch. A model makes its few matrices when it loads, and an
//! operation gives its `output` the right shape within that room. Shapes that do not fit together are a bug in the
//! model, and panic.
//!
//! A device may run operations after they have returned, in order. So they report no failure: the next [`Later`] does.

pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod later;
mod terms;

pub use later::Later;
pub use terms::*;

use crate::load_error::LoadError;
use crate::types::{Precision, Task};

pub trait Backend: Clone + Send + Sync + 'static {
    /// Activations: one row per token.
    type Matrix: Send;
    /// A short list of parameters, such as a norm's scales.
    type Vector: Send;
    /// A layer's weights, bias and activation, in the layout that the device multiplies fastest.
    type Linear: Send + Sync;
    /// All of one adapter's matrices.
    type Loras: Send + Sync;
    /// Keys and values, by page and layer.
    type KvCache: Send;
    /// Which token, position, sequence and pages each row of a step has.
    type Batch: Send;

    /// Whether a KV cache takes its memory when it is made, and not as its pages are first used.
    const CACHE_IS_RESIDENT: bool;

    /// Whether a layer in f32 can take the activations of a model in bf16.
    const MIXES_PRECISIONS: bool;

    /// The steps that keep this device busy without holding up a new request for long.
    fn step_size(&self, task: Task) -> StepSize;

    /// Refuses a model that the device cannot run or hold, before its weights are read.
    fn check_fit(&self, outline: Outline) -> Result<(), LoadError>;

    fn new_vector(&self, values: Vec<f32>) -> Result<Self::Vector, LoadError>;

    fn new_linear(&self, layer: &LinearWeights, precision: Precision) -> Result<Self::Linear, LoadError>;

    /// A handle that makes an adapter's weights. They may be made and dropped on any thread while the model runs, and a
    /// failure to make them does the model no harm.
    fn aside(&self) -> Self;

    /// Takes every layer of a model that an adapter may add to.
    fn new_loras(&self, sites: &[LoraWeights], precision: Precision) -> Result<Self::Loras, LoadError>;

    /// Makes room for activations, held at `precision` or better. SwiGLU needs room for its gate too.
    fn new_matrix(&self, rows: usize, columns: usize, precision: Precision) -> Result<Self::Matrix, LoadError>;

    fn new_batch(&self, bounds: Bounds) -> Result<Self::Batch, LoadError>;

    /// Makes a cache, and returns its number of pages too.
    fn new_kv_cache(&self, shape: CacheShape, budget: &CacheBudget) -> Result<(Self::KvCache, usize), LoadError>;

    /// Lays `spans` end to end, one row per token.
    fn lay_out(&self, spans: &[Span], batch: &mut Self::Batch);

    /// Gives each span that was just laid out its adapter, which must live until the step's last operation has returned.
    fn assign(&self, adapters: &[Option<&Self::Loras>], batch: &mut Self::Batch);

    /// Runs `operations`, or else repeats what they did for an earlier batch of the same size. So for one `batch` they
    /// must always be the same operations on the same things, and only `output` has its shape afterwards.
    fn run_step(&self, batch: &Self::Batch, output: &mut Self::Matrix, operations: impl FnMut(&mut Self::Matrix));

    /// Looks up each row's token in the weights of `tokens`, and adds its position's row of the f32 `positions`.
    fn embed(
        &self,
        batch: &Self::Batch,
        tokens: &Self::Linear,
        positions: Option<&Self::Linear>,
        output: &mut Self::Matrix,
    );

    fn norm(&self, input: &Self::Matrix, norm: &Norm<Self::Vector>, output: &mut Self::Matrix);

    /// `output = activation(input × weightsᵀ + bias)`.
    fn linear(&self, input: &Self::Matrix, layer: &Self::Linear, output: &mut Self::Matrix) {
        self.adapted_linear(None, input, layer, output);
    }

    /// Like [`Backend::linear`], with what each row's adapter has for the `site` added before the activation.
    fn adapted_linear(
        &self,
        site: Option<Site<Self::Batch>>,
        input: &Self::Matrix,
        layer: &Self::Linear,
        output: &mut Self::Matrix,
    );

    /// Adds what [`Backend::adapted_linear`] gives to `residual`, for a layer with no activation.
    /// Then `normed = norm(residual)`.
    fn add_and_norm(
        &self,
        site: Option<Site<Self::Batch>>,
        input: &Self::Matrix,
        layer: &Self::Linear,
        residual: &mut Self::Matrix,
        norm: &Norm<Self::Vector>,
        normed: &mut Self::Matrix,
    );

    /// For each row, the cosines and then the sines of its position times each of `frequencies`, in f32.
    fn rotations(&self, batch: &Self::Batch, frequencies: &Self::Vector, output: &mut Self::Matrix);

    /// Rotates the queries and keys in rows of `[queries | keys | values]`, and caches the keys and values. Before that,
    /// `head_norm` normalises each head of the queries and keys on its own.
    fn rotate_and_cache(
        &self,
        batch: &Self::Batch,
        qkv: &mut Self::Matrix,
        head_norm: Option<&Norm<Self::Vector>>,
        rotations: &Self::Matrix,
        cache: &mut Self::KvCache,
        layer: usize,
    );

    /// Causal attention of the queries that start each row over their sequence's cached pages.
    fn paged_attention(
        &self,
        batch: &Self::Batch,
        queries: (&Self::Matrix, Queries),
        cache: &Self::KvCache,
        layer: usize,
        output: &mut Self::Matrix,
    );

    /// Attention of queries over all the `[keys | values]` rows of their own sequence.
    fn full_attention(
        &self,
        batch: &Self::Batch,
        queries: (&Self::Matrix, Queries),
        keys_values: &Self::Matrix,
        heads: Heads,
        output: &mut Self::Matrix,
    );

    /// Reduces the rows of each sequence to one.
    fn pool(&self, batch: &Self::Batch, input: &Self::Matrix, pooling: Pooling, output: &mut Self::Matrix);

    /// Gives `ln Σ exp` of each row of the f32 `logits`, in f32. A logit less this is a log-probability.
    fn log_totals(&self, logits: &Self::Matrix, totals: &mut Self::Matrix);

    /// Sets the f32 `logits` that the masks do not allow to −∞. A span has at most one mask.
    fn restrict(&self, batch: &Self::Batch, masks: &[Mask], logits: &mut Self::Matrix);

    /// Draws each sequence's next token from its row of the f32 `logits`. If the tokens are not ready at once, the next
    /// batch may refer to them as [`TokenId::awaited`](crate::TokenId::awaited).
    fn sample(&self, batch: &Self::Batch, logits: &Self::Matrix, log_totals: &Self::Matrix) -> Later<Sampled>;

    fn to_host(&self, input: &Self::Matrix) -> Later<Vec<Vec<f32>>>;

    /// One row of an f32 matrix.
    fn row_to_host(&self, input: &Self::Matrix, row: usize) -> Later<Vec<f32>>;

    /// Replaces one row of an f32 matrix.
    fn set_row(&self, values: &[f32], row: usize, output: &mut Self::Matrix);
}
