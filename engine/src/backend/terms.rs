//! The plain values that a backend's operations take and give.

use std::any::Any;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use candle_core::Tensor;

use crate::types::{AdapterId, PageId, Precision, TokenId};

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
    /// A step is quickest if the spans of each adapter are side by side.
    pub adapter: Option<&'a Fitted>,
    /// Only an encoder's spans have one.
    pub leap: Leap,
}

/// From the token `at` on, positions are higher `by` so much. An encoder keeps the positions of a pair's second text
/// after those of the first, which is how it tells the two apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leap {
    pub at: usize,
    pub by: usize,
}

impl<'a> Span<'a> {
    /// A sequence from its start.
    pub fn whole(tokens: &'a [TokenId], pages: &'a [PageId]) -> Self {
        Self { tokens, position: 0, pages, draw: Draw::GREEDY, adapter: None, leap: Leap::default() }
    }

    pub fn end(&self) -> usize {
        self.position + self.tokens.len()
    }

    /// One for each token.
    pub fn positions(&self) -> impl Iterator<Item = usize> + use<> {
        let Leap { at, by } = self.leap;
        (self.position..self.end()).map(move |position| if position < at { position } else { position + by })
    }
}

/// An adapter on a device, in the form that the network it was fitted to wants.
#[derive(Debug)]
pub struct Fitted {
    pub id: AdapterId,
    weights: Box<dyn Any + Send + Sync>,
}

impl Fitted {
    pub fn new(weights: impl Any + Send + Sync) -> Self {
        Self { id: AdapterId::next(), weights: Box::new(weights) }
    }

    pub fn weights<T: Any>(&self) -> &T {
        self.weights.downcast_ref().expect("a network is given only the adapters that were fitted to it")
    }
}

/// A linear layer that adapters may add to, and the batch that says which rows have one. The layer's input has a row
/// for each token of the batch, or else one for each sequence.
pub struct Site<'a, Batch> {
    pub batch: &'a Batch,
    /// Its place among the layers that [`Backend::new_loras`](super::Backend::new_loras) was given.
    pub index: usize,
}

impl<'a, Batch> Site<'a, Batch> {
    /// In a model whose layers each have `N`, one layer after another.
    pub fn of_layer<const N: usize>(batch: &'a Batch, layer: usize) -> [Option<Self>; N] {
        std::array::from_fn(|nth| Some(Self { batch, index: layer * N + nth }))
    }
}

impl<Batch> Clone for Site<'_, Batch> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Batch> Copy for Site<'_, Batch> {}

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
pub type Sampled = Vec<Option<Drawn>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Drawn {
    pub token: TokenId,
    /// Under the logits as the model gave them, before any mask or temperature.
    pub log_probability: f32,
}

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

/// What an adapter has for one linear layer, whose sizes are those of its [`LinearWeights`].
#[derive(Clone, Debug)]
pub struct LoraWeights {
    /// In the order of their outputs. Empty if the adapter leaves the layer alone.
    pub parts: Vec<LoraPart>,
    pub inputs: usize,
    pub outputs: usize,
    pub activation: Activation,
}

/// Adds `input × aᵀ × b` to some of a layer's outputs. Both are f32 in the host's memory, with a row for each rank.
#[derive(Clone, Debug)]
pub struct LoraPart {
    pub a: Tensor,
    pub b: Tensor,
    pub outputs: Range<usize>,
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
