//! Compares the keywords that hold no subschema.

use super::{Node, Type};
use crate::record::schemas::clip;

pub const QUOTED_BYTES_MAX: usize = 64;

pub const LIMITS: [&str; 11] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
];

/// A reader that has one of these reads only a writer that has the same.
pub const OPAQUE: [&str; 13] = [
    "if",
    "then",
    "else",
    "contains",
    "minContains",
    "maxContains",
    "propertyNames",
    "dependencies",
    "dependentSchemas",
    "unevaluatedProperties",
    "unevaluatedItems",
    "$dynamicRef",
    "$recursiveRef",
];

/// What the `reader` forbids of the `writer`'s values of one type.
pub fn narrowing(reader: &Node, writer: &Node, of: Type) -> Option<String> {
    if !reader.admits(of) {
        return Some(format!("the writer allows the type {}, and the reader does not", of.word()));
    }
    match (&reader.values, &writer.values) {
        (Some(own), Some(theirs)) => {
            if let Some((value, _)) = theirs.iter().find(|(value, it)| **it == of && !own.contains_key(*value)) {
                return Some(format!("the reader's enum lacks {}", clip(value, QUOTED_BYTES_MAX)));
            }
        }
        (Some(_), None) if of != Type::Null => return Some("the reader has an enum, and the writer has none".into()),
        _ => {}
    }
    let is_narrower = |keyword: &&str| reader.limits.get(keyword).is_some_and(|&it| !keeps_within(writer, keyword, it));
    let limits: &[&str] = match of {
        Type::Integer | Type::Fraction => &LIMITS[..5],
        Type::String => &["minLength", "maxLength"],
        Type::Array => &["minItems", "maxItems"],
        Type::Object => &["minProperties", "maxProperties"],
        Type::Boolean | Type::Null => &[],
    };
    let keyword = limits.iter().copied().find(is_narrower).or(match of {
        Type::String if reader.pattern.is_some() && reader.pattern != writer.pattern => Some("pattern"),
        Type::Array if reader.has_unique_items && !writer.has_unique_items => Some("uniqueItems"),
        Type::Object if !reader.dependents.is_subset(&writer.dependents) => Some("dependentRequired"),
        _ => None,
    });
    keyword.map(|keyword| format!("the reader's {keyword} is new, or allows less than the writer's"))
}

/// The steps that [`narrowing`] may take over a node.
pub fn steps(node: &Node) -> usize {
    let values = node.values.iter().flat_map(|values| values.keys());
    let texts = values.chain(&node.pattern).chain(&node.required).chain(node.opaque.values().map(|(text, _)| text));
    let pairs = node.dependents.iter().flat_map(|(name, needed)| [name, needed]);
    let names = node.properties.keys().chain(node.pattern_properties.keys());
    texts.chain(pairs).chain(names).map(|text| 1 + text.len() / 256).sum()
}

fn keeps_within(writer: &Node, keyword: &str, limit: f64) -> bool {
    let holds = |keyword, test: fn(&f64, &f64) -> bool| writer.limits.get(keyword).is_some_and(|it| test(it, &limit));
    match keyword {
        "minimum" => holds("minimum", f64::ge) || holds("exclusiveMinimum", f64::ge),
        "maximum" => holds("maximum", f64::le) || holds("exclusiveMaximum", f64::le),
        "exclusiveMinimum" => holds("minimum", f64::gt) || holds("exclusiveMinimum", f64::ge),
        "exclusiveMaximum" => holds("maximum", f64::lt) || holds("exclusiveMaximum", f64::le),
        "multipleOf" => holds(keyword, |theirs, own| {
            let times = theirs / own;
            theirs == own || times.round() >= 1.0 && (times - times.round()).abs() < 1e-9
        }),
        _ if keyword.starts_with("min") => limit <= 0.0 || holds(keyword, f64::ge),
        _ => holds(keyword, f64::le),
    }
}
