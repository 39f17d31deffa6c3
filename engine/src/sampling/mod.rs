//! The settings that steer the choice of each token, and the random numbers that make it.

mod sampler;
mod settings;

pub use sampler::Sampler;
pub use settings::{GenerationConfig, Sampling, SamplingOptions};
