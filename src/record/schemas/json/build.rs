//! From a JSON Schema's text to its nodes. It goes through a queue, so no chain of `$ref`s needs a deep stack.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value};

use super::keywords::{LIMITS, OPAQUE};
use super::locate::{Documents, Spot};
use super::{JsonSchema, Node, NodeId, Type};
use crate::record::schemas::effort::Effort;
use crate::record::schemas::{SchemaError, Source, refuse};

const NODES_MAX: usize = 50_000;
/// Of the values that nodes keep as text. One may be within another, and so be kept many times.
const QUOTED_BYTES_MAX: usize = 8 << 20;

type Object = Map<String, Value>;
type Built<T> = Result<T, SchemaError>;

struct Builder<'a> {
    documents: Documents<'a>,
    /// What each node is made from.
    spots: Vec<Spot<'a>>,
    ids: HashMap<*const Value, NodeId>,
    /// That of the node in hand.
    document: usize,
    quoted_bytes: Effort,
}

impl JsonSchema {
    /// Also gives the canonical text.
    pub fn compile(text: &str, references: &[Source]) -> Built<(JsonSchema, String)> {
        let root: Value = serde_json::from_str(text)?;
        let (canonical, mut named) = (root.to_string(), vec![("", root)]);
        for source in references {
            let json = serde_json::from_str(source.text).map_err(|error| SchemaError::from(error).within(source))?;
            named.push((source.name, json));
        }
        // Equal values then have equal texts.
        named.iter_mut().for_each(|(_, json)| json.sort_all_objects());
        let (documents, quoted_bytes) = (Documents::new(&named), Effort(QUOTED_BYTES_MAX));
        let spots = vec![(0, &Value::Bool(true))];
        let mut builder = Builder { documents, spots, ids: HashMap::new(), document: 0, quoted_bytes };
        let (root, mut nodes) = (builder.intern((0, &named[0].1))?, Vec::new());
        while let Some(&(document, json)) = builder.spots.get(nodes.len()) {
            builder.document = document;
            nodes.push(match json {
                Value::Object(object) => builder.node(object)?,
                Value::Bool(allows) => Node { types: (!allows).then(Vec::new), ..Node::default() },
                _ => refuse!("a schema is an object, true or false, and not {json}"),
            });
        }
        let has_defaults = nodes.iter().any(|node| node.default.is_some());
        Ok((JsonSchema { nodes, root, has_defaults }, canonical))
    }
}

impl<'a> Builder<'a> {
    fn node(&mut self, object: &'a Object) -> Built<Node> {
        let mut node = Node { limits: limits(object)?, ..Node::default() };
        let has = |keys: &[&str]| keys.iter().any(|key| object.contains_key(*key));
        let stands_alone = !has(&["$ref", "allOf", "anyOf", "oneOf", "if", "dependentSchemas", "additionalProperties"]);
        for (key, json) in object {
            match (key.as_str(), json) {
                ("type", _) => node.types = Some(types(json)?),
                ("$ref", Value::String(reference)) => node.parts.push(self.follow(reference)?),
                ("allOf", Value::Array(all)) => node.parts.extend(self.each(all)?),
                ("anyOf" | "oneOf", Value::Array(all)) => node.choices.push(self.each(all)?),
                ("not", _) => node.not = Some(self.child(json)?),
                ("const", _) => node.values = Some(self.values(std::slice::from_ref(json))?),
                ("enum", Value::Array(_)) if has(&["const"]) => {}
                ("enum", Value::Array(all)) => node.values = Some(self.values(all)?),
                ("pattern", Value::String(pattern)) => node.pattern = Some(pattern.clone()),
                ("properties", Value::Object(all)) => node.properties = self.each_named(all)?,
                ("patternProperties", Value::Object(all)) => node.pattern_properties = self.each_named(all)?,
                ("additionalProperties", _) => node.other_properties = self.child(json)?,
                ("unevaluatedProperties", _) if stands_alone => node.other_properties = self.child(json)?,
                ("required", Value::Array(all)) => node.required = names(key, all)?.into_iter().collect(),
                ("dependencies" | "dependentRequired", Value::Object(all)) if all.values().all(Value::is_array) => {
                    for (name, needed) in all.iter().filter_map(|(name, needed)| Some((name, needed.as_array()?))) {
                        self.quoted_bytes.spend(name.len() * needed.len())?;
                        node.dependents.extend(names(key, needed)?.into_iter().map(|it| (name.clone(), it)));
                    }
                }
                ("items" | "prefixItems", Value::Array(all)) => node.first_items = self.each(all)?,
                ("items", _) => node.other_items = self.child(json)?,
                ("additionalItems", _) if object.get("items").is_some_and(Value::is_array) => {
                    node.other_items = self.child(json)?;
                }
                ("uniqueItems", Value::Bool(is_so)) => node.has_unique_items = *is_so,
                ("default", _) => node.default = Some(self.quote(json)?),
                ("$ref" | "pattern", _) => refuse!("{key:?} must be a string"),
                ("allOf" | "anyOf" | "oneOf" | "enum" | "required" | "prefixItems", _) => {
                    refuse!("{key:?} must be an array")
                }
                ("properties" | "patternProperties" | "dependentRequired", _) => refuse!("{key:?} is malformed"),
                _ => {
                    if let Some(&keyword) = OPAQUE.iter().find(|keyword| *keyword == key) {
                        node.opaque.insert(keyword, (self.quote(json)?, self.targets(json)?));
                    }
                }
            }
        }
        if let Some(values) = &node.values {
            let is_among = |of: &Type| node.admits(*of) && values.values().any(|it| it == of);
            node.types = Some(Type::ALL.into_iter().filter(is_among).collect());
        }
        Ok(node)
    }

