//! What a request's body asks of the route itself, and the records that it makes. The rest is for the model.

use std::collections::BTreeMap;

use bytes::Bytes;
use fatwood_engine::Task;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::to_json;
use crate::calls::{CallError, CallErrorKind, INPUTS_MAX};

/// Room for the deepest schema inside a tool, and below what a template can read.
const DEPTH_MAX: usize = 100;
const VALUES_MAX: usize = 250_000;
/// Each record of a list repeats the other fields.
const RECORDS_BYTES_MAX: usize = 16 << 20;
/// Longer than any name. Refusals quote it.
const TARGET_BYTES_MAX: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Endpoint {
    Chat,
    Completions,
    Embeddings,
    /// OpenAI has no such route. This is vLLM's.
    Classify,
}

#[derive(Debug)]
pub struct Order {
    pub target: String,
    pub records: Vec<Bytes>,
    pub delivery: Delivery,
    pub encoding: Encoding,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    Whole,
    Chunks { has_usage: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    #[default]
    Float,
    Base64,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl Endpoint {
    pub const ALL: [Endpoint; 4] = [Endpoint::Chat, Endpoint::Completions, Endpoint::Embeddings, Endpoint::Classify];

    pub fn path(self) -> &'static str {
        match self {
            Endpoint::Chat => "/v1/chat/completions",
            Endpoint::Completions => "/v1/completions",
            Endpoint::Embeddings => "/v1/embeddings",
            Endpoint::Classify => "/v1/classify",
        }
    }

    pub fn task(self) -> Task {
        match self {
            Endpoint::Chat | Endpoint::Completions => Task::Generate,
            Endpoint::Embeddings => Task::Embed,
            Endpoint::Classify => Task::Classify,
        }
    }

    /// The values of the records that a request to this route makes: a body of one line for each of its texts.
    pub fn records(self, body: &[u8]) -> Result<Vec<Bytes>, CallError> {
        let mut fields = Fields::parse(body)?;
        fields.take_encoding(self)?;
        fields.split(self)
    }

    fn input_field(self) -> &'static str {
        match self {
            Endpoint::Chat => "messages",
            Endpoint::Completions => "prompt",
            Endpoint::Embeddings | Endpoint::Classify => "input",
        }
    }
}

impl Order {
    pub fn parse(endpoint: Endpoint, body: &[u8]) -> Result<Order, CallError> {
        const TARGET: &str = "the name of a pipeline or a model, as GET /v1/models lists them";
        let mut fields = Fields::parse(body)?;
        let target = fields.get::<String>("model", TARGET)?.filter(|name| name.len() <= TARGET_BYTES_MAX);
        let target = target.ok_or_else(|| CallError::invalid("model", format!("expected {TARGET}")))?;
        let options = fields.get::<StreamOptions>("stream_options", r#"an object like {"include_usage": true}"#)?;
        let delivery = match fields.get::<bool>("stream", "true or false")? {
            None | Some(false) => Delivery::Whole,
            Some(true) if endpoint.task() != Task::Generate => {
                return Err(CallError::invalid("stream", "only completions can be streamed"));
            }
            Some(true) => Delivery::Chunks { has_usage: options.is_some_and(|it| it.include_usage == Some(true)) },
        };
        let encoding = fields.take_encoding(endpoint)?;
        Ok(Order { target, records: fields.split(endpoint)?, delivery, encoding })
    }
}

impl<'a> Fields<'a> {
    fn parse(body: &'a [u8]) -> Result<Fields<'a>, CallError> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        if !body.trim_ascii_start().starts_with(b"{") {
            return Err(CallError::new(CallErrorKind::Invalid, "the body must be a JSON object"));
        }
        check_extent(body)?;
        let garbled = |error| CallError::new(CallErrorKind::Invalid, format!("the body is not JSON: {error}"));
        serde_json::from_slice(body).map(Fields).map_err(garbled)
    }

    /// Null is as good as absent. The refusal is in our words, since serde's would quote a value of any length.
    fn get<T: Deserialize<'a>>(&self, name: &str, expected: &str) -> Result<Option<T>, CallError> {
        let Some(&json) = self.0.get(name) else { return Ok(None) };
        serde_json::from_str(json.get()).map_err(|_| CallError::invalid(name, format!("expected {expected}")))
    }

    /// A result always has numbers.
    fn take_encoding(&mut self, endpoint: Endpoint) -> Result<Encoding, CallError> {
        if endpoint != Endpoint::Embeddings {
            return Ok(Encoding::Float);
        }
        let encoding = self.get("encoding_format", r#""float" or "base64""#)?;
        self.0.remove("encoding_format");
        Ok(encoding.unwrap_or_default())
    }

    fn split(mut self, endpoint: Endpoint) -> Result<Vec<Bytes>, CallError> {
        let field = endpoint.input_field();
        let given = self.0.get(field).copied().filter(|json| json.get() != "null");
        let given = given.ok_or_else(|| CallError::invalid(field, format!("{} needs it", endpoint.path())))?;
        let inputs = if endpoint == Endpoint::Chat { vec![given] } else { texts(field, given)? };
        let (mut records, mut bytes) = (Vec::with_capacity(inputs.len()), 0);
        for input in inputs {
            self.0.insert(field.to_owned(), input);
            let mut record = to_json(&self.0);
            // In valid JSON a line break is only ever spacing.
            record.retain(|byte| !matches!(byte, b'\r' | b'\n'));
            bytes += record.len();
            if bytes > RECORDS_BYTES_MAX {
                let problem = format!(
                    "each text becomes a record with all other fields, and together those are over {} MiB; send fewer",
                    RECORDS_BYTES_MAX >> 20
                );
                return Err(CallError { kind: CallErrorKind::TooLarge, ..CallError::invalid(field, problem) });
            }
            records.push(record.into());
        }
        Ok(records)
    }
}

fn texts<'a>(field: &str, given: &'a RawValue) -> Result<Vec<&'a RawValue>, CallError> {
    let texts: Vec<&RawValue> = serde_json::from_str(given.get()).unwrap_or_else(|_| vec![given]);
    if !texts.iter().all(|text| text.get().starts_with('"')) {
        let problem = "expected a string or a list of strings; token ids are not supported (LangChain's embeddings \
            send them unless check_embedding_ctx_length=False)";
        return Err(CallError::invalid(field, problem));
    }
    if !(1..=INPUTS_MAX).contains(&texts.len()) {
        return Err(CallError::invalid(field, format!("a list has 1 to {INPUTS_MAX} texts, not {}", texts.len())));
    }
    Ok(texts)
}

/// Before anything is built from the JSON, which need not be valid.
fn check_extent(json: &[u8]) -> Result<(), CallError> {
    let (mut bytes, mut in_string, mut depth, mut values) = (json.iter(), false, 0usize, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            _ if in_string => continue,
            b'[' | b'{' => (depth, values) = (depth + 1, values + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => continue,
        }
        if depth > DEPTH_MAX {
            return Err(CallError::new(CallErrorKind::Invalid, format!("the body is nested over {DEPTH_MAX} deep")));
        } else if values > VALUES_MAX {
            return Err(CallError::new(CallErrorKind::TooLarge, format!("the body has over {VALUES_MAX} values")));
        }
    }
    Ok(())
}
