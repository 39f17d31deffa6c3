//! From an Avro schema's JSON to its types, and to its canonical JSON along the way.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::defaults::{self, Defaults};
use super::text::arrange;
use super::{Avro, Enum, Field, Logical, Name, Record, Shape, Type, TypeId, split_name};
use crate::record::schemas::{NAME_BYTES_MAX, SchemaError, Source, refuse};

type Object = Map<String, Value>;
type Parsed<T> = Result<T, SchemaError>;

/// It recurses as deep as the JSON is, which `serde_json` bounds. Each method leaves its JSON in canonical form.
#[derive(Default)]
struct Parser {
    schema: Avro,
    names: HashMap<String, TypeId>,
    defaults: Defaults,
}

impl Avro {
    /// Also gives the canonical text.
    pub fn compile(text: &str, references: &[Source]) -> Parsed<(Avro, String)> {
        let (mut parser, mut seen) = (Parser::default(), HashSet::new());
        for source in references.iter().filter(|source| seen.insert(source.text)) {
            parser.document(source.text).map_err(|error| error.within(source))?;
        }
        let canonical = parser.document(text)?.to_string();
        defaults::encode_all(&mut parser.schema, &parser.defaults)?;
        Ok((parser.schema, canonical))
    }
}

impl Parser {
    fn document(&mut self, text: &str) -> Parsed<Value> {
        let mut json = serde_json::from_str(text)?;
        self.schema.root = self.any(&mut json, "")?;
        Ok(json)
    }

    fn any(&mut self, json: &mut Value, space: &str) -> Parsed<TypeId> {
        match json {
            Value::String(name) => self.mention(name, space),
            Value::Array(branches) => self.union(branches, space),
            Value::Object(object) => {
                let id = self.object(object, space)?;
                arrange(object, false);
                if object.len() == 1 {
                    *json = object["type"].take();
                }
                Ok(id)
            }
            _ => refuse!("a type is a name, an object or an array, and not {json}"),
        }
    }

    fn mention(&mut self, name: &mut String, space: &str) -> Parsed<TypeId> {
        if let Some(shape) = primitive(name) {
            return Ok(self.add(shape, None));
        }
        let Some(&id) = self.names.get(&qualify(name, space)?).or_else(|| self.names.get(name.as_str())) else {
            refuse!("there is no type {name:?}; define it before it is used, or add a reference to it");
        };
        let full = self.schema[id].title();
        let (its_space, short) = split_name(full);
        *name = if its_space == space && primitive(short).is_none() { short } else { full }.to_owned();
        Ok(id)
    }

    fn union(&mut self, branches: &mut [Value], space: &str) -> Parsed<TypeId> {
        let ids = branches.iter_mut().map(|branch| self.any(branch, space)).collect::<Parsed<Vec<_>>>()?;
        let mut seen = HashSet::new();
        for branch in ids.iter().map(|&id| &self.schema[id]) {
            if let Shape::Union(_) = branch.shape {
                refuse!("a union cannot hold a union");
            } else if !seen.insert((branch.name.is_some(), branch.title())) {
                refuse!("a union has {:?} twice", branch.title());
            }
        }
        Ok(self.add(Shape::Union(ids), None))
    }

    fn object(&mut self, object: &mut Object, space: &str) -> Parsed<TypeId> {
        let mut word = text(object, "type", "a type")?.to_owned();
        let id = match word.as_str() {
            "record" | "error" => return self.record(object, space),
            "enum" => self.define(Shape::Enum(Box::new(symbols(object)?)), object, space)?,
            "fixed" => match object.get("size").and_then(Value::as_u64).and_then(|size| u32::try_from(size).ok()) {
                Some(size) => self.define(Shape::Fixed(size as usize), object, space)?,
                None => refuse!("a fixed needs a \"size\", in bytes"),
            },
            "array" => {
                self.any(needed(object, "items", "an array")?, space).map(|it| self.add(Shape::Array(it), None))?
            }
            "map" => self.any(needed(object, "values", "a map")?, space).map(|it| self.add(Shape::Map(it), None))?,
            _ => match primitive(&word) {
                Some(shape) => self.add(shape, None),
                None => {
                    let id = self.mention(&mut word, space)?;
                    *object = Object::from_iter([("type".to_owned(), word.into())]);
                    return Ok(id);
                }
            },
        };
        self.schema.types[id.0].logical = logical(object, &self.schema[id].shape);
        Ok(id)
    }

    fn record(&mut self, object: &mut Object, space: &str) -> Parsed<TypeId> {
        // Named first, since its fields may mention it.
        let id = self.define(Shape::Record(Box::default()), object, space)?;
        let (title, mut record) = (self.schema[id].title().to_owned(), Record::default());
        let Some(Value::Array(fields)) = object.get_mut("fields") else {
            refuse!("the record {title} needs \"fields\", an array");
        };
        for (place, field) in fields.iter_mut().enumerate() {
            let Value::Object(field) = field else { refuse!("each field of {title} must be an object") };
            let name = identifier(text(field, "name", "a field")?)?.to_owned();
            let of = self.any(needed(field, "type", "a field")?, split_name(&title).0)?;
            if record.places.insert(name.clone(), place).is_some() {
                refuse!("the record {title} has the field {name:?} twice");
            }
            self.defaults.extend(field.get("default").map(|default| ((id.0, place), default.clone())));
            record.fields.push(Field { name, aliases: names(field, "aliases")?, of, default: None });
            arrange(field, true);
        }
        self.schema.types[id.0].shape = Shape::Record(Box::new(record));
        Ok(id)
    }

