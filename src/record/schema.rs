//! The `response_format` of an OpenAI request.

use fatwood_engine::{JsonSchema, NamedSchema, ResponseFormat, SchemaError};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
#[serde(expecting = "an object whose type is \"text\", \"json_object\" or \"json_schema\"")]
pub enum WrittenFormat {
    Text {},
    JsonObject {},
    JsonSchema { json_schema: WrittenSchema },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a \"schema\"")]
pub struct WrittenSchema {
    name: Option<String>,
    description: Option<String>,
    schema: serde_json::Value,
    strict: Option<bool>,
}

impl WrittenFormat {
    /// `None` for free text.
    pub fn checked(self) -> Result<Option<ResponseFormat>, SchemaError> {
        Ok(match self {
            WrittenFormat::Text {} => None,
            WrittenFormat::JsonObject {} => Some(ResponseFormat::JsonObject),
            WrittenFormat::JsonSchema { json_schema: WrittenSchema { name, description, schema, strict } } => {
                let (name, schema) = (name.unwrap_or_else(|| NamedSchema::UNNAMED.into()), JsonSchema::new(&schema)?);
                Some(ResponseFormat::JsonSchema { json_schema: NamedSchema { name, description, schema, strict } })
            }
        })
    }
}
