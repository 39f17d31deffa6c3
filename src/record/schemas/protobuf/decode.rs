//! From Protobuf's encoding straight to JSON, with every field present.
//!
//! The writer's schema says what is there, and all of that is kept. Where the latest schema has a type of the same
//! name, it adds its new fields and its new names.

use std::collections::{BTreeMap, HashMap};
use std::slice;

use prost::encoding::WireType;
use prost_reflect::{DescriptorPool, FieldDescriptor, Kind, MessageDescriptor, Value};

use super::Protobuf;
use super::compare::is_same_encoding;
use super::wire::{self, Entry, Fields, MISMATCH, Wire};
use crate::record::schemas::notation::{self, SECOND_NANOS};
use crate::record::schemas::output::{Flaw, Output, utf8};
use crate::record::schemas::varint::{Cursor, unzigzag};

/// It recurses a few times at most for each level of the output, which bounds those.
struct Decoder<'a> {
    latest: Option<&'a DescriptorPool>,
    output: &'a mut Output,
}

pub fn decode(
    of: &MessageDescriptor,
    bytes: &[u8],
    latest: Option<&Protobuf>,
    output: &mut Output,
) -> Result<(), Flaw> {
    let mut decoder = Decoder { latest: latest.map(|latest| latest.0.parent_pool()), output };
    decoder.message(of, &[Entry { number: 0, place: 0, wire: Wire::Bytes(bytes) }])
}

