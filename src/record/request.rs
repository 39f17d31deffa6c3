//! An OpenAI request body, which is what a JSON record holds when its pipeline has no `prompt`.

use std::collections::BTreeMap;

use fatwood_engine::{
    Input, Logprobs, Message, Penalties, Request, ResponseFormat, Role, SamplingOptions, Task, TokenId, ToolCall, Tools,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use serde_json::value::RawValue;

use super::schema::WrittenFormat;
use super::tools;
use crate::manifest::{Stop, without_type_names};

/// Fields that have no bearing on the answer.
const IGNORED: [&str; 9] = [
    "model",
    "stream",
    "stream_options",
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
];

pub struct RequestBody {
    pub input: Input,
    pub max_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<u32>,
    pub seed: Option<u64>,
    pub stop: Option<Stop>,
    pub response_format: Option<ResponseFormat>,
    pub penalties: Penalties,
    pub tools: Option<Tools>,
    pub logprobs: Option<Logprobs>,
    pub n: Option<u32>,
    pub dimensions: Option<u32>,
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the value must be a JSON object with {0}, since the pipeline has no prompt")]
    Shape(&'static str),
    #[error("the value has both \"messages\" and \"prompt\"; give one")]
    BothInputs,
    #[error("{field}: {problem}")]
    Field { field: String, problem: String },
    #[error("the field {0:?} is not supported here; fields of your own go under \"metadata\"")]
    Unsupported(String),
}

impl BodyError {
    pub(super) fn at(field: impl Into<String>, problem: impl ToString) -> BodyError {
        BodyError::Field { field: field.into(), problem: problem.to_string() }
    }
}

impl RequestBody {
    /// A request that leaves every choice to its pipeline.
    pub fn of(input: Input) -> RequestBody {
        RequestBody {
            input,
            max_tokens: None,
            temperature: None,
            top_p: None,
            top_k: None,
            seed: None,
            stop: None,
            response_format: None,
            penalties: Penalties::default(),
            tools: None,
            logprobs: None,
            n: None,
            dimensions: None,
        }
    }

    /// It samples with `own_seed` unless it has a seed.
    pub fn into_request(self, own_seed: u64, truncate: bool) -> Request {
        let sampling = SamplingOptions {
            max_tokens: self.max_tokens,
            temperature: self.temperature,
            top_p: self.top_p,
            top_k: self.top_k,
            seed: self.seed.unwrap_or(own_seed),
            stop: self.stop.map(Vec::from).unwrap_or_default(),
            response_format: self.response_format,
            penalties: self.penalties,
            tools: self.tools,
            logprobs: self.logprobs,
            n: self.n,
            dimensions: self.dimensions,
        };
        Request { input: self.input, sampling, truncate }
    }

    pub fn parse(json: &RawValue, task: Task) -> Result<RequestBody, BodyError> {
        let shape = BodyError::Shape(match task {
            Task::Generate => "either \"messages\" or \"prompt\"",
            Task::Classify | Task::Embed => "\"input\"",
        });
        let Ok(mut fields) = serde_json::from_str(json.get()).map(Fields) else { return Err(shape) };
        let body = match task {
            Task::Generate => generation(&mut fields)?,
            Task::Classify | Task::Embed => {
                let dimensions = if task == Task::Embed { fields.take("dimensions")? } else { None };
                fields.take("input")?.map(|text| RequestBody { dimensions, ..RequestBody::of(Input::Text(text)) })
            }
        };
        let body = body.ok_or(shape)?;
        match fields.0.into_iter().find(|(name, value)| !changes_nothing(name, value)) {
            Some((name, _)) => Err(BodyError::Unsupported(name)),
            None => Ok(body),
        }
    }
}

fn generation(fields: &mut Fields) -> Result<Option<RequestBody>, BodyError> {
    let input = match (fields.take::<Vec<WrittenMessage>>("messages")?, fields.take("prompt")?) {
        (Some(messages), None) => Input::Chat(messages.into_iter().enumerate().map(message).collect::<Result<_, _>>()?),
        (None, Some(prompt)) => Input::Completion(prompt),
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err(BodyError::BothInputs),
    };
    let limits: [Option<u32>; 2] = [fields.take("max_tokens")?, fields.take("max_completion_tokens")?];
    let format = fields.take("response_format")?.map_or(Ok(None), WrittenFormat::checked);
    let offered = fields.take("tools")?.unwrap_or_default();
    let biases: BTreeMap<u32, f64> = fields.take("logit_bias")?.unwrap_or_default();
    Ok(Some(RequestBody {
        input,
        max_tokens: limits.into_iter().flatten().min(),
        temperature: fields.take("temperature")?,
        top_p: fields.take("top_p")?,
        top_k: fields.take("top_k")?,
        seed: fields.take("seed")?,
        stop: fields.take("stop")?,
        response_format: format.map_err(|error| BodyError::at("response_format", error))?,
        penalties: Penalties {
            frequency_penalty: fields.take("frequency_penalty")?.unwrap_or(0.0),
            presence_penalty: fields.take("presence_penalty")?.unwrap_or(0.0),
            logit_bias: biases.into_iter().map(|(token, bias)| (TokenId(token), bias)).collect(),
        },
        tools: tools::checked(offered, fields.take("tool_choice")?, fields.take("parallel_tool_calls")?)?,
        logprobs: logprobs(fields.take("logprobs")?, fields.take("top_logprobs")?)?,
        n: fields.take("n")?,
        dimensions: None,
    }))
}

/// A chat switches them on, and a completion counts them.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected true, false or a whole number from 0")]
enum WrittenLogprobs {
    Switch(bool),
    Count(u32),
}

fn logprobs(asked: Option<WrittenLogprobs>, top: Option<u32>) -> Result<Option<Logprobs>, BodyError> {
    match (asked, top) {
        (Some(WrittenLogprobs::Switch(true)), top) => Ok(Some(Logprobs { top: top.unwrap_or(0) })),
        (Some(WrittenLogprobs::Count(top)), None) => Ok(Some(Logprobs { top })),
        (None | Some(WrittenLogprobs::Switch(false)), None | Some(0)) => Ok(None),
        (_, Some(_)) => Err(BodyError::at("top_logprobs", "it takes \"logprobs\": true")),
    }
}

/// Clients often send an unsupported field at its default, which asks for nothing.
fn changes_nothing(name: &str, value: &RawValue) -> bool {
    let default = match name {
        "n" | "best_of" | "repetition_penalty" => json!(1),
        "frequency_penalty" | "presence_penalty" | "min_p" => json!(0),
        "logprobs" | "echo" => json!(false),
        "logit_bias" => json!({}),
        "tools" => json!([]),
        "modalities" => json!(["text"]),
        "suffix" => json!(""),
        "response_format" => json!({ "type": "text" }),
        "encoding_format" => json!("float"),
        _ => return value.get() == "null" || IGNORED.contains(&name),
    };
    serde_json::from_str(value.get()).is_ok_and(|given: serde_json::Value| {
        given.is_null() || given == default || given.as_f64().is_some_and(|number| Some(number) == default.as_f64())
    })
}

struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl Fields<'_> {
    fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, BodyError> {
        let Some(json) = self.0.remove(name) else { return Ok(None) };
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json.get())).map_err(|error| {
            let within = error.path().to_string();
            // The position is within the field, so it would mislead.
            let position = format!(" at line {} column {}", error.inner().line(), error.inner().column());
            BodyError::Field {
                field: format!("{name}{}", within.trim_start_matches('.')),
                problem: without_type_names(&error.inner().to_string().replace(&position, "")),
            }
        })
    }
}

