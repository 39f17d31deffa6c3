//! The plain values that a backend's operations take and give.

use bytemuck::{Pod, Zeroable};
use candle_core::Tensor;

use crate::types::{PageId, Precision, TokenId};

/// The part of one sequence that a step computes: a chunk of its prompt, or its newest token.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    /// Not empty.
    pub tokens: &'a [TokenId],
    /// How many tokens of the sequence are already in the cache.
    pub position: usize,
    /// The sequence's pages in order, covering `position + tokens.len()` tokens. An encoder has none.
    pub pages: &'a [PageId],
    /// How to choose the token that follows the span.
    pub draw: Draw,
}

impl<'a> Span<'a> {
    /// A sequence from its start.
    pub fn whole(tokens: &'a [TokenId], pages: &'a [PageId]) -> Self {
        Self { tokens, position: 0, pages, draw: Draw::GREEDY }
    }

    pub fn end(&self) -> usize {
        self.position + self.tokens.len()
    }
}

/// One choice of a token. Temperature, top-k and top-p apply in that order, with ties going to the lower id. The tokens
/// that remain are laid end to end in the order of their ids, each as long as it is likely, and `point` falls on one.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Draw {
    /// 0 takes the first of the likeliest tokens.
    pub temperature: f32,
    /// 0 is off.
    pub top_k: u32,
    pub top_p: f32,
    /// A fraction of 2³².
    pub point: u32,
}

impl Draw {
    pub const GREEDY: Self = Self { temperature: 0.0, top_k: 0, top_p: 1.0, point: 0 };
}

/// The tokens that one span of a step may be followed by.
#[derive(Clone, Copy, Debug)]
pub struct Mask<'a> {
    pub span: usize,
    /// Token `t` is bit `t % 32` of word `t / 32`. The words cover the whole vocabulary, and any more are ignored.
    pub allowed: &'a [u32],
}

/// A token for each span of a step, or `None` where a logit was NaN or the largest was infinite.
pub type Sampled = Vec<Option<TokenId>>;

/// The most that one step holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepSize {
    pub tokens: usize,
    pub sequences: usize,
}

/// What every batch of a model stays within.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub step: StepSize,
    pub vocabulary: usize,
    pub context_tokens: usize,
    /// The KV cache's. An encoder has none.
    pub pages: usize,
}

/// What decides whether a device can run a model.
#[derive(Clone, Copy, Debug)]
pub struct Outline {
    pub weight_bytes: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub heads: Heads,
}

#[derive(Clone, Copy, Debug)]
pub struct CacheShape {
    pub layers: usize,
    pub heads: Heads,
    pub precision: Precision,
    pub context_tokens: usize,
}

/// What a KV cache may take.
#[derive(Clone, Debug, Default)]
pub struct CacheBudget {
    /// `None` leaves the size to the device.
    pub bytes_max: Option<usize>,
    /// The models that will be loaded onto the device after this one, and need room too.
    pub later: Vec<Footprint>,
}

impl CacheBudget {
    pub fn of(bytes: usize) -> Self {
        Self { bytes_max: Some(bytes), later: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    pub weight_bytes: usize,
    pub has_kv_cache: bool,
}

/// A linear layer as it is read from a file.
#[derive(Clone, Debug)]
pub struct LinearWeights {
    /// In the host's memory and of any floating-point type, with a row for each output.
    pub weights: Tensor,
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

/// A layer norm if it has a `shift`, and otherwise an RMS norm, which does not centre its input.
pub struct Norm<V> {
    pub scale: V,
    pub shift: Option<V>,
    pub epsilon: f32,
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

    /// The width of `[queries | keys | values]`.
    pub fn qkv_width(self) -> usize {
        self.query_width() + 2 * self.key_width()
    }
}

/// Which tokens a matrix of queries has rows for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queries {
    EveryToken,
    /// One token of each sequence that sees all of it: a decoder's last, or any of an encoder's.
    OnePerSequence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    First,
    Last,
    Mean,
    Max,
}