impl Decoder<'_> {
    fn message(&mut self, of: &MessageDescriptor, parts: &[Entry]) -> Result<(), Flaw> {
        let fields = Fields::scan(parts, self.output)?;
        let nanos = || Ok::<_, Flaw>(i128::from(fields.integer(1)?) * SECOND_NANOS + i128::from(fields.integer(2)?));
        match (of.parent_file().name(), of.name(), of.get_field(1)) {
            ("google/protobuf/timestamp.proto", ..) => {
                let text = notation::timestamp(nanos()?, "Z");
                self.output.string(&text.ok_or(Flaw::Invalid("a timestamp is outside the years 1 to 9999"))?)
            }
            ("google/protobuf/duration.proto", ..) => self.output.string(&notation::duration(nanos()?)),
            ("google/protobuf/struct.proto", "Value", _) => {
                match fields.last().and_then(|last| of.get_field(last.number)).filter(|field| field.number() > 1) {
                    Some(field) => self.single(&field.kind(), fields.of(field.number())),
                    None => self.output.raw("null"),
                }
            }
            ("google/protobuf/wrappers.proto" | "google/protobuf/struct.proto", _, Some(only)) => {
                self.field(&only, fields.of(1))
            }
            _ if of.full_name() == "confluent.type.Decimal" => {
                self.output.decimal(fields.bytes(1)?, (fields.integer(3)? as i32).into())
            }
            _ => self.object(of, &fields),
        }
    }

    fn object(&mut self, of: &MessageDescriptor, fields: &Fields) -> Result<(), Flaw> {
        let newer = self.latest.and_then(|latest| latest.get_message_by_name(of.full_name()));
        // A name that the writer uses keeps its meaning.
        let is_free = |field: &FieldDescriptor| of.get_field_by_name(field.name()).is_none();
        let oneof_and_place = |field: &FieldDescriptor| {
            let place = fields.of(field.number()).last()?.place;
            Some((field.field_descriptor_proto().oneof_index?, place))
        };
        // Of a oneof's fields, the one that came last is set.
        let mut chosen = HashMap::new();
        for (oneof, place) in of.fields().filter_map(|field| oneof_and_place(&field)) {
            chosen.entry(oneof).and_modify(|last: &mut u32| *last = place.max(*last)).or_insert(place);
        }
        self.output.open('{')?;
        for field in of.fields() {
            let heir = newer.as_ref().and_then(|newer| newer.get_field(field.number()));
            let renamed = heir.filter(|heir| is_free(heir) && inherits(heir, &field));
            self.output.key(renamed.as_ref().unwrap_or(&field).name())?;
            let has_lost = oneof_and_place(&field).is_some_and(|(oneof, place)| chosen[&oneof] != place);
            self.field(&field, if has_lost { &[] } else { fields.of(field.number()) })?;
        }
        for field in newer.iter().flat_map(MessageDescriptor::fields) {
            self.output.spend(1)?;
            if is_free(&field) && !of.get_field(field.number()).is_some_and(|old| inherits(&field, &old)) {
                self.output.key(field.name())?;
                self.field(&field, &[])?;
            }
        }
        self.output.close('}')
    }

    fn field(&mut self, field: &FieldDescriptor, entries: &[Entry]) -> Result<(), Flaw> {
        let kind = field.kind();
        if let Some(entry) = kind.as_message().filter(|_| field.is_map()) {
            self.map(entry, entries)
        } else if field.is_list() {
            self.list(&kind, entries)
        } else if !entries.is_empty() || !field.supports_presence() {
            self.single(&kind, entries)
        } else if field.field_descriptor_proto().default_value.is_some() && field.containing_oneof().is_none() {
            self.stated_default(&kind, field.default_value())
        } else {
            self.output.raw("null")
        }
    }

    fn list(&mut self, kind: &Kind, entries: &[Entry]) -> Result<(), Flaw> {
        self.output.open('[')?;
        for entry in entries {
            match entry.wire {
                Wire::Bytes(packed) if kind.wire_type() != WireType::LengthDelimited => {
                    let mut items = Cursor(packed);
                    while !items.0.is_empty() {
                        self.scalar(kind, wire::read(&mut items, kind.wire_type() as u64)?)?;
                    }
                }
                _ => self.single(kind, slice::from_ref(entry))?,
            }
        }
        self.output.close(']')
    }

    fn map(&mut self, entry: &MessageDescriptor, entries: &[Entry]) -> Result<(), Flaw> {
        let (key, value) = entry.get_field(1).zip(entry.get_field(2)).ok_or(MISMATCH)?;
        let (key, value, mut by_key) = (key.kind(), value.kind(), BTreeMap::new());
        for entry in entries {
            self.output.spend(4)?;
            let fields = Fields::scan(slice::from_ref(entry), self.output)?;
            let wire = fields.of(1).last().map_or(Wire::zero(key.wire_type()), |entry| entry.wire);
            let text = match (&key, wire) {
                (Kind::String, Wire::Bytes(bytes)) => utf8(bytes)?.to_owned(),
                (Kind::Bool, Wire::Varint(number)) => (number != 0).to_string(),
                _ => integer(&key, wire)?.to_string(),
            };
            by_key.insert(text, fields);
        }
        self.output.open('{')?;
        for (key, fields) in by_key {
            self.output.key(&key)?;
            self.single(&value, fields.of(2))?;
        }
        self.output.close('}')
    }

    fn single(&mut self, kind: &Kind, entries: &[Entry]) -> Result<(), Flaw> {
        match kind {
            Kind::Message(message) => self.message(message, entries),
            _ => self.scalar(kind, entries.last().map_or(Wire::zero(kind.wire_type()), |entry| entry.wire)),
        }
    }

    fn scalar(&mut self, kind: &Kind, wire: Wire) -> Result<(), Flaw> {
        match (kind, wire) {
            (Kind::String, Wire::Bytes(bytes)) => self.output.string(utf8(bytes)?),
            (Kind::Bytes, Wire::Bytes(bytes)) => self.output.bytes(bytes),
            (Kind::Bool, Wire::Varint(number)) => self.output.raw(number != 0),
            (Kind::Float, Wire::Fixed32(bits)) => self.output.float(f32::from_bits(bits)),
            (Kind::Double, Wire::Fixed64(bits)) => self.output.float(f64::from_bits(bits)),
            (Kind::Enum(of), Wire::Varint(number)) => {
                let (number, newer) = (number as i32, self.latest.and_then(|it| it.get_enum_by_name(of.full_name())));
                match newer.and_then(|newer| newer.get_value(number)).or_else(|| of.get_value(number)) {
                    Some(value) => self.output.string(value.name()),
                    None => self.output.raw(number),
                }
            }
            _ => self.output.raw(integer(kind, wire)?),
        }
    }

    fn stated_default(&mut self, kind: &Kind, default: Value) -> Result<(), Flaw> {
        match default {
            Value::Bool(it) => self.output.raw(it),
            Value::I32(it) => self.output.raw(it),
            Value::I64(it) => self.output.raw(it),
            Value::U32(it) => self.output.raw(it),
            Value::U64(it) => self.output.raw(it),
            Value::F32(it) => self.output.float(it),
            Value::F64(it) => self.output.float(it),
            Value::String(it) => self.output.string(&it),
            Value::Bytes(it) => self.output.bytes(&it),
            Value::EnumNumber(number) => self.scalar(kind, Wire::Varint(number as u64)),
            Value::Message(_) | Value::List(_) | Value::Map(_) => self.output.raw("null"),
        }
    }
}

/// Whether `heir`, which has the number of `field` in a later version, is that field still.
fn inherits(heir: &FieldDescriptor, field: &FieldDescriptor) -> bool {
    heir.is_list() == field.is_list() && is_same_encoding(&heir.kind(), &field.kind())
}

fn integer(kind: &Kind, wire: Wire) -> Result<i128, Flaw> {
    Ok(match (kind, wire) {
        (Kind::Int32, Wire::Varint(bits)) => (bits as i32).into(),
        (Kind::Uint32, Wire::Varint(bits)) => (bits as u32).into(),
        (Kind::Sint32, Wire::Varint(bits)) => unzigzag((bits as u32).into()).into(),
        (Kind::Sint64, Wire::Varint(bits)) => unzigzag(bits).into(),
        (Kind::Int64, Wire::Varint(bits)) | (Kind::Sfixed64, Wire::Fixed64(bits)) => (bits as i64).into(),
        (Kind::Uint64, Wire::Varint(bits)) | (Kind::Fixed64, Wire::Fixed64(bits)) => bits.into(),
        (Kind::Fixed32, Wire::Fixed32(bits)) => bits.into(),
        (Kind::Sfixed32, Wire::Fixed32(bits)) => (bits as i32).into(),
        _ => return Err(MISMATCH),
    })
}
