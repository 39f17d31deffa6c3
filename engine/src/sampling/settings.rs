//! Sampling settings: as the caller gives them, as the model suggests them, and resolved.

use std::path::Path;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

use super::Penalties;
use crate::constraint::ResponseFormat;
use crate::load_error::LoadError;
use crate::request::RequestError;
use crate::text::read_json_if_present;
use crate::tools::Tools;
use crate::types::TokenId;

const DEFAULT_MAX_TOKENS: u32 = 1024;
const TEMPERATURE_MAX: f64 = 2.0;
const STOP_STRINGS_MAX: usize = 16;
const STOP_BYTES_MAX: usize = 256;
const CHOICES_MAX: u32 = 16;
const TOP_LOGPROBS_MAX: u32 = 20;

/// What the caller asks for. `None` takes the model's default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SamplingOptions {
    pub max_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<u32>,
    pub seed: u64,
    pub stop: Vec<String>,
    /// `None` is free text.
    pub response_format: Option<ResponseFormat>,
    pub penalties: Penalties,
    pub tools: Option<Tools>,
    pub logprobs: Option<Logprobs>,
    /// How many answers. Each is submitted by itself, as a [`Prepared::choice`](crate::Prepared::choice).
    pub n: Option<u32>,
    /// How many of an embedding's numbers the caller is going to keep.
    pub dimensions: Option<u32>,
}

/// Asks for each token's log-probability.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Logprobs {
    /// How many of the likeliest tokens go with each.
    pub top: u32,
}

impl Serialize for Logprobs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(Some(2))?;
        fields.serialize_entry("logprobs", &true)?;
        fields.serialize_entry("top_logprobs", &self.top)?;
        fields.end()
    }
}

impl SamplingOptions {
    /// Checks the ranges, which are the same for every model.
    pub fn check(&self) -> Result<(), RequestError> {
        if self.max_tokens == Some(0) {
            return Err(RequestError::out_of_range("max_tokens", 0, "at least 1"));
        }
        if let Some(temperature) = self.temperature.filter(|value| !(0.0..=TEMPERATURE_MAX).contains(value)) {
            let expected = format!("from 0 to {TEMPERATURE_MAX}");
            return Err(RequestError::out_of_range("temperature", format!("{temperature:?}"), expected));
        }
        if let Some(top_p) = self.top_p.filter(|&value| !(value > 0.0 && value <= 1.0)) {
            return Err(RequestError::out_of_range("top_p", format!("{top_p:?}"), "above 0 and at most 1"));
        }
        if self.stop.len() > STOP_STRINGS_MAX {
            let value = format!("{} strings", self.stop.len());
            return Err(RequestError::out_of_range("stop", value, format!("at most {STOP_STRINGS_MAX}")));
        }
        if let Some(stop) = self.stop.iter().find(|stop| !(1..=STOP_BYTES_MAX).contains(&stop.len())) {
            let value = format!("a string of {} bytes", stop.len());
            return Err(RequestError::out_of_range("stop", value, format!("1 to {STOP_BYTES_MAX} bytes long")));
        }
        if let Some(n) = self.n.filter(|n| !(1..=CHOICES_MAX).contains(n)) {
            return Err(RequestError::out_of_range("n", n, format!("from 1 to {CHOICES_MAX}")));
        }
        if let Some(Logprobs { top }) = self.logprobs.filter(|logprobs| logprobs.top > TOP_LOGPROBS_MAX) {
            return Err(RequestError::out_of_range("top_logprobs", top, format!("at most {TOP_LOGPROBS_MAX}")));
        }
        if self.dimensions == Some(0) {
            return Err(RequestError::out_of_range("dimensions", 0, "at least 1"));
        }
        self.penalties.check()?;
        self.tools.as_ref().map_or(Ok(()), Tools::check)
    }

    /// The limit on the answer's length before the context is taken into account.
    pub(crate) fn max_tokens_or_default(&self) -> u32 {
        self.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS)
    }
}

/// The settings that a request runs with. With the prompt, they determine the answer.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Sampling {
    pub max_tokens: u32,
    /// 0 always takes the likeliest token.
    pub temperature: f64,
    pub top_p: f64,
    /// 0 is off.
    pub top_k: u32,
    pub seed: u64,
    pub stop: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_format: Option<ResponseFormat>,
    #[serde(flatten)]
    pub penalties: Penalties,
    #[serde(flatten)]
    pub tools: Option<Tools>,
    #[serde(flatten)]
    pub logprobs: Option<Logprobs>,
    #[serde(skip_serializing_if = "is_one")]
    pub n: u32,
}

fn is_one(n: &u32) -> bool {
    *n == 1
}