    fn define(&mut self, shape: Shape, object: &mut Object, space: &str) -> Parsed<TypeId> {
        let stated_space = object.get("namespace").and_then(Value::as_str);
        let full = qualify(text(object, "name", shape.word())?, stated_space.unwrap_or(space))?;
        let (own_space, short) = split_name(&full);
        if primitive(&full).is_some() || self.names.contains_key(&full) {
            refuse!("the type {full} is defined twice");
        }
        let aliases = names(object, "aliases")?.iter().map(|it| qualify(it, own_space)).collect::<Parsed<_>>()?;
        object.insert("name".into(), identifier(short)?.into());
        match own_space == space {
            true => object.shift_remove("namespace"),
            false => object.insert("namespace".into(), own_space.into()),
        };
        let id = self.add(shape, Some(Box::new(Name { full: full.clone(), aliases })));
        self.names.insert(full, id);
        Ok(id)
    }

    fn add(&mut self, shape: Shape, name: Option<Box<Name>>) -> TypeId {
        self.schema.types.push(Type { shape, name, logical: None });
        TypeId(self.schema.types.len() - 1)
    }
}

pub fn primitive(word: &str) -> Option<Shape> {
    use Shape::{Boolean, Bytes, Double, Float, Int, Long, Null, String};
    [Null, Boolean, Int, Long, Float, Double, Bytes, String].into_iter().find(|shape| shape.word() == word)
}

fn symbols(object: &Object) -> Parsed<Enum> {
    if !object.contains_key("symbols") {
        refuse!("an enum needs \"symbols\"");
    }
    let (symbols, mut places) = (names(object, "symbols")?, HashMap::new());
    for (place, symbol) in symbols.iter().enumerate() {
        if places.insert(identifier(symbol)?.to_owned(), place).is_some() {
            refuse!("an enum has the symbol {symbol:?} twice");
        }
    }
    let default = object.get("default").filter(|default| !default.is_null());
    if let Some(default) = default.filter(|it| !it.as_str().is_some_and(|symbol| places.contains_key(symbol))) {
        refuse!("an enum's default {default} is none of its symbols");
    }
    Ok(Enum { symbols, places, has_default: default.is_some() })
}

/// One that is unknown, or does not suit the shape, is ignored, as the specification asks.
fn logical(object: &Object, shape: &Shape) -> Option<Logical> {
    let word = object.get("logicalType")?.as_str()?;
    let (stem, unit) = word.rsplit_once('-').unwrap_or((word, ""));
    let units = [("millis", 1_000_000), ("micros", 1_000), ("nanos", 1)];
    let unit_nanos = units.into_iter().find_map(|(name, nanos)| (name == unit).then_some(nanos));
    Some(match (stem, unit, shape) {
        ("decimal", "", Shape::Bytes | Shape::Fixed(_)) => {
            let (precision, scale) = (object.get("precision")?.as_i64()?, object.get("scale"));
            let scale = scale.map_or(Some(0), Value::as_i64).filter(|scale| (0..=precision).contains(scale))?;
            Logical::Decimal { scale }
        }
        ("uuid", "", Shape::Fixed(16)) => Logical::Uuid,
        ("duration", "", Shape::Fixed(12)) => Logical::Duration,
        ("date", "", Shape::Int) => Logical::Date,
        ("time", "millis", Shape::Int) | ("time", "micros", Shape::Long) => Logical::Time { unit_nanos: unit_nanos? },
        ("timestamp", _, Shape::Long) => Logical::Timestamp { unit_nanos: unit_nanos?, zone: "Z" },
        ("local-timestamp", _, Shape::Long) => Logical::Timestamp { unit_nanos: unit_nanos?, zone: "" },
        _ => return None,
    })
}

fn qualify(name: &str, space: &str) -> Parsed<String> {
    let (space, short) = name.rsplit_once('.').unwrap_or((space, name));
    if space.len() + short.len() >= NAME_BYTES_MAX {
        refuse!("a name with its namespace has at most {NAME_BYTES_MAX} bytes");
    }
    Ok(if space.is_empty() { short.to_owned() } else { format!("{space}.{short}") })
}

fn identifier(name: &str) -> Parsed<&str> {
    let starts_well = name.starts_with(|first: char| first.is_alphabetic() || first == '_');
    if !starts_well || name.len() > NAME_BYTES_MAX || !name.chars().all(|it| it.is_alphanumeric() || it == '_') {
        refuse!("a name has up to {NAME_BYTES_MAX} letters, digits and _, and no digit first, unlike {name:?}");
    }
    Ok(name)
}

fn needed<'a>(object: &'a mut Object, key: &str, owner: &str) -> Parsed<&'a mut Value> {
    object.get_mut(key).ok_or_else(|| SchemaError::new(format!("{owner} needs {key:?}")))
}

fn text<'a>(object: &'a Object, key: &str, owner: &str) -> Parsed<&'a str> {
    object.get(key).and_then(Value::as_str).ok_or_else(|| SchemaError::new(format!("{owner} needs {key:?}, a string")))
}

fn names(object: &Object, key: &str) -> Parsed<Vec<String>> {
    let name = |json: &Value| json.as_str().filter(|name| name.len() <= NAME_BYTES_MAX).map(str::to_owned);
    let names = object.get(key).map_or(Some(Vec::new()), |json| json.as_array()?.iter().map(name).collect());
    names.ok_or_else(|| SchemaError::new(format!("{key:?} must be an array of names")))
}
