//! The frequencies of rotary position embeddings.

use std::f32::consts::TAU;

use serde::Deserialize;

use crate::load_error::LoadError;
use crate::models::config::ConfigFile;

/// Before version 5, `transformers` wrote `rope_theta` and `rope_scaling`. Now both are in `rope_parameters`.
#[derive(Deserialize)]
struct Written {
    rope_theta: Option<f32>,
    rope_scaling: Option<Parameters>,
    rope_parameters: Option<Parameters>,
}

#[derive(Default, Deserialize)]
struct Parameters {
    rope_theta: Option<f32>,
    rope_type: Option<String>,
    #[serde(rename = "type")]
    older_type: Option<String>,
    #[serde(flatten)]
    stretch: Option<Stretch>,
}

/// Llama 3 reaches a longer context by slowing the rotations that were too slow to come round within its original one.
#[derive(Deserialize)]
struct Stretch {
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_max_position_embeddings: f32,
}

impl Stretch {
    fn is_sound(&self) -> bool {
        self.factor > 0.0 && self.high_freq_factor > self.low_freq_factor
    }

    fn apply(&self, frequency: f32) -> f32 {
        let turns = self.original_max_position_embeddings * frequency / TAU;
        let kept = ((turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor)).clamp(0.0, 1.0);
        kept * frequency + (1.0 - kept) * frequency / self.factor
    }
}

/// The angle that each pair of a head's dimensions turns through from one position to the next.
pub fn frequencies(file: &ConfigFile, head_size: usize) -> Result<Vec<f32>, LoadError> {
    file.require("rope_interleaved", "false")?;
    file.require("partial_rotary_factor", "1.0")?;
    file.require("rope_parameters.partial_rotary_factor", "1.0")?;
    let written: Written = file.parse()?;
    let newer_theta = written.rope_parameters.as_ref().and_then(|parameters| parameters.rope_theta);
    let theta = newer_theta.or(written.rope_theta).unwrap_or(10_000.0);
    let plain = (0..head_size).step_by(2).map(|dimension| theta.powf(dimension as f32 / head_size as f32).recip());

    let parameters = written.rope_scaling.or(written.rope_parameters).unwrap_or_default();
    match (parameters.rope_type.or(parameters.older_type).as_deref(), parameters.stretch) {
        (None | Some("default"), _) => Ok(plain.collect()),
        (Some("llama3"), Some(stretch)) if stretch.is_sound() => Ok(plain.map(|plain| stretch.apply(plain)).collect()),
        (Some("llama3"), _) => Err(file.invalid(
            "llama3 scaling needs original_max_position_embeddings, a factor above 0, \
             and a high_freq_factor above its low_freq_factor",
        )),
        (Some(other), _) => Err(file.unsupported("rope_type", format!("{other:?}"), "\"default\" or \"llama3\"")),
    }
}
