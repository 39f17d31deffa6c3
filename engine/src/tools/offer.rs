//! The functions that a model may call, and its calls. Both are written as in OpenAI's API.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

use crate::constraint::JsonSchema;
use crate::request::RequestError;

const FUNCTIONS_MAX: usize = 128;
const BYTES_MAX: usize = 256 << 10;
const NAME_BYTES_MAX: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Tools {
    #[serde(rename = "tools", serialize_with = "as_tools")]
    pub functions: Arc<[Function]>,
    #[serde(rename = "tool_choice")]
    pub choice: ToolChoice,
    /// Whether an answer may have more than one call. Some servers refuse the field, so its default is left out.
    #[serde(rename = "parallel_tool_calls", skip_serializing_if = "Clone::clone")]
    pub parallel: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Function {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// `None` if it takes no arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameters: Option<JsonSchema>,
    /// Whether even a call that the model chooses to make must fit the parameters.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub strict: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToolChoice {
    None,
    Auto,
    Required,
    Named(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "WrittenCall", into = "WrittenCall")]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// A JSON object, as the model wrote it.
    pub arguments: String,
}

impl Tools {
    /// Whether the answer must be a call.
    pub fn is_forced(&self) -> bool {
        matches!(self.choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    /// Those that the choice allows.
    pub fn callable(&self) -> impl Iterator<Item = &Function> {
        self.functions.iter().filter(|function| match &self.choice {
            ToolChoice::None => false,
            ToolChoice::Auto | ToolChoice::Required => true,
            ToolChoice::Named(name) => *name == function.name,
        })
    }

    pub(crate) fn check(&self) -> Result<(), RequestError> {
        if !(1..=FUNCTIONS_MAX).contains(&self.functions.len()) {
            let value = format!("a list of {}", self.functions.len());
            return Err(RequestError::out_of_range("tools", value, format!("1 to {FUNCTIONS_MAX} long")));
        }
        let bytes = serde_json::to_vec(&self.functions[..]).expect("a function has only string keys").len();
        if bytes > BYTES_MAX {
            return Err(RequestError::out_of_range("tools", format!("{bytes} bytes"), format!("at most {BYTES_MAX}")));
        }
        let mut names = HashSet::new();
        for Function { name, .. } in self.functions.iter() {
            let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
            if !is_plain || !(1..=NAME_BYTES_MAX).contains(&name.len()) || !names.insert(name) {
                let expected = format!("unique, and 1 to {NAME_BYTES_MAX} letters, digits, '_', '-' or '.'");
                return Err(RequestError::out_of_range("tools[].function.name", quoted(name), expected));
            }
        }
        match &self.choice {
            ToolChoice::Named(name) if !names.contains(name) => {
                Err(RequestError::out_of_range("tool_choice", quoted(name), "one of the tools"))
            }
            _ => Ok(()),
        }
    }
}

fn quoted(name: &str) -> String {
    format!("{:?}", &name[..name.floor_char_boundary(2 * NAME_BYTES_MAX)])
}

/// The only kind of tool.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    #[default]
    Function,
}

#[derive(Serialize)]
struct Wrapped<T> {
    r#type: Kind,
    function: T,
}

fn as_tools<S: Serializer>(functions: &Arc<[Function]>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(functions.iter().map(|function| Wrapped { r#type: Kind::Function, function }))
}

impl Serialize for ToolChoice {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Named<'a> {
            name: &'a str,
        }
        match self {
            Self::None => serializer.serialize_str("none"),
            Self::Auto => serializer.serialize_str("auto"),
            Self::Required => serializer.serialize_str("required"),
            Self::Named(name) => Wrapped { r#type: Kind::Function, function: Named { name } }.serialize(serializer),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object with an \"id\" and a \"function\"")]
struct WrittenCall {
    id: String,
    #[serde(default)]
    r#type: Kind,
    function: Invocation,
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object with a \"name\" and \"arguments\"")]
struct Invocation {
    name: String,
    arguments: String,
}

impl From<WrittenCall> for ToolCall {
    fn from(WrittenCall { id, function: Invocation { name, arguments }, .. }: WrittenCall) -> Self {
        Self { id, name, arguments }
    }
}

impl From<ToolCall> for WrittenCall {
    fn from(ToolCall { id, name, arguments }: ToolCall) -> Self {
        Self { id, r#type: Kind::Function, function: Invocation { name, arguments } }
    }
}
