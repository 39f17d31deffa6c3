//! The order of an Avro schema's attributes, which is the one that Confluent's registry serves.

use serde_json::{Map, Value};

const OF_TYPES: [&str; 10] =
    ["type", "name", "namespace", "doc", "fields", "symbols", "size", "items", "values", "default"];
const OF_FIELDS: [&str; 6] = ["name", "type", "doc", "default", "order", "aliases"];

/// Puts the specification's attributes first, and leaves the others as they were.
pub fn arrange(object: &mut Map<String, Value>, is_field: bool) {
    let order = if is_field { &OF_FIELDS[..] } else { &OF_TYPES };
    let mut entries = Vec::from_iter(std::mem::take(object));
    entries.sort_by_key(|(key, _)| order.iter().position(|known| known == key).unwrap_or(order.len()));
    object.extend(entries);
}

/// Also sorts the other attributes, and the aliases.
pub fn normalize(canonical: &str) -> Option<String> {
    let mut json: Value = serde_json::from_str(canonical).ok()?;
    json.sort_all_objects();
    rearrange(&mut json, false);
    Some(json.to_string())
}

fn rearrange(json: &mut Value, is_field: bool) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(|item| rearrange(item, is_field)),
        Value::Object(object) => {
            arrange(object, is_field);
            for (key, value) in object {
                match (key.as_str(), value) {
                    ("aliases", Value::Array(aliases)) => aliases.sort_by(|a, b| a.as_str().cmp(&b.as_str())),
                    ("type" | "items" | "values" | "fields", value) => rearrange(value, key == "fields"),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}
