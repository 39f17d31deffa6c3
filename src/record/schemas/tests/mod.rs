mod avro;
mod hostile;
mod json;
mod protobuf;

use std::sync::Arc;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::output::{Flaw, Output};
use super::*;
use crate::cluster::catalog::schemas::{
    Fingerprint, Registration, Schema as Stored, SchemaChange, SchemaId, Schemas, Subject, VersionNumber,
};

pub fn guid(id: u32) -> Uuid {
    Uuid::from_u128(id.into())
}

/// Each is the next version of its subject, and their ids count from 1.
pub fn registry(versions: &[(&str, Kind, &str)]) -> Schemas {
    let mut schemas = Schemas::default();
    for (&(subject, kind, text), number) in versions.iter().zip(1..) {
        let (id, fingerprint) = (SchemaId(number), Fingerprint(Uuid::from_slice(&Sha256::digest(text)[..16]).unwrap()));
        let stored = Stored { id, guid: guid(number), fingerprint, kind, text: text.into(), references: Vec::new() };
        schemas.apply(SchemaChange::PutSchema(Arc::new(stored)));
        let (subject, registration) = (Subject::new(subject).unwrap(), Registration { id, deleted: false });
        schemas.apply(SchemaChange::PutVersion(subject, VersionNumber(number), registration));
    }
    schemas
}

fn attempt(kind: Kind, text: &str, references: &[(&str, &str)]) -> Result<Schema, SchemaError> {
    Schema::compile(kind, text, &Vec::from_iter(references.iter().map(|&(name, text)| Source { name, text })))
}

/// Also checks that its standard forms compile to themselves, and that each reads the other.
#[track_caller]
fn compile(kind: Kind, text: &str, references: &[(&str, &str)]) -> Schema {
    let must = |text: &str| attempt(kind, text, references).unwrap_or_else(|error| panic!("{error} in {text}"));
    let schema = must(text);
    assert_eq!(must(schema.canonical()).canonical(), schema.canonical());
    assert!(schema.serialized().is_none_or(|serialized| must(&serialized).canonical() == schema.canonical()));
    let normal = must(&schema.normalized());
    assert_eq!(normal.normalized(), schema.normalized());
    assert_eq!([normal.obstacles_to_reading(&schema), schema.obstacles_to_reading(&normal)].concat(), [""; 0]);
    schema
}

#[track_caller]
fn assert_refused(kind: Kind, text: &str, references: &[(&str, &str)], reason: &str) {
    let Err(error) = attempt(kind, text, references) else { panic!("{} compiles", clip(text, 200)) };
    assert!(error.0.contains(reason), "{error}, and not {reason:?}, for {}", clip(text, 200));
}

/// An empty `reason` means that there is none.
#[track_caller]
fn assert_obstacle(kind: Kind, reader: &str, writer: &str, reason: &str) {
    let found = compile(kind, reader, &[]).obstacles_to_reading(&compile(kind, writer, &[])).join("; ");
    assert!(found.contains(reason) && found.is_empty() == reason.is_empty(), "{found:?} for {reader} reading {writer}");
}

fn decode(writer: &Schema, latest: Option<&Schema>, bytes: &[u8]) -> Result<String, Flaw> {
    let mut output = Output::new();
    writer.decode(None, bytes, latest, &mut output)?;
    Ok(String::from_utf8(output.into_bytes()).unwrap())
}

#[test]
fn the_cache_keeps_what_was_used_last_and_no_more_than_its_room() {
    let schemas = registry(&["\"int\"", "\"long\"", "\"null\""].map(|text| ("s", Kind::Avro, text)));
    let cache = cache::Cache::with_room(10_000);
    let get = |id| cache.get(&schemas, schemas.by_id(SchemaId(id)).unwrap()).unwrap();
    let [first, second, _, _] = [1, 2, 1, 3].map(get);
    assert!(Arc::ptr_eq(&first, &get(1)) && !Arc::ptr_eq(&second, &get(2)));
    let other = registry(&[("s", Kind::Json, "{}")]);
    assert_eq!(cache.get(&other, other.by_id(SchemaId(1)).unwrap()).unwrap().kind(), Kind::Json);
}

#[test]
fn dates_agree_with_the_calendar() {
    let (mut year, mut month, mut day) = (1599, 1, 1);
    for days in -135_505..160_000 {
        assert_eq!(notation::date(days).unwrap(), format!("{year}-{month:02}-{day:02}"));
        let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let last = [31, 28 + i32::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month - 1];
        (year, month, day) = if day < last { (year, month, day + 1) } else { (year + month / 12, month % 12 + 1, 1) };
    }
    assert_eq!([-719_162, 2_932_896].map(|days| notation::date(days).unwrap()), ["0001-01-01", "9999-12-31"]);
    assert_eq!(notation::timestamp(-1_000_000, "Z").unwrap(), "1969-12-31T23:59:59.999Z");
    assert_eq!([-1_500_000_000, 0, 1].map(notation::duration), ["-1.500s", "0s", "0.000000001s"]);
}

#[test]
fn decimals_keep_every_digit() {
    let write = |unscaled: i128, scale| notation::decimal(&unscaled.to_be_bytes(), scale).unwrap();
    assert_eq!([write(1999, 2), write(-5, 3), write(0, 0), write(-256, -2)], ["19.99", "-0.005", "0", "-256e2"]);
    assert_eq!([write(i128::MIN, 0), write(i128::MAX, 0)], [i128::MIN.to_string(), i128::MAX.to_string()]);
    assert_eq!([notation::decimal(&[1; 65], 0), notation::decimal(&[1], i64::MIN)], [None, None]);
}
