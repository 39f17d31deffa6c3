//! The operations that a device must offer for the models to run on it.
//!
//! Activations are matrices with one row per token of a flat batch. An operation gives its `output` the right shape,
//! reusing the memory, so a model keeps a few matrices and allocates nothing once they have grown. Shapes that do not
//! fit together are a bug in the model, and panic.

pub mod cpu;

use crate::load_error::LoadError;
use crate::types::{PageId, Precision, TokenId};

pub trait Backend: Clone + Send + 'static {
    /// Activations: one row per token.
    type Matrix: Default + Send;
    /// A short list of parameters, such as a norm's scales.
    type Vector: Send;
    /// A layer's weights, bias and activation, in the layout that the device multiplies fastest.
    type Linear: Send;
    /// Keys and values, by page and layer.
    type KvCache: Send;
    /// Which token, position, sequence and pages each row of a step has.
    type Batch: Default + Send;

    fn new_vector(&self, values: Vec<f32>) -> Result<Self::Vector, LoadError>;

    fn new_linear(&self, layer: &LinearWeights, precision: Precision) -> Result<Self::Linear, LoadError>;

    /// Makes a cache of as many pages as fit in `bytes`, and returns their number too.
    fn new_kv_cache(
        &self,
        layers: usize,
        heads: Heads,
        precision: Precision,
        bytes: usize,
    ) -> Result<(Self::KvCache, usize), LoadError>;

    /// Lays `spans` end to end, one row per token.
    fn lay_out<'a>(&self, spans: impl Iterator<Item = Span<'a>>, batch: &mut Self::Batch);

    /// Looks up each row's token in the weights of `tokens`, and adds its position's row of `positions`.
    fn embed(
        &self,
        batch: &Self::Batch,
        tokens: &Self::Linear,
        positions: Option<&Self::Linear>,
        output: &mut Self::Matrix,
    );

    fn rms_norm(&self, input: &Self::Matrix, scale: &Self::Vector, epsilon: f32, output: &mut Self::Matrix);

    /// Normalises each head in place, over as many of a row's first columns as `scale` has.
    fn rms_norm_heads(&self, rows: &mut Self::Matrix, head_size: usize, scale: &Self::Vector, epsilon: f32);

    fn layer_norm(&self, rows: &mut Self::Matrix, scale: &Self::Vector, shift: &Self::Vector, epsilon: f32);

    /// `output = activation(input × weightsᵀ + bias)`.
    fn linear(&self, input: &Self::Matrix, layer: &Self::Linear, output: &mut Self::Matrix);

    /// `residual += input × weightsᵀ + bias`, for a layer with no activation.
    fn add_linear(&self, input: &Self::Matrix, layer: &Self::Linear, residual: &mut Self::Matrix);

    /// Like [`Backend::linear`], but the rows go end to end into the host's memory.
    fn linear_to_host(&self, input: &Self::Matrix, layer: &Self::Linear, output: &mut [f32]);

    /// For each row, the cosines and then the sines of its position times each of `frequencies`.
    fn rotations(&self, batch: &Self::Batch, frequencies: &Self::Vector, output: &mut Self::Matrix);

    /// Rotates the queries and keys in rows of `[queries | keys | values]`, and caches the keys and values.
    fn rotate_and_cache(
        &self,
        batch: &Self::Batch,
        qkv: &mut Self::Matrix,
        rotations: &Self::Matrix,
        cache: &mut Self::KvCache,
        layer: usize,
    );

    /// Causal attention of the queries that start each row of `qkv` over their sequence's cached pages.
    fn paged_attention(
        &self,
        batch: &Self::Batch,
        qkv: &Self::Matrix,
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

    /// Copies the given rows.
    fn gather(&self, input: &Self::Matrix, rows: &[usize], output: &mut Self::Matrix);

    /// Reduces the rows of each sequence to one.
    fn pool(&self, batch: &Self::Batch, input: &Self::Matrix, pooling: Pooling, output: &mut Self::Matrix);

    fn to_host(&self, input: &Self::Matrix) -> Vec<Vec<f32>>;
}

/// The part of one sequence that a step computes: a chunk of its prompt, or its newest token.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    /// Not empty.
    pub tokens: &'a [TokenId],
    /// How many tokens of the sequence are already in the cache.
    pub position: usize,
    /// The sequence's pages in order, covering `position + tokens.len()` tokens. An encoder has none.
    pub pages: &'a [PageId],
    /// Whether to score the token that follows the span.
    pub wants_logits: bool,
}

/// A linear layer as it is read from a file.
#[derive(Clone, Debug)]
pub struct LinearWeights {
    /// One row of `inputs` numbers per output.
    pub weights: Vec<f32>,
    pub inputs: usize,
    pub bias: Option<Vec<f32>>,
    pub activation: Activation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Identity,
    /// The exact form, with the error function.
    Gelu,
    Relu,
    Tanh,
    /// `silu(gate) × up`, where the first half of the layer's rows is the gate and the second half is up.
    SwiGlu,
}

/// The shape of attention. Consecutive query heads share a key-value head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    pub query: usize,
    pub key_value: usize,
    pub size: usize,
}

impl Heads {
    pub fn query_width(self) -> usize {
        self.query * self.size
    }

    /// The width of the keys, and that of the values.
    pub fn key_width(self) -> usize {
        self.key_value * self.size
    }
}

/// Which tokens a matrix of queries has rows for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queries {
    EveryToken,
    FirstTokens,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    First,
    Mean,
    Max,
}
