//! What a loaded model looks like to the scheduler, whatever its architecture and device.

use super::fitting::Fitter;
use crate::backend::{Later, Mask, Sampled, Span, StepSize};
use crate::types::{Task, TokenId};

pub enum Network {
    Decoder(Box<dyn Decoder>),
    Encoder(Box<dyn Encoder>),
}

impl Network {
    pub fn step_size(&self) -> StepSize {
        match self {
            Self::Decoder(decoder) => decoder.step_size(),
            Self::Encoder(encoder) => encoder.step_size(),
        }
    }

    pub fn fitter(&self) -> Fitter {
        match self {
            Self::Decoder(decoder) => decoder.fitter(),
            Self::Encoder(encoder) => encoder.fitter(),
        }
    }

    /// How many pages its KV cache has.
    pub fn pages(&self) -> usize {
        match self {
            Self::Decoder(decoder) => decoder.pages(),
            Self::Encoder(_) => 0,
        }
    }
}

/// A model that generates text. It owns its KV cache, and the caller decides what each page holds.
pub trait Decoder: Send {
    fn context_tokens(&self) -> usize;

    fn vocabulary(&self) -> usize;

    fn step_size(&self) -> StepSize;

    /// How many pages the KV cache has.
    fn pages(&self) -> usize;

    /// Whether pages take memory even if they are never used.
    fn cache_is_resident(&self) -> bool;

    fn fitter(&self) -> Fitter;

    /// Starts one step, as far as the logits of the token that follows each span.
    ///
    /// Each layer writes the keys and values of all spans before it attends, so a span may read prefix pages that
    /// another span fills in the same step.
    fn compute(&mut self, spans: &[Span]);

    /// The logits that follow one span of the step that has been started.
    fn logits_of(&self, span: usize) -> Later<Vec<f32>>;

    /// Has that span's token drawn from these in their place. Its log-probability changes by as much as its logit.
    fn set_logits(&mut self, span: usize, logits: &[f32]);

    /// Ends the step by drawing those tokens. Until they are ready, the next step may refer to them as
    /// [`TokenId::awaited`].
    fn draw(&mut self, masks: &[Mask]) -> Later<Sampled>;

    /// A whole step, in which any token may be drawn.
    fn forward(&mut self, spans: &[Span]) -> Later<Sampled> {
        self.compute(spans);
        self.draw(&[])
    }

    /// What the last step drew its tokens from: a row for each span.
    fn logits(&self) -> Later<Vec<Vec<f32>>>;
}

/// A model that classifies or embeds whole texts.
pub trait Encoder: Send {
    fn task(&self) -> Task;

    fn context_tokens(&self) -> usize;

    fn vocabulary(&self) -> usize;

    /// A step may also be one sequence of more tokens than this.
    fn step_size(&self) -> StepSize;

    /// A classifier's labels, in the order of its probabilities. Empty for an embedder.
    fn labels(&self) -> &[String];

    /// How far the positions of a pair's second text leap. 0 if it has no token types.
    fn pair_leap(&self) -> usize {
        0
    }

    fn fitter(&self) -> Fitter;

    /// Starts on the probabilities or the embedding of each span, which is a whole sequence within the context.
    fn encode(&mut self, spans: &[Span]) -> Later<Vec<Vec<f32>>>;

    /// Like [`Encoder::encode`], but a classifier gives what its last layer would take, so that one can be trained.
    fn features(&mut self, spans: &[Span]) -> Later<Vec<Vec<f32>>> {
        self.encode(spans)
    }

    /// Encodes with no adapter.
    fn forward(&mut self, sequences: &[&[TokenId]]) -> Later<Vec<Vec<f32>>> {
        self.encode(&sequences.iter().map(|tokens| Span::whole(tokens, &[])).collect::<Vec<_>>())
    }
}
