//! An OpenAI request body, which is what a JSON record holds when its pipeline has no `prompt`.

use std::collections::BTreeMap;

use fatwood_engine::{Input, Message, ResponseFormat, Role, SchemaError, Task};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use serde_json::value::RawValue;

use super::schema::WrittenFormat;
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
        }
    }

    pub fn parse(json: &RawValue, task: Task) -> Result<RequestBody, BodyError> {
        let shape = BodyError::Shape(match task {
            Task::Generate => "either \"messages\" or \"prompt\"",
            Task::Classify | Task::Embed => "\"input\"",
        });
        let Ok(mut fields) = serde_json::from_str(json.get()).map(Fields) else { return Err(shape) };
        let body = match task {
            Task::Generate => generation(&mut fields)?,
            Task::Classify | Task::Embed => fields.take("input")?.map(Input::Text).map(RequestBody::of),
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
        (Some(messages), None) => Input::Chat(messages.into_iter().map(Message::try_from).collect::<Result<_, _>>()?),
        (None, Some(prompt)) => Input::Completion(prompt),
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err(BodyError::BothInputs),
    };
    let limits: [Option<u32>; 2] = [fields.take("max_tokens")?, fields.take("max_completion_tokens")?];
    let format = fields.take("response_format")?.map_or(Ok(None), WrittenFormat::checked);
    let refuse = |error: SchemaError| BodyError::Field { field: "response_format".into(), problem: error.to_string() };
    Ok(Some(RequestBody {
        input,
        max_tokens: limits.into_iter().flatten().min(),
        temperature: fields.take("temperature")?,
        top_p: fields.take("top_p")?,
        top_k: fields.take("top_k")?,
        seed: fields.take("seed")?,
        stop: fields.take("stop")?,
        response_format: format.map_err(refuse)?,
    }))
}

/// Clients often send an unsupported field at its default, which asks for nothing.
fn changes_nothing(name: &str, value: &RawValue) -> bool {
    let default = match name {
        "n" | "best_of" | "repetition_penalty" => json!(1),
        "frequency_penalty" | "presence_penalty" | "min_p" => json!(0),
        "logprobs" | "echo" => json!(false),
        "logit_bias" => json!({}),
        "tools" => json!([]),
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
    content: Content,
    /// A reply that a client copies into its history has many, such as `tool_calls`, all null or empty.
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

impl TryFrom<WrittenMessage> for Message {
    type Error = BodyError;

    fn try_from(written: WrittenMessage) -> Result<Message, BodyError> {
        if let Some((name, _)) = written.others.iter().find(|(_, value)| !value.is_null() && **value != json!([])) {
            return Err(BodyError::Unsupported(format!("messages[].{name}")));
        }
        let role = match written.role {
            WrittenRole::System => Role::System,
            WrittenRole::User => Role::User,
            WrittenRole::Assistant => Role::Assistant,
        };
        let content = match written.content {
            Content::Text(text) => text,
            Content::Parts(parts) => parts.into_iter().map(|Part::Text { text }| text).collect::<Vec<_>>().join("\n"),
        };
        Ok(Message { role, content })
    }
}
