//! The registry's schemas, compiled: their standard texts, whether one reads another's data, and values as JSON.
//!
//! Nothing here does I/O. All of it is bounded, but may take milliseconds, so it belongs on a blocking thread.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Avro,
    Protobuf,
    Json,
}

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
    kind: Kind,
    canonical: String,
}

impl Schema {
    /// `references` are the direct and the indirect ones, each once, and each after those that it refers to.
    pub fn compile(_kind: Kind, _text: &str, _references: &[Source]) -> Result<Schema, SchemaError> {
        Err(SchemaError("schemas cannot be compiled yet".into()))
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The text to store and to serve. Spacing is lost, and Protobuf is `.proto` text in whichever form it came.
    pub fn canonical(&self) -> &str {
        &self.canonical
    }

    /// The same for schemas that differ only in ways that mean nothing, such as the order of properties.
    pub fn normalized(&self) -> String {
        self.canonical.clone()
    }

    /// Of Protobuf: a `FileDescriptorProto` in base64.
    pub fn serialized(&self) -> Option<String> {
        None
    }

    /// Why a reader with this schema could not read all that `writer` allows. Empty if it can.
    pub fn obstacles_to_reading(&self, _writer: &Schema) -> Vec<String> {
        vec!["schemas cannot be compared yet".into()]
    }

    /// About how much memory it takes.
    pub fn weight_bytes(&self) -> usize {
        self.canonical.len()
    }
}
