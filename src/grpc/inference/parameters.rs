//! A request's parameters, as fields of an OpenAI request body.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::value::{RawValue, to_raw_value};
use tonic::Status;

use crate::grpc::messages::{Parameters, Scalar};
use crate::grpc::status::invalid;
use crate::manifest::Suggestion;

/// Those that go into the body, which checks their values.
const SAMPLING: [&str; 17] = [
    "max_tokens",
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "stop",
    "n",
    "frequency_penalty",
    "presence_penalty",
    "logit_bias",
    "logprobs",
    "top_logprobs",
    "response_format",
    "dimensions",
    // These pass only at their defaults.
    "best_of",
    "min_p",
    "repetition_penalty",
];
/// In microseconds.
const TIMEOUT: &str = "timeout";
/// A stream's last response to a request is always marked, so this asks for nothing more.
const EMPTY_FINAL: &str = "triton_enable_empty_final_response";
const STREAM: &str = "stream";
const JSON_BYTES_MAX: usize = 256 << 10;

#[derive(Default)]
pub struct Sampling {
    pub fields: BTreeMap<&'static str, Box<RawValue>>,
    pub streams: bool,
}

impl Sampling {
    /// What the input `sampling_parameters` says beats the request's parameters.
    pub fn read(parameters: &Parameters, json: Option<&[u8]>) -> Result<Sampling, Status> {
        let mut sampling = Sampling::default();
        for (name, parameter) in parameters.iter().filter(|(name, _)| *name != TIMEOUT && *name != EMPTY_FINAL) {
            let value = match &parameter.value {
                Some(Scalar::Bool(flag)) => to_raw_value(flag).ok(),
                Some(Scalar::Signed(number)) => to_raw_value(number).ok(),
                Some(Scalar::Unsigned(number)) => to_raw_value(number).ok(),
                Some(Scalar::Real(number)) => to_raw_value(number).ok().filter(|_| number.is_finite()),
                Some(Scalar::Text(text)) => to_raw_value(text).ok(),
                None => None,
            };
            sampling.set(name, value.ok_or_else(|| invalid(format!("the parameter {name:?} has no valid value")))?)?;
        }
        if let Some(json) = json {
            let refusal = || invalid(format!("sampling_parameters is a JSON object of at most {JSON_BYTES_MAX} bytes"));
            let fields: Option<BTreeMap<String, Box<RawValue>>> =
                (json.len() <= JSON_BYTES_MAX).then(|| serde_json::from_slice(json).ok()).flatten();
            fields.ok_or_else(refusal)?.into_iter().try_for_each(|(name, value)| sampling.set(&name, value))?;
        }
        Ok(sampling)
    }

    /// How many answers each input gets.
    pub fn choices(&self) -> usize {
        self.fields.get("n").and_then(|n| n.get().parse().ok()).unwrap_or(1)
    }

    pub fn bytes(&self) -> usize {
        self.fields.values().map(|value| value.get().len()).sum()
    }

    fn set(&mut self, name: &str, value: Box<RawValue>) -> Result<(), Status> {
        let value = unquoted(name, value);
        match SAMPLING.iter().find(|known| **known == name) {
            Some(known) => _ = self.fields.insert(known, value),
            None if name == STREAM => {
                self.streams = value.get().parse().map_err(|_| invalid("stream is true or false"))?
            }
            None => return Err(unsupported("the request", name)),
        }
        Ok(())
    }
}

/// A parameter cannot be a list or an object, and Triton's examples write even numbers as text. So a text that is JSON
/// stands for that, except that a `stop` of `42` is a text.
fn unquoted(name: &str, value: Box<RawValue>) -> Box<RawValue> {
    let Ok(text) = serde_json::from_str::<String>(value.get()) else { return value };
    let is_literal = name == "stop" && !serde_json::from_str(&text).is_ok_and(|stops: Vec<String>| !stops.is_empty());
    if is_literal { value } else { RawValue::from_string(text).unwrap_or(value) }
}

pub fn timeout(parameters: &Parameters) -> Result<Option<Duration>, Status> {
    let micros = count(parameters, TIMEOUT)?;
    Ok(micros.filter(|&micros| micros > 0).map(Duration::from_micros))
}

pub fn count(parameters: &Parameters, name: &str) -> Result<Option<u64>, Status> {
    match parameters.get(name).map(|parameter| &parameter.value) {
        None => Ok(None),
        Some(&Some(Scalar::Unsigned(count))) => Ok(Some(count)),
        Some(&Some(Scalar::Signed(count @ 0..))) => Ok(Some(count as u64)),
        Some(_) => Err(invalid(format!("the parameter {name:?} is a whole number, and not negative"))),
    }
}

pub fn unsupported(owner: &str, name: &str) -> Status {
    let advice = match name {
        _ if name.starts_with("shared_memory") => {
            "; there is no shared memory, so tensors go in the messages".to_owned()
        }
        _ if name.starts_with("sequence_") => {
            "; requests to a pipeline with the same input `key` keep their order".to_owned()
        }
        "priority" => "; send the metadata fatwood.priority, in which higher goes first".to_owned(),
        "lora_name" => "; an adapter is a model of its own, so call that".to_owned(),
        _ if SAMPLING.contains(&name) => "; give it to the request".to_owned(),
        _ => Suggestion::among(name, SAMPLING).to_string(),
    };
    invalid(format!("the parameter {name:?} of {owner} is not supported{advice}"))
}