#[derive(Deserialize)]
struct WrittenMessage {
    role: WrittenRole,
    content: Option<Content>,
    name: Option<String>,
    tool_calls: Option<Vec<ToolCall>>,
    tool_call_id: Option<String>,
    /// A reply that a client copies into its history has many, such as `refusal`, all null or empty.
    #[serde(flatten)]
    others: BTreeMap<String, serde_json::Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum WrittenRole {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of text parts")]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part {
    Text { text: String },
}

/// Such as LiteLLM's `"provider_specific_fields": {"refusal": null}`.
fn is_hollow(value: &serde_json::Value) -> bool {
    match value.as_object() {
        Some(fields) => fields.values().all(is_hollow),
        None => value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty),
    }
}

fn message((index, written): (usize, WrittenMessage)) -> Result<Message, BodyError> {
    let WrittenMessage { role, content, name, tool_calls, tool_call_id, others } = written;
    let refuse = |field, problem| Err(BodyError::at(format!("messages[{index}].{field}"), problem));
    // OpenAI's clients add `parsed` to a reply, which repeats its content.
    let says_more = |(name, value): &(String, serde_json::Value)| name != "parsed" && !is_hollow(value);
    if let Some((name, _)) = others.into_iter().find(says_more) {
        return Err(BodyError::Unsupported(format!("messages[].{name}")));
    }
    let role = match role {
        WrittenRole::System => Role::System,
        WrittenRole::User => Role::User,
        WrittenRole::Assistant => Role::Assistant,
        WrittenRole::Tool => Role::Tool,
    };
    let tool_calls = tool_calls.unwrap_or_default();
    if !tool_calls.is_empty() && role != Role::Assistant {
        return refuse("tool_calls", "only the assistant makes calls");
    }
    if tool_call_id.is_some() != (role == Role::Tool) {
        return refuse("tool_call_id", "a tool's message has one, and no other does");
    }
    let content = match content {
        Some(Content::Text(text)) => text,
        Some(Content::Parts(parts)) => Vec::from_iter(parts.into_iter().map(|Part::Text { text }| text)).join("\n"),
        None if role == Role::Assistant => String::new(),
        None => return refuse("content", "expected a string or a list of text parts"),
    };
    Ok(Message { role, content, name: name.filter(|name| !name.is_empty()), tool_calls, tool_call_id })
}
