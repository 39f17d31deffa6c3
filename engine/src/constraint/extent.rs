//! Limits on a schema. Compilers and validators recurse through it, so a small one whose `$ref`s form a long chain, or
//! double at every link, could exhaust a stack or take years.

use std::collections::HashSet;
use std::ptr;

use serde_json::Value;

use super::SchemaError;

const VALUES_MAX: usize = 5_000;
const LEVELS_MAX: usize = 64;
const EXPANDED_MAX: usize = 50_000;
/// A validator builds an automaton for each, and a dozen characters can ask for a large one.
const PATTERNS_MAX: usize = 32;

/// Keywords whose values are data, or are maps in which any name may be a key.
const DATA: [&str; 4] = ["const", "enum", "default", "examples"];
const MAPS: [&str; 6] = ["properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"];

pub fn check(root: &Value) -> Result<(), SchemaError> {
    if count_values(root, 1)? > VALUES_MAX {
        return Err(SchemaError::TooLarge { limit: VALUES_MAX, what: "JSON values" });
    }
    let mut walk =
        Walk { root, path: Vec::new(), visits: 0, patterns: HashSet::new(), has_reference: false, has_inner_id: false };
    walk.visit(root)?;
    if walk.patterns.len() > PATTERNS_MAX {
        return Err(SchemaError::TooLarge { limit: PATTERNS_MAX, what: "different patterns" });
    }
    // An inner `$id` changes what the pointers below it mean.
    if walk.has_reference && walk.has_inner_id { Err(SchemaError::InnerId) } else { Ok(()) }
}

fn count_values(value: &Value, level: usize) -> Result<usize, SchemaError> {
    if level > LEVELS_MAX {
        return Err(SchemaError::TooLarge { limit: LEVELS_MAX, what: "levels" });
    }
    let items = value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|it| it.values()));
    Ok(1 + items.map(|item| count_values(item, level + 1)).sum::<Result<usize, _>>()?)
}

/// Goes through a schema as if each `$ref` were written out, up to where it would repeat.
struct Walk<'a> {
    root: &'a Value,
    path: Vec<&'a Value>,
    visits: usize,
    patterns: HashSet<&'a str>,
    has_reference: bool,
    has_inner_id: bool,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, schema: &'a Value) -> Result<(), SchemaError> {
        self.visits += 1;
        if self.visits > EXPANDED_MAX {
            return Err(SchemaError::TooLarge { limit: EXPANDED_MAX, what: "parts, with its $refs written out" });
        }
        let keywords = match schema {
            Value::Array(schemas) => return schemas.iter().try_for_each(|schema| self.visit(schema)),
            Value::Object(keywords) if !self.path.iter().any(|&outer| ptr::eq(outer, schema)) => keywords,
            _ => return Ok(()),
        };
        if self.path.len() == LEVELS_MAX {
            return Err(SchemaError::TooLarge { limit: LEVELS_MAX, what: "levels, with its $refs written out" });
        }
        self.path.push(schema);
        for (keyword, value) in keywords {
            match (keyword.as_str(), value) {
                ("$ref" | "$dynamicRef" | "$recursiveRef", Value::String(reference)) => {
                    self.has_reference = true;
                    let target = resolve(self.root, reference);
                    self.visit(target.ok_or_else(|| SchemaError::Reference(reference.clone()))?)?;
                }
                ("$id" | "id", Value::String(id)) => self.has_inner_id |= self.path.len() > 1 && !id.starts_with('#'),
                ("pattern", Value::String(pattern)) => _ = self.patterns.insert(pattern),
                (keyword, Value::Object(map)) if MAPS.contains(&keyword) => {
                    self.patterns.extend(map.keys().map(String::as_str).filter(|_| keyword == "patternProperties"));
                    map.values().try_for_each(|schema| self.visit(schema))?;
                }
                (keyword, Value::Array(_) | Value::Object(_)) if !DATA.contains(&keyword) => self.visit(value)?,
                _ => {}
            }
        }
        self.path.pop();
        Ok(())
    }
}

/// A reference is the fragment of a URI, so it may have escapes like `%20`.
fn resolve<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    let mut parts = reference.strip_prefix('#')?.split('%');
    let mut pointer = Vec::from(parts.next()?);
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        pointer.push(u8::from_str_radix(digits, 16).ok()?);
        pointer.extend(rest.bytes());
    }
    root.pointer(str::from_utf8(&pointer).ok()?)
}
