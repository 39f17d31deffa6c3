//! Finding a subject's versions: by number, by schema, and by who refers to them.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use super::RegistryError;
use super::candidate::Candidate;
use crate::cluster::catalog::schemas::{Registration, Schema, SchemaId, Schemas, Subject, VersionNumber};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pick {
    Latest,
    Number(VersionNumber),
}

/// One version of a subject.
#[derive(Clone, Debug)]
pub struct Version {
    pub subject: Subject,
    pub number: VersionNumber,
    pub schema: Arc<Schema>,
    pub deleted: bool,
}

impl Version {
    pub fn of(schemas: &Schemas, subject: &Subject, number: VersionNumber, registration: Registration) -> Version {
        let schema = schemas.by_id(registration.id).expect("a schema is kept while a version has it").clone();
        Version { subject: subject.clone(), number, schema, deleted: registration.deleted }
    }

    /// From the oldest. Without `deleted`, a subject that has only deleted ones does not exist.
    pub fn all(schemas: &Schemas, subject: &Subject, deleted: bool) -> Result<Vec<Version>, RegistryError> {
        let all = schemas.subjects.get(subject).into_iter().flat_map(|versions| versions.iter());
        let shown = all.filter(|(_, it)| deleted || !it.deleted);
        let versions = Vec::from_iter(shown.map(|(&number, &it)| Version::of(schemas, subject, number, it)));
        if versions.is_empty() { Err(RegistryError::NoSubject(subject.clone())) } else { Ok(versions) }
    }

    /// The latest is a deleted one only if all are.
    pub fn pick(schemas: &Schemas, subject: &Subject, pick: Pick, deleted: bool) -> Result<Version, RegistryError> {
        let latest = schemas.live(subject.as_str()).next_back().map(|(number, _)| number);
        let versions = schemas.subjects.get(subject).filter(|_| deleted || latest.is_some());
        let versions = versions.ok_or_else(|| RegistryError::NoSubject(subject.clone()))?;
        let found = match (pick, latest) {
            (Pick::Number(number), _) | (Pick::Latest, Some(number)) => versions.get_key_value(&number),
            (Pick::Latest, None) => versions.last_key_value(),
        };
        match found {
            Some((&number, &it)) if deleted || !it.deleted => Ok(Version::of(schemas, subject, number, it)),
            _ => Err(RegistryError::NoVersion(subject.clone(), pick)),
        }
    }

    /// The newest that has this schema, and one that is not deleted before any that is.
    pub(super) fn holding(
        schemas: &Schemas,
        subject: &Subject,
        candidate: &Candidate,
        deleted: bool,
    ) -> Result<Version, RegistryError> {
        let holders = Version::all(schemas, subject, deleted)?.into_iter().filter(|it| candidate.is(&it.schema));
        holders.max_by_key(|it| (!it.deleted, it.number)).ok_or_else(|| RegistryError::NotRegistered(subject.clone()))
    }

    /// The schemas that refer to it, whether or not they are deleted.
    pub fn referrers(&self, schemas: &Schemas) -> BTreeSet<SchemaId> {
        let refers =
            |it: &Schema| it.references.iter().any(|to| to.version == self.number && to.subject == self.subject);
        schemas.all().filter(|it| refers(it)).map(|it| it.id).collect()
    }
}

impl fmt::Display for Pick {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Pick::Latest => f.write_str("latest"),
            Pick::Number(number) => number.fmt(f),
        }
    }
}
