//! The shape that an answer must have, as a caller gives it.

use std::sync::{Arc, LazyLock};

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::{extent, grammar};

/// It is written as OpenAI's `response_format`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ResponseFormat {
    JsonObject,
    JsonSchema { json_schema: NamedSchema },
}

/// Only a remote model has a use for more than the `schema`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NamedSchema {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub schema: JsonSchema,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strict: Option<bool>,
}

/// A JSON Schema that is within the limits and refers to nothing outside itself. The order of its keys counts, since
/// properties are generated in that order.
#[derive(Clone, Debug, Serialize)]
pub struct JsonSchema(Arc<RawValue>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SchemaError {
    #[error("a schema must be a JSON object")]
    NotAnObject,
    #[error("the schema is empty; for any object, write {{\"type\": \"object\"}}")]
    Empty,
    #[error("the schema is over the limit of {limit} {what}")]
    TooLarge { limit: usize, what: &'static str },
    #[error("the $ref {0:?} must point into the schema itself, like \"#/$defs/name\"; nothing is fetched")]
    Reference(String),
    #[error("a schema that has a $ref may have an $id only at its top")]
    InnerId,
    #[error("decoding cannot be constrained to the schema: {0}")]
    Unsupported(String),
    #[error("this model's decoding cannot be constrained: {0}")]
    Vocabulary(String),
}

impl ResponseFormat {
    pub fn schema(&self) -> &JsonSchema {
        static ANY_OBJECT: LazyLock<JsonSchema> =
            LazyLock::new(|| JsonSchema::new(&json!({"type": "object"})).expect("it is within the limits"));
        match self {
            Self::JsonObject => &ANY_OBJECT,
            Self::JsonSchema { json_schema } => &json_schema.schema,
        }
    }
}

impl NamedSchema {
    /// OpenAI's servers refuse a schema without a name.
    pub const UNNAMED: &str = "output";
}

impl From<JsonSchema> for ResponseFormat {
    fn from(schema: JsonSchema) -> Self {
        let name = NamedSchema::UNNAMED.into();
        Self::JsonSchema { json_schema: NamedSchema { name, description: None, schema, strict: None } }
    }
}

impl JsonSchema {
    /// Of the schema without whitespace.
    pub const BYTES_MAX: usize = 64 << 10;

    pub fn new(document: &Value) -> Result<Self, SchemaError> {
        if document.as_object().ok_or(SchemaError::NotAnObject)?.is_empty() {
            return Err(SchemaError::Empty);
        }
        let text = to_raw_value(document).expect("a value has only string keys");
        if text.get().len() > Self::BYTES_MAX {
            return Err(SchemaError::TooLarge { limit: Self::BYTES_MAX, what: "bytes" });
        }
        extent::check(document)?;
        Ok(Self(text.into()))
    }

    pub fn to_value(&self) -> Value {
        serde_json::from_str(self.0.get()).expect("it was a value, and not a deep one")
    }

    /// Compiles it without a model, to show whether decoding can be constrained to it.
    pub fn check_support(&self) -> Result<(), SchemaError> {
        grammar::compile_for_bytes(self)
    }
}

impl PartialEq for JsonSchema {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.get() == other.0.get()
    }
}

impl Eq for JsonSchema {}