    fn intern(&mut self, spot: Spot<'a>) -> Built<NodeId> {
        if spot.1.as_bool() == Some(true) || spot.1.as_object().is_some_and(Map::is_empty) {
            return Ok(NodeId::ANY);
        } else if self.spots.len() > NODES_MAX {
            refuse!("the schema has more than {NODES_MAX} subschemas");
        }
        Ok(*self.ids.entry(std::ptr::from_ref(spot.1)).or_insert_with(|| {
            self.spots.push(spot);
            NodeId(self.spots.len() - 1)
        }))
    }

    fn child(&mut self, json: &'a Value) -> Built<NodeId> {
        self.intern((self.document, json))
    }

    fn each(&mut self, all: &'a [Value]) -> Built<Vec<NodeId>> {
        all.iter().map(|json| self.child(json)).collect()
    }

    fn each_named(&mut self, all: &'a Object) -> Built<BTreeMap<String, NodeId>> {
        all.iter().map(|(name, json)| Ok((name.clone(), self.child(json)?))).collect()
    }

    fn follow(&mut self, reference: &str) -> Built<NodeId> {
        match self.documents.find(self.document, reference) {
            Some(spot) => self.intern(spot),
            None => {
                refuse!("nothing is fetched, and neither the schema nor its references have the $ref {reference:?}")
            }
        }
    }

    /// Of all the `$ref`s within a value.
    fn targets(&mut self, json: &Value) -> Built<Vec<NodeId>> {
        let (mut targets, mut due) = (Vec::new(), vec![json]);
        while let Some(json) = due.pop() {
            if let Some(reference) = json.get("$ref").and_then(Value::as_str) {
                targets.push(self.follow(reference)?);
            }
            due.extend(json.as_array().into_iter().flatten().chain(json.as_object().into_iter().flat_map(Map::values)));
        }
        Ok(targets)
    }

    fn values(&mut self, all: &[Value]) -> Built<BTreeMap<String, Type>> {
        all.iter().map(|value| Ok((self.quote(value)?, Type::of(value)))).collect()
    }

    fn quote(&mut self, json: &Value) -> Built<String> {
        let text = json.to_string();
        self.quoted_bytes.spend(text.len())?;
        Ok(text)
    }
}

fn types(json: &Value) -> Built<Vec<Type>> {
    let words = json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice);
    let is_named = |of: Type| words.iter().any(|word| word == of.word());
    if let Some(unknown) = words.iter().find(|word| Type::ALL.iter().all(|of| **word != of.word())) {
        refuse!("there is no type {unknown}");
    }
    Ok(Type::ALL.into_iter().filter(|&of| is_named(of) || of == Type::Integer && is_named(Type::Fraction)).collect())
}

fn limits(object: &Object) -> Built<BTreeMap<&'static str, f64>> {
    let mut limits = BTreeMap::new();
    for (keyword, json) in LIMITS.into_iter().filter_map(|keyword| Some((keyword, object.get(keyword)?))) {
        // In draft 4 these say whether the plain limit is exclusive.
        let plain = match keyword {
            "exclusiveMinimum" if json.is_boolean() => "minimum",
            "exclusiveMaximum" if json.is_boolean() => "maximum",
            _ => {
                let Some(limit) = json.as_f64() else { refuse!("{keyword:?} must be a number") };
                limits.insert(keyword, limit);
                continue;
            }
        };
        limits.extend(object.get(plain).and_then(Value::as_f64).filter(|_| json == true).map(|it| (keyword, it)));
    }
    Ok(limits)
}

fn names(keyword: &str, all: &[Value]) -> Built<Vec<String>> {
    let names = all.iter().map(|name| name.as_str().map(str::to_owned)).collect::<Option<_>>();
    names.ok_or_else(|| SchemaError::new(format!("{keyword:?} must list strings")))
}
