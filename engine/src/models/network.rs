//! What a loaded model looks like to the scheduler, whatever its architecture and device.

use crate::backend::Span;
use crate::types::{Task, TokenId};

pub enum Network {
    Decoder(Box<dyn Decoder>),
    Encoder(Box<dyn Encoder>),
}

/// A model that generates text. It owns its KV cache, and the caller decides what each page holds.
pub trait Decoder: Send {
    fn context_tokens(&self) -> usize;

    fn vocabulary(&self) -> usize;

    /// How many pages the KV cache has.
    fn pages(&self) -> usize;

    /// Runs one step, and returns a row of `vocabulary()` logits for each span that wants one, in order.
    ///
    /// Each layer writes the keys and values of all spans before it attends, so a span may read prefix pages that
    /// another span fills in the same step.
    fn forward(&mut self, spans: &[Span]) -> &[f32];
}

/// A model that classifies or embeds whole texts.
pub trait Encoder: Send {
    fn task(&self) -> Task;

    fn context_tokens(&self) -> usize;

    fn vocabulary(&self) -> usize;

    /// A classifier's labels, in the order of its probabilities. Empty for an embedder.
    fn labels(&self) -> &[String];

    /// Returns the probabilities or the embedding of each sequence. None may be empty or exceed the context.
    fn forward(&mut self, sequences: &[&[TokenId]]) -> Vec<Vec<f32>>;
}
