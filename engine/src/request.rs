//! What a caller asks of a model, and why it may be refused before it runs.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::constraint::SchemaError;
use crate::sampling::SamplingOptions;
use crate::tools::ToolCall;
use crate::types::Task;

#[derive(Clone, Debug)]
pub struct Request {
    pub input: Input,
    pub sampling: SamplingOptions,
    /// Cut an input that is too long, in place of refusing it.
    pub truncate: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    /// A conversation, which the model's chat template turns into a prompt.
    Chat(Vec<Message>),
    /// Text for the model to continue, with no template.
    Completion(String),
    /// Text to classify or embed.
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub role: Role,
    pub content: String,
    /// Tells the participants of one role apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Those that the assistant made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The call whose result a tool's message is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into(), name: None, tool_calls: Vec::new(), tool_call_id: None }
    }

    /// All of its text but the content.
    pub fn annotations(&self) -> impl Iterator<Item = &str> {
        let calls = self.tool_calls.iter().flat_map(|call| [&call.id, &call.name, &call.arguments]);
        self.name.iter().chain(&self.tool_call_id).chain(calls).map(String::as_str)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    #[error("the input has {size}, but this model has room for {limit} tokens; shorten it, or have it truncated")]
    TooLong { size: InputSize, limit: usize },

    #[error("{field} is {value}, but must be {expected}")]
    OutOfRange { field: &'static str, value: String, expected: String },

    #[error("the model's task is {task}, so it cannot take {given}")]
    WrongInput { task: Task, given: &'static str },

    #[error("the prompt has no tokens, so the model has nothing to work on")]
    EmptyPrompt,

    #[error("the model has no chat template; send a raw prompt in place of messages")]
    NoChatTemplate,

    #[error("the model's chat template refused the messages: {0}")]
    ChatTemplate(String),

    #[error("the text cannot be tokenised: {0}")]
    Tokenizer(String),

    #[error("response_format: {0}")]
    Schema(#[from] SchemaError),

    #[error("tools: {0}")]
    Tools(SchemaError),
}

impl RequestError {
    pub(crate) fn out_of_range(field: &'static str, value: impl ToString, expected: impl Into<String>) -> Self {
        Self::OutOfRange { field, value: value.to_string(), expected: expected.into() }
    }
}

/// The size of an input. One that is far too long is never tokenised in full, so only its bytes are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputSize {
    Tokens(usize),
    Bytes(usize),
}

impl fmt::Display for InputSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tokens(count) => write!(f, "{count} tokens"),
            Self::Bytes(count) => write!(f, "{count} bytes"),
        }
    }
}
