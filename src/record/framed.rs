//! Reads a record's value in a format, through the schema that it names if it names one.

use std::sync::Arc;

use fatwood_storage::batch::Record;

use super::schemas::{Frame, FrameError, Kind, Part};
use super::{DecodeError, Decoded};
use crate::cluster::catalog::schemas::Schemas;
use crate::manifest::{Format, Name};

impl Decoded {
    /// `schemas` is asked only about a value that has a frame.
    pub fn of(
        record: &Record,
        format: Format,
        topic: &Name,
        schemas: impl FnOnce() -> Arc<Schemas>,
    ) -> Result<Decoded, DecodeError> {
        let bare = || Decoded::new(format, record.value.as_deref().unwrap_or_default());
        let wanted = match format {
            Format::Text => return bare(),
            Format::Json => Kind::Json,
            Format::Avro => Kind::Avro,
            Format::Protobuf => Kind::Protobuf,
        };
        let Some(frame) = Frame::of(record, Part::Value) else {
            return if wanted == Kind::Json { bare() } else { Err(FrameError::Missing.into()) };
        };
        let schemas = schemas();
        let problem = match frame.schema(&schemas) {
            Some(schema) if schema.kind == wanted => return Decoded::unframe(&frame, topic, &schemas),
            Some(schema) => FrameError::OtherKind { id: schema.id, kind: schema.kind },
            None => FrameError::Unknown(frame.label),
        };
        // JSON is readable whatever a header says of it, which may be another registry's.
        let readable = (wanted == Kind::Json && frame.is_in_header()).then(bare).and_then(Result::ok);
        readable.ok_or(problem.into())
    }

    pub fn unframe(frame: &Frame, topic: &Name, schemas: &Schemas) -> Result<Decoded, DecodeError> {
        Decoded::new(Format::Json, &frame.decode(schemas, Some(topic.as_str()))?.json)
    }
}
