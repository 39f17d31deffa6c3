//! The settings that steer the choice of each token, and the random numbers that make it.

mod penalties;
mod sampler;
mod settings;

pub use penalties::{Penalties, Tally};
pub use sampler::Sampler;
pub use settings::{GenerationConfig, Logprobs, Sampling, SamplingOptions};
