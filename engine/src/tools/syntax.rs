//! The grammar of an answer whose calls must fit their functions' schemas, in the Lark notation of `llguidance`.

use serde_json::{Value, json};

use super::dialect::Dialect;
use super::offer::{Function, ToolChoice, Tools};
use crate::constraint::{ResponseFormat, laid_out};
use crate::text::Tokenizer;

/// In one answer. A small model might otherwise repeat a call until it runs out of tokens.
const CALLS_MAX: usize = 16;

/// `None` if the model may write what it likes. The tools have been checked, so their names need no escaping.
pub fn syntax(
    dialect: Dialect,
    tools: &Tools,
    format: Option<&ResponseFormat>,
    tokenizer: &Tokenizer,
) -> Option<String> {
    let is_forced = tools.is_forced();
    if !is_forced && format.is_none() && !tools.callable().any(|function| function.strict) {
        return None;
    }
    let is_single = !tools.parallel || matches!(tools.choice, ToolChoice::Named(_));
    let further = |item: &str| if is_single { String::new() } else { format!(" ({item}){{0,{}}}", CALLS_MAX - 1) };
    let calls = match dialect {
        Dialect::Hermes => format!(r#""<tool_call>" body{}"#, further(r#""\n<tool_call>" body"#)),
        Dialect::Llama => "call".to_owned(),
        Dialect::Mistral => {
            let special = tokenizer.id_of(dialect.opener()).filter(|&id| tokenizer.is_special(id));
            let opener = special.map_or_else(|| json!(dialect.opener()).to_string(), |id| format!("<[{}]>", id.0));
            format!(r#"{opener} / ?\[/ call{} "]""#, further(r#"", " call"#))
        }
    };
    let start = match (format, dialect) {
        _ if is_forced => calls,
        (Some(format), Dialect::Llama) => format!("%json {}", laid_out(answer_or_call(format, tools))),
        (Some(format), _) => format!("{calls} | %json {}", laid_out(format.schema().to_value())),
        (None, Dialect::Hermes) => format!("TEXT | lead body{}", further(r#""\n<tool_call>" body"#)),
        (None, Dialect::Llama) => format!(r"{calls} | /[^{{\s](.|\n)*/"),
        (None, Dialect::Mistral) => format!("{calls} | NO_CALLS"),
    };
    let call = |function: &Function| {
        let head = format!(r#"{{"name": "{}", "{}": "#, function.name, dialect.arguments_key());
        format!(r#"{} %json {} "}}""#, json!(head), laid_out(arguments(function, is_forced)))
    };
    let call = Vec::from_iter(tools.callable().map(call)).join(" | ");
    Some(format!("start: {start}\ncall: {call}\n{RULES}"))
}

const RULES: &str = r#"body: "\n" call "\n</tool_call>"
lead[lazy]: TEXT "<tool_call>"
TEXT: /(.|\n)*/
NO_CALLS: TEXT & ~/(.|\n)*\[TOOL_CALLS\](.|\n)*/
"#;

/// One schema for both. The lexer never goes back, so it could not part two rules that each begin with `{"`.
fn answer_or_call(format: &ResponseFormat, tools: &Tools) -> Value {
    let part = |place: usize| format!("#/$defs/{place}");
    let call = |(function, place): (&Function, usize)| {
        let properties = json!({"name": {"const": function.name}, "parameters": {"$ref": part(place)}});
        let required = ["name", "parameters"];
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
    };
    let options: Value = [json!({"$ref": part(0)})].into_iter().chain(tools.callable().zip(1..).map(call)).collect();
    let schemas = [format.schema().to_value()].into_iter().chain(tools.callable().map(|it| arguments(it, false)));
    let parts = schemas.enumerate().map(|(place, mut schema)| {
        schema.as_object_mut().expect("a schema is an object").retain(|key, _| key != "$id" && key != "$schema");
        rebase(&mut schema, &part(place));
        (place.to_string(), schema)
    });
    json!({"anyOf": options, "$defs": parts.collect::<Value>()})
}

/// For a schema that is moved to `root`.
fn rebase(schema: &mut Value, root: &str) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(|item| rebase(item, root)),
        Value::Object(members) => {
            for (key, value) in members {
                match value {
                    Value::String(target) if key == "$ref" => *target = target.replacen('#', root, 1),
                    value => rebase(value, root),
                }
            }
        }
        _ => {}
    }
}

/// A function has no use for arguments that it does not list, although its schema seldom says so.
fn arguments(function: &Function, is_forced: bool) -> Value {
    if !is_forced && !function.strict {
        return json!({"type": "object"});
    }
    let mut schema = function.parameters.as_ref().map_or_else(|| json!({"properties": {}}), |it| it.to_value());
    let is_listed = |name: &Value| name.as_str().is_some_and(|name| schema["properties"].get(name).is_some());
    let lists_all = schema["properties"].is_object()
        && schema["required"].as_array().is_none_or(|required| required.iter().all(is_listed))
        && ["$ref", "allOf", "anyOf", "oneOf"].iter().all(|keyword| schema.get(keyword).is_none());
    let keywords = schema.as_object_mut().expect("a schema is an object");
    keywords.entry("type").or_insert("object".into());
    if lists_all {
        keywords.entry("additionalProperties").or_insert(false.into());
    }
    schema
}
