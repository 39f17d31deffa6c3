//! Encodes each field's default.
//!
//! One that does not fit its type counts as none. Confluent's registry takes those, so schemas in use have them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Avro, Shape, TypeId};
use crate::record::schemas::effort::{Effort, Spent};
use crate::record::schemas::varint::push_signed;
use crate::record::schemas::{SchemaError, refuse};

/// A record's default takes the fields that it leaves out from their own, so it can double at each level, or never end.
const STEPS_MAX: usize = 2_000_000;
const DEPTH_MAX: usize = 64;

/// By the record's place among the types, and the field's in the record.
pub type Defaults = BTreeMap<(usize, usize), Value>;

struct Encoder<'a> {
    schema: &'a Avro,
    defaults: &'a Defaults,
    effort: &'a mut Effort,
    bytes: Vec<u8>,
}

enum Stop {
    Misfit,
    Spent,
}

pub fn encode_all(schema: &mut Avro, defaults: &Defaults) -> Result<(), SchemaError> {
    let mut effort = Effort(STEPS_MAX);
    for (&(owner, place), json) in defaults {
        let Shape::Record(record) = &schema.types[owner].shape else { continue };
        let (title, field) = (schema.types[owner].title(), &record.fields[place]);
        let mut encoder = Encoder { schema, defaults, effort: &mut effort, bytes: Vec::new() };
        let bytes = match encoder.encode(field.of, json, 0) {
            Ok(()) => encoder.bytes,
            Err(Stop::Misfit) => continue,
            Err(Stop::Spent) => refuse!("the default of {title}.{} expands too far, or holds itself", field.name),
        };
        if let Shape::Record(record) = &mut schema.types[owner].shape {
            record.fields[place].default = Some(bytes);
        }
    }
    Ok(())
}

impl Encoder<'_> {
    fn encode(&mut self, id: TypeId, json: &Value, depth: usize) -> Result<(), Stop> {
        self.effort.spend(if depth > DEPTH_MAX { usize::MAX } else { 1 + json.as_str().map_or(0, str::len) })?;
        let (schema, defaults) = (self.schema, self.defaults);
        match (&schema[id].shape, json) {
            (Shape::Null, Value::Null) => {}
            (Shape::Boolean, Value::Bool(truth)) => self.bytes.push(u8::from(*truth)),
            (Shape::Int, _) => self.long(json.as_i64().filter(|&it| i32::try_from(it).is_ok()).ok_or(Stop::Misfit)?),
            (Shape::Long, _) => self.long(json.as_i64().ok_or(Stop::Misfit)?),
            (Shape::Float, _) => self.bytes.extend((float(json)? as f32).to_le_bytes()),
            (Shape::Double, _) => self.bytes.extend(float(json)?.to_le_bytes()),
            (Shape::String, Value::String(text)) => self.sized(text.as_bytes()),
            (Shape::Bytes, Value::String(text)) => self.sized(&latin1(text)?),
            (&Shape::Fixed(size), Value::String(text)) => {
                self.effort.spend(size)?;
                self.bytes.extend(latin1(text)?.into_iter().chain(std::iter::repeat(0)).take(size));
            }
            (Shape::Enum(symbols), Value::String(text)) => {
                self.long(*symbols.places.get(text).ok_or(Stop::Misfit)? as i64);
            }
            (&Shape::Array(of), Value::Array(items)) => {
                for item in items {
                    self.long(1);
                    self.encode(of, item, depth + 1)?;
                }
                self.long(0);
            }
            (&Shape::Map(of), Value::Object(entries)) => {
                for (key, item) in entries {
                    self.effort.spend(key.len())?;
                    self.long(1);
                    self.sized(key.as_bytes());
                    self.encode(of, item, depth + 1)?;
                }
                self.long(0);
            }
            (Shape::Record(record), Value::Object(given)) => {
                for (place, field) in record.fields.iter().enumerate() {
                    let json = given.get(&field.name).or_else(|| defaults.get(&(id.0, place)));
                    self.encode(field.of, json.ok_or(Stop::Misfit)?, depth + 1)?;
                }
            }
            (Shape::Union(branches), _) => {
                let start = self.bytes.len();
                for (place, &branch) in branches.iter().enumerate() {
                    self.long(place as i64);
                    match self.encode(branch, json, depth + 1) {
                        Err(Stop::Misfit) => self.bytes.truncate(start),
                        done => return done,
                    }
                }
                return Err(Stop::Misfit);
            }
            _ => return Err(Stop::Misfit),
        }
        Ok(())
    }

    fn long(&mut self, number: i64) {
        push_signed(&mut self.bytes, number);
    }

    fn sized(&mut self, bytes: &[u8]) {
        self.long(bytes.len() as i64);
        self.bytes.extend(bytes);
    }
}

/// Those that JSON has no number for are written as strings.
fn float(json: &Value) -> Result<f64, Stop> {
    json.as_f64().or_else(|| json.as_str()?.parse().ok().filter(|it: &f64| !it.is_finite())).ok_or(Stop::Misfit)
}

fn latin1(text: &str) -> Result<Vec<u8>, Stop> {
    text.chars().map(|char| u8::try_from(char).map_err(|_| Stop::Misfit)).collect()
}

impl From<Spent> for Stop {
    fn from(Spent: Spent) -> Stop {
        Stop::Spent
    }
}
