//! One schema, as the registry keeps it. It never changes once it has an id.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Subject, VersionNumber};

/// What a record's frame names its schema by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SchemaId(pub u32);

/// The names are those of Confluent's `schemaType`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum SchemaKind {
    #[default]
    Avro,
    Json,
    Protobuf,
}

/// A digest of a schema's kind, text and references.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fingerprint(pub Uuid);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    pub id: SchemaId,
    /// What a record's header names it by.
    pub guid: Uuid,
    pub fingerprint: Fingerprint,
    pub kind: SchemaKind,
    /// Canonical, or normalised if that was asked for. Protobuf's is `.proto` text, however it was sent.
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Reference>,
}

/// Another schema that one needs. It is kept for as long as that one is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    /// What the text calls it: an Avro type's full name, a Protobuf import's path, or a JSON Schema's `$ref`.
    pub name: String,
    pub subject: Subject,
    pub version: VersionNumber,
    /// The schema of that version.
    pub id: SchemaId,
}

impl SchemaId {
    /// Clients hold an id in a signed integer.
    pub const MAX: SchemaId = SchemaId(i32::MAX as u32);
}

impl SchemaKind {
    pub const ALL: [SchemaKind; 3] = [SchemaKind::Avro, SchemaKind::Json, SchemaKind::Protobuf];
}

impl Schema {
    /// What it counts for against the registry's limit.
    pub fn bytes(&self) -> usize {
        self.text.len() + self.references.iter().map(Reference::bytes).sum::<usize>()
    }
}

impl Reference {
    /// Its field names and numbers, as they are stored.
    const OVERHEAD_BYTES: usize = 64;

    fn bytes(&self) -> usize {
        self.name.len() + self.subject.as_str().len() + Reference::OVERHEAD_BYTES
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for SchemaKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            SchemaKind::Avro => "AVRO",
            SchemaKind::Json => "JSON",
            SchemaKind::Protobuf => "PROTOBUF",
        })
    }
}
