//! The `tools` and `tool_choice` of an OpenAI request.

use fatwood_engine::{Function, JsonSchema, ToolChoice, Tools};
use serde::Deserialize;

use super::BodyError;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a \"function\"")]
pub struct WrittenTool {
    #[serde(rename = "type")]
    _kind: Option<Kind>,
    function: WrittenFunction,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Function,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a \"name\"")]
struct WrittenFunction {
    name: String,
    description: Option<String>,
    parameters: Option<serde_json::Value>,
    strict: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected \"none\", \"auto\", \"required\" or an object that names a function")]
pub enum WrittenChoice {
    Mode(Mode),
    Named {
        #[serde(rename = "type")]
        _kind: Option<Kind>,
        function: Named,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    None,
    Auto,
    Required,
}

#[derive(Deserialize)]
pub struct Named {
    name: String,
}

/// `None` if there are no tools.
pub fn checked(
    tools: Vec<WrittenTool>,
    choice: Option<WrittenChoice>,
    parallel: Option<bool>,
) -> Result<Option<Tools>, BodyError> {
    let choice = match choice {
        Some(WrittenChoice::Mode(Mode::None)) => ToolChoice::None,
        Some(WrittenChoice::Mode(Mode::Auto)) | None => ToolChoice::Auto,
        Some(WrittenChoice::Mode(Mode::Required)) => ToolChoice::Required,
        Some(WrittenChoice::Named { function, .. }) => ToolChoice::Named(function.name),
    };
    let function = |(index, WrittenTool { function, .. })| {
        let WrittenFunction { name, description, parameters, strict } = function;
        let parameters = parameters.filter(|schema| schema.as_object().is_none_or(|keywords| !keywords.is_empty()));
        let parameters = parameters.as_ref().map(JsonSchema::new).transpose();
        let parameters =
            parameters.map_err(|error| BodyError::at(format!("tools[{index}].function.parameters"), error))?;
        Ok(Function { name, description, parameters, strict: strict.unwrap_or(false) })
    };
    let functions = tools.into_iter().enumerate().map(function).collect::<Result<_, BodyError>>()?;
    let tools = Tools { functions, choice, parallel: parallel.unwrap_or(true) };
    if tools.functions.is_empty() && tools.is_forced() {
        return Err(BodyError::at("tool_choice", "it asks for a call, but there are no tools"));
    }
    Ok(Some(tools).filter(|tools| !tools.functions.is_empty()))
}