/// What a model's authors say about generating with it.
#[derive(Default, Deserialize)]
pub struct GenerationConfig {
    do_sample: Option<bool>,
    temperature: Option<f64>,
    top_p: Option<f64>,
    top_k: Option<u32>,
    eos_token_id: Option<EndTokens>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum EndTokens {
    One(TokenId),
    Several(Vec<TokenId>),
}

impl GenerationConfig {
    pub fn load(folder: &Path) -> Result<Self, LoadError> {
        let path = folder.join("generation_config.json");
        let mut config: Self = read_json_if_present(&path)?.unwrap_or_default();
        if config.eos_token_id.is_none() {
            let model_config: Self = read_json_if_present(&folder.join("config.json"))?.unwrap_or_default();
            config.eos_token_id = model_config.eos_token_id;
        }
        if config.do_sample != Some(true) {
            return Ok(Self { eos_token_id: config.eos_token_id, temperature: Some(0.0), ..Self::default() });
        }
        let suggested = SamplingOptions { temperature: config.temperature, top_p: config.top_p, ..Default::default() };
        suggested.check().map_err(|error| LoadError::Invalid { path, reason: error.to_string() })?;
        Ok(config)
    }

    pub fn end_tokens(&self) -> &[TokenId] {
        match &self.eos_token_id {
            None => &[],
            Some(EndTokens::One(token)) => std::slice::from_ref(token),
            Some(EndTokens::Several(tokens)) => tokens,
        }
    }

    /// Fills in what `options` leaves open. `room` is how many tokens the context holds after the prompt.
    pub fn resolve(&self, options: &SamplingOptions, room: usize) -> Sampling {
        Sampling {
            max_tokens: options.max_tokens_or_default().min(u32::try_from(room).unwrap_or(u32::MAX)),
            temperature: options.temperature.or(self.temperature).unwrap_or(1.0),
            top_p: options.top_p.or(self.top_p).unwrap_or(1.0),
            top_k: options.top_k.or(self.top_k).unwrap_or(0),
            seed: options.seed,
            stop: options.stop.clone(),
            response_format: options.response_format.clone(),
            penalties: options.penalties.clone(),
            tools: options.tools.clone(),
            logprobs: options.logprobs,
            n: options.n.unwrap_or(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(generation_config: &str) -> Result<GenerationConfig, LoadError> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("config.json"), r#"{"eos_token_id": 2}"#).unwrap();
        std::fs::write(folder.path().join("generation_config.json"), generation_config).unwrap();
        GenerationConfig::load(folder.path())
    }

    #[test]
    fn a_model_that_does_not_sample_defaults_to_greedy() {
        let config = load(r#"{"temperature": 0.6, "top_p": 0.9}"#).unwrap();
        let sampling = config.resolve(&SamplingOptions::default(), 5000);
        assert_eq!((sampling.temperature, sampling.top_p, sampling.max_tokens), (0.0, 1.0, 1024));
        assert_eq!(config.end_tokens(), [TokenId(2)]);
    }

    #[test]
    fn a_model_that_samples_fills_in_what_the_request_leaves_open() {
        let config = load(r#"{"do_sample": true, "temperature": 0.6, "top_p": 0.9, "eos_token_id": [7, 8]}"#).unwrap();
        let sampling = config.resolve(&SamplingOptions { top_p: Some(0.5), ..Default::default() }, 10);
        assert_eq!((sampling.temperature, sampling.top_p, sampling.max_tokens), (0.6, 0.5, 10));
        assert_eq!(config.end_tokens(), [TokenId(7), TokenId(8)]);
    }

    #[test]
    fn a_model_that_suggests_nonsense_does_not_load() {
        let error = load(r#"{"do_sample": true, "top_p": 7}"#).err().unwrap().to_string();
        assert!(error.contains("generation_config.json is not valid: top_p is 7.0"), "{error}");
    }

    #[test]
    fn values_out_of_range_are_named() {
        let none = SamplingOptions::default;
        let penalised = |presence_penalty, bias| {
            let penalties =
                Penalties { presence_penalty, logit_bias: [(TokenId(1), bias)].into(), ..Default::default() };
            SamplingOptions { penalties, ..none() }
        };
        for (options, message) in [
            (SamplingOptions { max_tokens: Some(0), ..none() }, "max_tokens is 0, but must be at least 1"),
            (SamplingOptions { temperature: Some(-1.0), ..none() }, "temperature is -1.0, but must be from 0 to 2"),
            (SamplingOptions { temperature: Some(f64::NAN), ..none() }, "temperature is NaN"),
            (SamplingOptions { top_p: Some(0.0), ..none() }, "top_p is 0.0"),
            (SamplingOptions { top_p: Some(1.5), ..none() }, "top_p is 1.5"),
            (SamplingOptions { stop: vec![String::new()], ..none() }, "stop is a string of 0 bytes"),
            (SamplingOptions { stop: vec!["x".repeat(257)], ..none() }, "stop is a string of 257 bytes"),
            (SamplingOptions { stop: vec!["x".into(); 17], ..none() }, "stop is 17 strings"),
            (SamplingOptions { n: Some(17), ..none() }, "n is 17, but must be from 1 to 16"),
            (SamplingOptions { logprobs: Some(Logprobs { top: 21 }), ..none() }, "top_logprobs is 21"),
            (SamplingOptions { dimensions: Some(0), ..none() }, "dimensions is 0"),
            (penalised(2.5, 0.0), "presence_penalty is 2.5, but must be from -2 to 2"),
            (penalised(0.0, -101.0), "logit_bias is -101.0, but must be from -100 to 100"),
        ] {
            let error = options.check().unwrap_err().to_string();
            assert!(error.starts_with(message), "{error}");
        }
    }
}
