//! JSON Schemas of any draft, as a flat list of what each subschema demands. A `$ref` is never fetched.

mod build;
mod compare;
mod complete;
mod keywords;
mod locate;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

pub use self::compare::compare;

pub struct JsonSchema {
    nodes: Vec<Node>,
    root: NodeId,
    has_defaults: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct NodeId(usize);

/// The default allows any value.
#[derive(Default)]
struct Node {
    /// `None` for all.
    types: Option<Vec<Type>>,
    /// Of `enum` and `const`, as text.
    values: Option<BTreeMap<String, Type>>,
    /// Of `allOf` and `$ref`.
    parts: Vec<NodeId>,
    /// Of `anyOf` and `oneOf`.
    choices: Vec<Vec<NodeId>>,
    not: Option<NodeId>,
    /// By keyword: those that are numbers.
    limits: BTreeMap<&'static str, f64>,
    pattern: Option<String>,
    properties: BTreeMap<String, NodeId>,
    pattern_properties: BTreeMap<String, NodeId>,
    other_properties: NodeId,
    required: BTreeSet<String>,
    /// The properties that one requires, if it is present.
    dependents: BTreeSet<(String, String)>,
    first_items: Vec<NodeId>,
    other_items: NodeId,
    has_unique_items: bool,
    /// By keyword: those that are only told apart by their text, with what the `$ref`s in that lead to.
    opaque: BTreeMap<&'static str, (String, Vec<NodeId>)>,
    /// As text.
    default: Option<String>,
}

/// Every value is of exactly one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Type {
    Object,
    Array,
    String,
    Integer,
    Fraction,
    Boolean,
    Null,
}

impl NodeId {
    /// Of the schema `true`.
    const ANY: NodeId = NodeId(0);
}

impl Node {
    fn admits(&self, of: Type) -> bool {
        self.types.as_ref().is_none_or(|types| types.contains(&of))
    }
}

impl Type {
    const ALL: [Type; 7] =
        [Type::Object, Type::Array, Type::String, Type::Integer, Type::Fraction, Type::Boolean, Type::Null];

    fn of(value: &Value) -> Type {
        match value {
            Value::Null => Type::Null,
            Value::Bool(_) => Type::Boolean,
            Value::Number(number) if number.as_f64().is_some_and(|it| it.fract() == 0.0) => Type::Integer,
            Value::Number(_) => Type::Fraction,
            Value::String(_) => Type::String,
            Value::Array(_) => Type::Array,
            Value::Object(_) => Type::Object,
        }
    }

    fn word(self) -> &'static str {
        match self {
            Type::Object => "object",
            Type::Array => "array",
            Type::String => "string",
            Type::Integer => "integer",
            Type::Fraction => "number",
            Type::Boolean => "boolean",
            Type::Null => "null",
        }
    }
}

pub fn normalize(canonical: &str) -> Option<String> {
    let mut json: Value = serde_json::from_str(canonical).ok()?;
    json.sort_all_objects();
    Some(json.to_string())
}
