//! From a row of logits to the next token, and the settings that steer the choice.

mod sampler;
mod settings;

pub use sampler::{Sampler, Scratch};
pub use settings::{GenerationConfig, Sampling, SamplingOptions};
