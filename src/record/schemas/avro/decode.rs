//! From Avro's binary encoding straight to JSON.
//!
//! The writer's schema says what is there, and all of that is kept. Wherever the latest schema has a type that reads
//! the writer's, it adds its defaults and its new names.

use uuid::Uuid;

use super::{Avro, Field, Logical, Record, Shape, TypeId};
use crate::record::schemas::notation;
use crate::record::schemas::output::{Flaw, Output, utf8};
use crate::record::schemas::varint::Cursor;

/// It recurses twice at most for each level of the output, which bounds those.
struct Decoder<'a> {
    writer: &'a Avro,
    latest: &'a Avro,
    input: Cursor<'a>,
    output: &'a mut Output,
}

impl Avro {
    pub fn decode(&self, bytes: &[u8], latest: Option<&Avro>, output: &mut Output) -> Result<(), Flaw> {
        let mut decoder = Decoder { writer: self, latest: latest.unwrap_or(self), input: Cursor(bytes), output };
        // Serializers leave out the length of a value that is nothing but bytes.
        if let Shape::Bytes = self[self.root].shape {
            return decoder.bytes(bytes, self[self.root].logical);
        }
        decoder.value(self.root, latest.map(|latest| latest.root))?;
        if decoder.input.0.is_empty() { Ok(()) } else { Err(Flaw::Trailing(decoder.input.0.len())) }
    }
}

impl<'a> Decoder<'a> {
    fn value(&mut self, id: TypeId, wanted: Option<TypeId>) -> Result<(), Flaw> {
        let (writer, latest) = (self.writer, self.latest);
        let written = match &writer[id].shape {
            Shape::Union(branches) => &writer[*self.choose(branches, "a union has no such branch")?],
            _ => &writer[id],
        };
        self.output.spend(wanted.map_or(0, |wanted| latest.branches(&wanted).len()))?;
        let newer = wanted.and_then(|wanted| latest.counterpart(wanted, written)).map(|id| &latest[id]);
        let (logical, newer) = (written.logical.or_else(|| newer?.logical), newer.map(|newer| &newer.shape));
        let inner = if let Some(Shape::Array(inner) | Shape::Map(inner)) = newer { Some(*inner) } else { None };
        match &written.shape {
            Shape::Null => self.output.raw("null"),
            Shape::Boolean => match self.input.fixed()? {
                [byte @ (0 | 1)] => self.output.raw(byte == 1),
                _ => Err(Flaw::Invalid("a boolean is neither 0 nor 1")),
            },
            Shape::Int => match i32::try_from(self.input.signed()?) {
                Ok(number) => self.integer(number.into(), logical),
                Err(_) => Err(Flaw::Invalid("an int has more than 32 bits")),
            },
            Shape::Long => self.input.signed().and_then(|number| self.integer(number, logical)),
            Shape::Float => self.output.float(f32::from_le_bytes(self.input.fixed()?)),
            Shape::Double => self.output.float(f64::from_le_bytes(self.input.fixed()?)),
            Shape::String => self.sized().and_then(|bytes| self.output.string(utf8(bytes)?)),
            Shape::Bytes => match (self.sized()?, newer) {
                (bytes, Some(Shape::String)) if logical.is_none() && utf8(bytes).is_ok() => {
                    self.output.string(utf8(bytes)?)
                }
                (bytes, _) => self.bytes(bytes, logical),
            },
            &Shape::Fixed(size) => self.input.take(size).and_then(|bytes| self.bytes(bytes, logical)),
            Shape::Enum(it) => {
                self.choose(&it.symbols, "an enum has no such symbol").and_then(|it| self.output.string(it))
            }
            &Shape::Array(of) => self.items(['[', ']'], of, inner),
            &Shape::Map(of) => self.items(['{', '}'], of, inner),
            Shape::Record(record) => {
                self.record(record, if let Some(Shape::Record(newer)) = newer { Some(newer) } else { None })
            }
            Shape::Union(_) => Err(Flaw::Invalid("a union holds a union")),
        }
    }

    fn record(&mut self, written: &Record, newer: Option<&Record>) -> Result<(), Flaw> {
        self.output.open('{')?;
        let mut targets: Vec<Option<&Field>> = vec![None; newer.map_or(0, |_| written.fields.len())];
        let mut added = Vec::new();
        for (newer, field) in newer.iter().flat_map(|newer| newer.fields.iter().map(move |field| (newer, field))) {
            self.output.spend(1 + field.aliases.len())?;
            match newer.source(field, written) {
                Some(place) => targets[place] = Some(field),
                None => added.extend(field.default.as_ref().map(|default| (field, default))),
            }
        }
        for (place, field) in written.fields.iter().enumerate() {
            let target = targets.get(place).copied().flatten();
            self.output.key(&target.unwrap_or(field).name)?;
            self.value(field.of, target.map(|target| target.of))?;
        }
        for (field, default) in added {
            self.output.key(&field.name)?;
            let (latest, output) = (self.latest, &mut *self.output);
            Decoder { writer: latest, latest, input: Cursor(default), output }.value(field.of, None)?;
        }
        self.output.close('}')
    }

    /// Nothing is allocated from a block's count. Items that take no bytes run into the output's limit on values.
    fn items(&mut self, [open, close]: [char; 2], of: TypeId, wanted: Option<TypeId>) -> Result<(), Flaw> {
        self.output.open(open)?;
        loop {
            let count = self.input.signed()?;
            if count == 0 {
                return self.output.close(close);
            } else if count < 0 {
                let _block_bytes = self.input.signed()?;
            }
            for _ in 0..count.unsigned_abs() {
                if open == '{' {
                    let key = self.sized()?;
                    self.output.key(utf8(key)?)?;
                }
                self.value(of, wanted)?;
            }
        }
    }

    fn integer(&mut self, number: i64, logical: Option<Logical>) -> Result<(), Flaw> {
        let text = match logical {
            Some(Logical::Date) => notation::date(number),
            Some(Logical::Time { unit_nanos }) => notation::time(i128::from(number) * unit_nanos),
            Some(Logical::Timestamp { unit_nanos, zone }) => notation::timestamp(i128::from(number) * unit_nanos, zone),
            _ => None,
        };
        match text {
            Some(text) => self.output.string(&text),
            None => self.output.raw(number),
        }
    }

    fn bytes(&mut self, bytes: &[u8], logical: Option<Logical>) -> Result<(), Flaw> {
        match (logical, bytes.len()) {
            (Some(Logical::Decimal { scale }), _) => self.output.decimal(bytes, scale),
            (Some(Logical::Uuid), 16) => self.output.string(&Uuid::from_bytes(Cursor(bytes).fixed()?).to_string()),
            (Some(Logical::Duration), 12) => {
                let mut parts = Cursor(bytes);
                self.output.open('{')?;
                for unit in ["months", "days", "milliseconds"] {
                    self.output.key(unit)?;
                    self.output.raw(u32::from_le_bytes(parts.fixed()?))?;
                }
                self.output.close('}')
            }
            _ => self.output.bytes(bytes),
        }
    }

    fn sized(&mut self) -> Result<&'a [u8], Flaw> {
        let length = self.input.signed()?;
        self.input.take(length)
    }

    fn choose<'c, T>(&mut self, choices: &'c [T], problem: &'static str) -> Result<&'c T, Flaw> {
        usize::try_from(self.input.signed()?).ok().and_then(|place| choices.get(place)).ok_or(Flaw::Invalid(problem))
    }
}
