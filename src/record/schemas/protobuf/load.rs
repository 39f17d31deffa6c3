//! Puts a file into a pool after its imports, which come from its references or are built in, and never from a disk.

use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DescriptorPool, FileDescriptor};
use protox::file::File;

use super::{built_in, screen};
use crate::record::schemas::effort::Effort;
use crate::record::schemas::{SchemaError, Source, refuse};

/// What Confluent's clients call the schema's own file.
const ROOT: &str = "default";
const META: &str = "confluent/meta.proto";
/// In all files together. Each takes a kilobyte or two while it is parsed.
const DECLARATIONS_MAX: usize = 30_000;

pub struct Loader<'a> {
    references: &'a [Source<'a>],
    pool: DescriptorPool,
    /// Those that are not in the pool yet wait for an import, and none is begun twice. That bounds the recursion.
    begun: HashSet<String>,
    declarations: Effort,
}

impl<'a> Loader<'a> {
    pub fn new(references: &'a [Source<'a>]) -> Loader<'a> {
        let begun = HashSet::from([ROOT.to_owned()]);
        Loader { references, pool: DescriptorPool::new(), begun, declarations: Effort(DECLARATIONS_MAX) }
    }

    pub fn root(mut self, text: &str) -> Result<FileDescriptor, SchemaError> {
        if text.trim().is_empty() {
            refuse!("the schema is empty");
        }
        self.load(ROOT, text)?;
        self.pool.get_file_by_name(ROOT).ok_or_else(|| SchemaError::new("the schema is malformed"))
    }

    fn load(&mut self, path: &str, text: &str) -> Result<(), SchemaError> {
        let Ok(mut encoded) = BASE64_STANDARD.decode(text.trim()) else {
            let text = screen::text(text, &mut self.declarations)?;
            // Only this form of the error has the line.
            let parsed = File::from_source(path, &text).map_err(|error| SchemaError::new(format!("{error:?}")))?;
            let mut file = FileDescriptorProto::from(parsed);
            // Kafka Connect's converter sets these options without importing them.
            if uses_meta(&text) && !file.dependency.iter().any(|import| import.ends_with(META)) {
                file.dependency.push(META.to_owned());
            }
            // Every error would search all of the places.
            return self.add(FileDescriptorProto { source_code_info: None, ..file }, None);
        };
        screen::encoded(&encoded)?;
        // The later of two names counts. The bytes are kept, since only they have the custom options.
        encoded.extend(FileDescriptorProto { name: Some(path.to_owned()), ..Default::default() }.encode_to_vec());
        let file = FileDescriptorProto::decode(&encoded[..]).map_err(SchemaError::new)?;
        self.add(file, Some(&encoded))
    }

    fn add(&mut self, file: FileDescriptorProto, encoded: Option<&[u8]>) -> Result<(), SchemaError> {
        if !matches!(file.syntax(), "" | "proto2" | "proto3") {
            refuse!("only proto2 and proto3 are supported, and not {}", file.syntax());
        }
        let mut seen = HashSet::new();
        for path in &file.dependency {
            if !seen.insert(path) {
                refuse!("{path:?} is imported twice");
            } else if self.pool.get_file_by_name(path).is_none() {
                self.import(path)?;
            }
        }
        screen::file(&file, &self.pool)?;
        let added = match encoded {
            Some(encoded) => self.pool.decode_file_descriptor_proto(encoded),
            None => self.pool.add_file_descriptor_proto(file),
        };
        added.map_err(SchemaError::new)
    }

    fn import(&mut self, path: &str) -> Result<(), SchemaError> {
        if !self.begun.insert(path.to_owned()) {
            refuse!("{path:?} imports itself");
        } else if let Some(file) = built_in::standard(path) {
            return self.add(file, None);
        }
        // Of two versions of one file, the one nearer to the schema is the later.
        let references = self.references;
        match (references.iter().rfind(|source| source.name == path), built_in::text(path)) {
            (Some(source), _) => self.load(path, source.text).map_err(|error| error.within(source)),
            (None, Some(text)) => self.load(path, &text),
            (None, None) => {
                refuse!("the import {path:?} is not built in; register it, and add a reference of that name")
            }
        }
    }
}

fn uses_meta(text: &str) -> bool {
    ["file", "message", "field", "enum", "enum_value"].iter().any(|of| text.contains(&format!("(confluent.{of}_meta)")))
}
