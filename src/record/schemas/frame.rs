//! How a key or a value names the schema that it was written with, and its way from there to JSON.

use std::fmt;
use std::sync::Arc;

use fatwood_storage::batch::Record;
use uuid::Uuid;

use super::output::{Flaw, Output};
use super::varint::Cursor;
use super::{Form, Kind, Schema, SchemaError, clip, compiled};
use crate::cluster::catalog::schemas::{Schema as Stored, SchemaId, Schemas};

const ID_MAGIC: u8 = 0;
const GUID_MAGIC: u8 = 1;
const KEY_BYTES_QUOTED: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Key,
    Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    Id(SchemaId),
    Guid(Uuid),
}

pub struct Frame<'a> {
    pub label: Label,
    part: Part,
    /// What follows the label, if that is in a header. Protobuf's message indexes are then here, and not in the body.
    in_header: Option<&'a [u8]>,
    body: &'a [u8],
}

pub struct Unframed {
    pub id: SchemaId,
    pub kind: Kind,
    /// Of [`Kind::Json`] it is the producer's own text, which may be anything.
    pub json: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error(
        "the value names no schema: it starts with no zero byte and id, and has no header {}. Produce it with a \
         Schema Registry serializer, or change the pipeline's format",
        Part::Value.header()
    )]
    Missing,
    #[error(
        "the value names {0}, which this cluster's registry does not have. Point the producer at this registry, or \
         import the schema under that id, and redrive"
    )]
    Unknown(Label),
    #[error("the value's schema {id} is {kind}; set the pipeline's format = {:?}", .kind.to_string().to_lowercase())]
    OtherKind { id: SchemaId, kind: Kind },
    #[error("the value's schema {0} does not compile: {1}")]
    Schema(SchemaId, SchemaError),
    #[error("the value cannot be read with its schema {id}{place}: {flaw}{}", advice(.flaw))]
    Flawed { id: SchemaId, place: String, flaw: Flaw },
}

impl Part {
    /// Where newer serializers can put the schema's GUID.
    pub const fn header(self) -> &'static str {
        match self {
            Part::Key => "__key_schema_id",
            Part::Value => "__value_schema_id",
        }
    }

    fn subject(self, topic: &str) -> String {
        format!("{topic}-{}", if self == Part::Key { "key" } else { "value" })
    }
}

impl<'a> Frame<'a> {
    /// `None` if that part of the record names no schema.
    pub fn of(record: &'a Record, part: Part) -> Option<Frame<'a>> {
        let bytes = if part == Part::Key { &record.key } else { &record.value }.as_deref()?;
        let header = record.headers.iter().rfind(|header| header.key == part.header());
        match header.and_then(|header| split(header.value.as_deref()?)) {
            Some((label, rest)) => Some(Frame { label, part, in_header: Some(rest), body: bytes }),
            None => split(bytes).map(|(label, body)| Frame { label, part, in_header: None, body }),
        }
    }

    pub fn is_in_header(&self) -> bool {
        self.in_header.is_some()
    }

    pub fn schema<'s>(&self, schemas: &'s Schemas) -> Option<&'s Arc<Stored>> {
        match self.label {
            Label::Id(id) => schemas.by_id(id),
            Label::Guid(guid) => schemas.by_guid(guid),
        }
    }

    /// With a `topic`, the latest version of its subject adds the fields that are newer than the record.
    pub fn decode(&self, schemas: &Schemas, topic: Option<&str>) -> Result<Unframed, FrameError> {
        let stored = self.schema(schemas).ok_or(FrameError::Unknown(self.label))?;
        let (id, kind) = (stored.id, stored.kind);
        let writer = compiled(schemas, stored).map_err(|error| FrameError::Schema(id, error))?;
        let latest = topic.and_then(|topic| {
            let versions = schemas.subjects.get(self.part.subject(topic).as_str())?;
            let latest = versions.values().rfind(|version| !version.deleted).filter(|latest| latest.id != id)?;
            compiled(schemas, schemas.by_id(latest.id)?).ok()
        });
        let mut output = Output::new();
        match writer.decode(self.in_header, self.body, latest.as_deref(), &mut output) {
            Ok(()) => Ok(Unframed { id, kind, json: output.into_bytes() }),
            Err(flaw) => {
                let place = output.last_key().map(|key| format!(", near {}", clip(key, KEY_BYTES_QUOTED)));
                Err(FrameError::Flawed { id, place: place.unwrap_or_default(), flaw })
            }
        }
    }
}

impl Schema {
    pub(super) fn decode(
        &self,
        in_header: Option<&[u8]>,
        body: &[u8],
        latest: Option<&Schema>,
        output: &mut Output,
    ) -> Result<(), Flaw> {
        match (&self.form, latest.map(|latest| &latest.form)) {
            (Form::Avro(writer), Some(Form::Avro(latest))) => writer.decode(body, Some(latest), output),
            (Form::Avro(writer), _) => writer.decode(body, None, output),
            (Form::Json(_), Some(Form::Json(schema))) | (Form::Json(schema), _) => schema.complete(body, output),
            (Form::Protobuf(writer), latest) => {
                let mut body = Cursor(body);
                let message = match in_header {
                    Some(indexes) => writer.message_at(&mut Cursor(indexes))?,
                    None => writer.message_at(&mut body)?,
                };
                let latest = if let Some(Form::Protobuf(latest)) = latest { Some(latest) } else { None };
                super::protobuf::decode(&message, body.0, latest, output)
            }
        }
    }
}

/// No registry gives out the id 0, which is how a small big-endian number would read.
fn split(bytes: &[u8]) -> Option<(Label, &[u8])> {
    match bytes.split_first()? {
        (&ID_MAGIC, rest) => {
            let (id, rest) = rest.split_first_chunk().filter(|(id, _)| **id != [0; 4])?;
            Some((Label::Id(SchemaId(u32::from_be_bytes(*id))), rest))
        }
        (&GUID_MAGIC, rest) => {
            rest.split_first_chunk().map(|(guid, rest)| (Label::Guid(Uuid::from_bytes(*guid)), rest))
        }
        _ => None,
    }
}

fn advice(flaw: &Flaw) -> &'static str {
    match flaw {
        Flaw::Cut | Flaw::Trailing(_) | Flaw::Invalid(_) => {
            ". Check that the producer sends it whole, and takes its ids from this registry"
        }
        Flaw::TooDeep | Flaw::TooManyValues | Flaw::TooLarge | Flaw::TooSlow => ". Send it in smaller records",
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Label::Id(id) => write!(f, "the schema id {id}"),
            Label::Guid(guid) => write!(f, "the schema GUID {guid}"),
        }
    }
}
