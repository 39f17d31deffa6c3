//! Finds the mistakes in an `output_schema` that JSON Schema forgives: it ignores any keyword that it does not know.

use serde_json::Value;

use crate::manifest::Suggestion;

const RESTRICTING: &str = "type enum const anyOf allOf oneOf $ref properties required additionalProperties \
    patternProperties minProperties maxProperties items prefixItems additionalItems minItems maxItems minLength \
    maxLength pattern format minimum maximum exclusiveMinimum exclusiveMaximum multipleOf";
const DESCRIBING: &str = "$schema $id $anchor $comment $defs definitions id title description default example \
    examples deprecated readOnly writeOnly discriminator contentEncoding contentMediaType";

/// `schema` is within the limits on nesting.
pub fn check(schema: &Value) -> Result<(), String> {
    if schema.get("schema").is_some() {
        return Err("this looks like OpenAI's json_schema; give only what is under its \"schema\"".to_owned());
    }
    check_names(schema)?;
    if !RESTRICTING.split(' ').any(|keyword| schema.get(keyword).is_some()) {
        return Err("the schema allows any JSON; give it a \"type\"".to_owned());
    }
    Ok(())
}

fn check_names(schema: &Value) -> Result<(), String> {
    if let Value::Array(schemas) = schema {
        return schemas.iter().try_for_each(check_names);
    }
    let known = || RESTRICTING.split(' ').chain(DESCRIBING.split(' '));
    schema.as_object().into_iter().flatten().try_for_each(|(keyword, value)| match keyword.as_str() {
        "properties" | "patternProperties" | "$defs" | "definitions" => {
            value.as_object().into_iter().flatten().try_for_each(|(_, schema)| check_names(schema))
        }
        "anyOf" | "allOf" | "oneOf" | "items" | "prefixItems" | "additionalItems" | "additionalProperties" => {
            check_names(value)
        }
        name if name.starts_with("x-") || known().any(|keyword| keyword == name) => Ok(()),
        name => Err(format!("JSON Schema has no keyword {name:?}{}", Suggestion::among(name, known()))),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_would_be_ignored_is_refused_and_names_and_values_are_not_taken_for_keywords() {
        let mistakes = [
            (json!({"name": "x", "schema": {"type": "object"}}), "OpenAI's json_schema"),
            (json!({"team": "string"}), "no keyword \"team\""),
            (json!({"title": "Ticket"}), "allows any JSON"),
            (json!({"anyOf": [{"properties": {"a": {"items": {"requried": []}}}}]}), "did you mean \"required\"?"),
        ];
        for (schema, expected) in mistakes {
            assert!(check(&schema).unwrap_err().contains(expected), "{schema}");
        }
        let fine = json!({"properties": {"schema": {"const": {"odd": 1}, "x-note": 1}}, "default": {"odd": 1}});
        assert_eq!(check(&fine), Ok(()));
    }
}
