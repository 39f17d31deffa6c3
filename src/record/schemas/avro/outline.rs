//! Tells whether two Avro schemas differ only in where their types are defined.

use std::collections::HashMap;

use serde_json::Value;

use super::parse::primitive;
use crate::record::schemas::Source;

/// By full name. Each names the types that it holds, and defines none.
type Definitions = HashMap<String, Value>;

/// Whether `whole` is `text` with its `references` written out. All are canonical.
pub fn is_written_out(whole: &str, text: &str, references: &[Source]) -> bool {
    let (mut own, mut theirs) = (Definitions::new(), Definitions::new());
    references.iter().for_each(|source| _ = outline(source.text, &mut theirs));
    outline(whole, &mut own).is_some_and(|root| Some(root) == outline(text, &mut theirs))
        && own.iter().all(|(name, definition)| theirs.get(name) == Some(definition))
}

fn outline(text: &str, definitions: &mut Definitions) -> Option<Value> {
    let mut json = serde_json::from_str(text).ok()?;
    extract(&mut json, "", definitions).map(|()| json)
}

/// Leaves a full name in place of each definition and mention. It recurses as deep as the JSON is.
fn extract(json: &mut Value, space: &str, definitions: &mut Definitions) -> Option<()> {
    match json {
        Value::String(name) if !name.contains('.') && primitive(name).is_none() => *name = format!("{space}.{name}"),
        Value::Array(branches) => branches.iter_mut().try_for_each(|it| extract(it, space, definitions))?,
        Value::Object(object) => match object.get("type")?.as_str()? {
            "array" => extract(object.get_mut("items")?, space, definitions)?,
            "map" => extract(object.get_mut("values")?, space, definitions)?,
            "record" | "error" | "enum" | "fixed" => {
                let stated = object.shift_remove("namespace");
                let space = stated.as_ref().and_then(Value::as_str).unwrap_or(space);
                for field in object.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten() {
                    extract(field.get_mut("type")?, space, definitions)?;
                }
                let name = format!("{space}.{}", object.get("name")?.as_str()?);
                definitions.insert(name.clone(), std::mem::replace(json, name.into()));
            }
            _ => {}
        },
        _ => {}
    }
    Some(())
}
