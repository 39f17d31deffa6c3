//! The registry's schemas, compiled: their standard texts, whether one reads another's data, and values as JSON.
//!
//! Nothing here does I/O. All of it is bounded, but may take milliseconds, so it belongs on a blocking thread.

mod avro;
mod cache;
mod effort;
mod frame;
mod json;
mod notation;
mod output;
mod protobuf;
#[cfg(test)]
pub mod tests;
mod varint;

use std::panic::catch_unwind;

use self::avro::Avro;
pub use self::avro::is_written_out;
pub use self::cache::compiled;
use self::effort::{Obstacles, Spent};
pub use self::frame::{Frame, FrameError, Label, Part, Unframed};
use self::json::JsonSchema;
use self::protobuf::Protobuf;
pub use crate::cluster::catalog::schemas::SchemaKind as Kind;
use crate::cluster::catalog::schemas::{Reference, Schemas};

pub const TEXT_BYTES_MAX: usize = 1 << 20;
/// Of a schema and all that it refers to.
const TOTAL_BYTES_MAX: usize = 4 << 20;
pub const REFERENCES_MAX: usize = 100;
/// Of a reference, and of a type with its namespace. All that is within one repeats it.
const NAME_BYTES_MAX: usize = 512;
/// Errors quote the schema.
const MESSAGE_BYTES_MAX: usize = 1024;
/// About how much larger a schema is once it is compiled.
const WEIGHT_PER_BYTE: usize = 20;

/// A schema that another refers to.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    /// What the referrer calls it: a type's full name, an import's path, or a `$ref`.
    pub name: &'a str,
    pub text: &'a str,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SchemaError(String);

pub struct Schema {
    form: Form,
    canonical: String,
    weight_bytes: usize,
}

enum Form {
    Avro(Avro),
    Protobuf(Protobuf),
    Json(JsonSchema),
}

impl<'a> Source<'a> {
    /// All that `references` lead to, in the order that compiling needs.
    pub fn all(schemas: &'a Schemas, references: &'a [Reference]) -> Vec<Source<'a>> {
        schemas.imports(references).into_iter().map(|(name, schema)| Source { name, text: &schema.text }).collect()
    }
}

impl Schema {
    /// `references` are the direct and the indirect ones, each once, and each after those that it refers to.
    pub fn compile(kind: Kind, text: &str, references: &[Source]) -> Result<Schema, SchemaError> {
        let total_bytes = text.len() + references.iter().map(|source| source.text.len()).sum::<usize>();
        if text.len() > TEXT_BYTES_MAX {
            refuse!("the schema has {} bytes, and the limit is {TEXT_BYTES_MAX}", text.len());
        } else if total_bytes > TOTAL_BYTES_MAX {
            refuse!("with its references the schema has {total_bytes} bytes, and the limit is {TOTAL_BYTES_MAX}");
        } else if references.len() > REFERENCES_MAX {
            refuse!("the schema leads to {} references, and the limit is {REFERENCES_MAX}", references.len());
        } else if references.iter().any(|source| source.name.len() > NAME_BYTES_MAX) {
            refuse!("a reference's name has at most {NAME_BYTES_MAX} bytes");
        }
        // The Protobuf crates trust a descriptor in places.
        let compiling = catch_unwind(|| match kind {
            Kind::Avro => Avro::compile(text, references).map(|(it, text)| (Form::Avro(it), text)),
            Kind::Protobuf => Protobuf::compile(text, references).map(|(it, text)| (Form::Protobuf(it), text)),
            Kind::Json => JsonSchema::compile(text, references).map(|(it, text)| (Form::Json(it), text)),
        });
        let (form, canonical) = compiling.unwrap_or_else(|_| Err(SchemaError::new("the schema is malformed")))?;
        // What is stored must compile again.
        if canonical.len() > TEXT_BYTES_MAX || total_bytes - text.len() + canonical.len() > TOTAL_BYTES_MAX {
            refuse!("in its canonical form the schema has {} bytes, which is over the limit", canonical.len());
        }
        let imported_bytes = if let Form::Protobuf(schema) = &form { schema.built_in_bytes() } else { 0 };
        Ok(Schema { form, canonical, weight_bytes: (total_bytes + imported_bytes) * WEIGHT_PER_BYTE })
    }

    pub fn kind(&self) -> Kind {
        match self.form {
            Form::Avro(_) => Kind::Avro,
            Form::Protobuf(_) => Kind::Protobuf,
            Form::Json(_) => Kind::Json,
        }
    }

    /// The text to store and to serve. Spacing is lost, and Protobuf is `.proto` text in whichever form it came.
    pub fn canonical(&self) -> &str {
        &self.canonical
    }

    /// The same for schemas that differ only in ways that mean nothing, such as the order of properties.
    pub fn normalized(&self) -> String {
        let normalized = match &self.form {
            Form::Avro(_) => avro::normalize(&self.canonical),
            Form::Protobuf(schema) => schema.normalized(),
            Form::Json(_) => json::normalize(&self.canonical),
        };
        normalized.unwrap_or_else(|| self.canonical.clone())
    }

    /// Of Protobuf: a `FileDescriptorProto` in base64.
    pub fn serialized(&self) -> Option<String> {
        if let Form::Protobuf(schema) = &self.form { Some(schema.serialized()) } else { None }
    }

    /// Why a reader with this schema could not read all that `writer` allows. Empty if it can.
    pub fn obstacles_to_reading(&self, writer: &Schema) -> Vec<String> {
        let mut found = Obstacles::default();
        let compared = match (&self.form, &writer.form) {
            (Form::Avro(reader), Form::Avro(writer)) => avro::compare(reader, writer, &mut found),
            (Form::Protobuf(reader), Form::Protobuf(writer)) => protobuf::compare(reader, writer, &mut found),
            (Form::Json(reader), Form::Json(writer)) => json::compare(reader, writer, &mut found),
            _ => return vec![format!("the reader's schema is {}, and the writer's is {}", self.kind(), writer.kind())],
        };
        if let Err(Spent) = compared {
            found.add(format_args!("the schemas are too intricate to compare, so they count as incompatible"));
        }
        found.into_reasons()
    }

    /// About how much memory it takes.
    pub fn weight_bytes(&self) -> usize {
        self.weight_bytes
    }
}

impl SchemaError {
    fn new(problem: impl ToString) -> SchemaError {
        SchemaError(clip(&problem.to_string(), MESSAGE_BYTES_MAX).to_owned())
    }

    fn within(self, source: &Source) -> SchemaError {
        SchemaError::new(format!("in the reference {:?}: {self}", source.name))
    }
}

impl From<serde_json::Error> for SchemaError {
    fn from(error: serde_json::Error) -> SchemaError {
        SchemaError::new(format!("the schema is not JSON, or is nested too deeply: {error}"))
    }
}

impl From<Spent> for SchemaError {
    fn from(Spent: Spent) -> SchemaError {
        SchemaError::new("the schema is too intricate: it declares too much, or expands too far")
    }
}

fn clip(text: &str, bytes_max: usize) -> &str {
    &text[..text.floor_char_boundary(bytes_max)]
}

/// Returns a [`SchemaError`].
macro_rules! refuse {
    ($($problem:tt)*) => {
        return Err($crate::record::schemas::SchemaError::new(format_args!($($problem)*)))
    };
}
use refuse;
