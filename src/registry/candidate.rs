//! A schema as a client sends it, and as it would be stored: compiled, with its references resolved.

use std::collections::BTreeSet;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use uuid::Builder;

use super::error::ReferenceError;
use super::{Pick, RegistryError, Version};
use crate::cluster::catalog::schemas::{Fingerprint, Reference, Schema, SchemaKind, Schemas, Subject};
use crate::record::schemas::{REFERENCES_MAX, Schema as CompiledSchema, Source, TEXT_BYTES_MAX};

pub struct Submission {
    pub kind: SchemaKind,
    pub text: String,
    pub references: Vec<Mention>,
    /// If not, the subject's settings may still say so.
    pub normalize: bool,
}

/// A reference that is yet to be resolved.
pub struct Mention {
    pub name: String,
    pub subject: Subject,
    pub version: Pick,
}

#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub kind: SchemaKind,
    pub text: String,
    pub references: Vec<Reference>,
    pub fingerprint: Fingerprint,
    /// What that would be had it not been normalised, so that asking for that makes no second version of a schema.
    unnormalized: Fingerprint,
    /// That of a version which has references where this has the types themselves.
    pub twin: Option<Fingerprint>,
}

impl Submission {
    /// Blocks.
    pub(super) fn compile(
        &self,
        schemas: &Schemas,
        subject: &Subject,
    ) -> Result<(Candidate, CompiledSchema), RegistryError> {
        let references = self.resolve(schemas)?;
        let sources = Source::all(schemas, &references);
        let compile = |text: &str| -> Result<_, RegistryError> {
            check_size(text)?;
            CompiledSchema::compile(self.kind, text, &sources).map_err(|error| RegistryError::Invalid(self.kind, error))
        };
        let mut compiled = compile(&self.text)?;
        let mut candidate = Candidate::new(self.kind, compiled.canonical().to_owned(), references.clone());
        if self.normalize || schemas.settings_for(Some(subject)).normalize == Some(true) {
            candidate.text = compiled.normalized();
            candidate.fingerprint = fingerprint(self.kind, &candidate.text, &references);
            compiled = compile(&candidate.text)?;
        }
        check_size(&candidate.text)?;
        Ok((candidate, compiled))
    }

    /// A deleted version will do for a look-up. A registration checks for that.
    fn resolve(&self, schemas: &Schemas) -> Result<Vec<Reference>, ReferenceError> {
        if self.references.len() > REFERENCES_MAX {
            return Err(ReferenceError::TooMany);
        }
        let (mut names, mut references) = (BTreeSet::new(), Vec::new());
        for Mention { name, subject, version } in &self.references {
            if !(1..=Subject::BYTES_MAX).contains(&name.len()) {
                return Err(ReferenceError::Name);
            }
            if !names.insert(name) {
                return Err(ReferenceError::Twice(name.clone()));
            }
            let Ok(Version { subject, number, schema, .. }) = Version::pick(schemas, subject, *version, true) else {
                return Err(ReferenceError::Missing(subject.clone(), *version));
            };
            if schema.kind != self.kind {
                return Err(ReferenceError::Foreign(subject, schema.kind));
            }
            references.push(Reference { name: name.clone(), subject, version: number, id: schema.id });
        }
        Ok(references)
    }
}

impl Candidate {
    pub fn new(kind: SchemaKind, text: String, references: Vec<Reference>) -> Candidate {
        let fingerprint = fingerprint(kind, &text, &references);
        Candidate { kind, text, references, fingerprint, unnormalized: fingerprint, twin: None }
    }

    pub fn is(&self, schema: &Schema) -> bool {
        [self.fingerprint, self.unnormalized].contains(&schema.fingerprint) || self.twin == Some(schema.fingerprint)
    }

    /// The versions that may be its twin, from the newest. Java's generated Avro classes know nothing of references.
    pub fn possible_twins(&self, schemas: &Schemas, subject: &Subject) -> Vec<Arc<Schema>> {
        let live = || schemas.live(subject.as_str()).rev().filter_map(|(_, id)| schemas.by_id(id));
        if self.kind != SchemaKind::Avro || !self.references.is_empty() || live().any(|it| self.is(it)) {
            return Vec::new();
        }
        live().filter(|it| it.kind == self.kind && !it.references.is_empty()).cloned().collect()
    }
}

fn check_size(text: &str) -> Result<(), RegistryError> {
    if text.len() > TEXT_BYTES_MAX { Err(RegistryError::TooLarge(text.len())) } else { Ok(()) }
}

/// It is stored, so what goes into it must never change. The order of the references means nothing.
fn fingerprint(kind: SchemaKind, text: &str, references: &[Reference]) -> Fingerprint {
    let references = BTreeSet::from_iter(references.iter().map(|it| (&it.name, &it.subject, it.version, it.id)));
    let digest = Sha256::digest(serde_json::to_vec(&(kind, text, references)).expect("plain data always serialises"));
    Fingerprint(Builder::from_custom_bytes(digest[..16].try_into().expect("a digest is longer")).into_uuid())
}
