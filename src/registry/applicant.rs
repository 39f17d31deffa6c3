//! Plans a registration. It leaves comparing to its caller, so it is quick enough for an update of the catalog.

use std::collections::BTreeSet;
use std::sync::Arc;

use uuid::Uuid;

use super::candidate::Candidate;
use super::comparison::Comparison;
use super::error::{Prohibition, ReferenceError};
use super::{Pick, RegistryError, Version};
use crate::cluster::catalog::schemas::{
    Mode, Registration, Schema, SchemaChange, SchemaId, Schemas, Subject, Usage, VersionNumber,
};

/// Bounds the entry that deletes a subject, and a transitive check.
const VERSIONS_OF_ONE_SUBJECT_MAX: usize = 10_000;

/// What the client wants the schema to be known by. Another registry gave it these.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wish {
    pub id: Option<SchemaId>,
    pub guid: Option<Uuid>,
    pub version: Option<VersionNumber>,
}

pub(super) struct Applicant {
    pub subject: Subject,
    pub candidate: Candidate,
    pub wish: Wish,
    pub passed: BTreeSet<Comparison>,
}

pub(super) enum Step {
    /// Plan again once these are passed.
    Compare(Vec<Comparison>),
    Known(Version),
    Created(Version),
}

impl Applicant {
    pub fn plan(&self, schemas: &Schemas) -> Result<(Vec<SchemaChange>, Step), RegistryError> {
        let Applicant { subject, wish, .. } = self;
        if let Some(version) = self.known(schemas) {
            return Ok((Vec::new(), Step::Known(version)));
        }
        let mode = schemas.settings_for(Some(subject)).mode.unwrap_or_default();
        let schema = match mode {
            Mode::ReadOnly => Err(Prohibition::ReadOnly),
            Mode::ReadWrite if wish.id.is_some() || wish.guid.is_some() => Err(Prohibition::NotImporting),
            Mode::ReadWrite => self.identify(schemas),
            Mode::Import => self.import(schemas),
        }?;
        let number = self.number(schemas, mode, schema.id)?;
        self.check_references(schemas)?;
        self.check_room(schemas, &schema, number)?;

        let mut due = if mode == Mode::Import { Vec::new() } else { Comparison::due(schemas, subject) };
        due.retain(|comparison| !self.passed.contains(comparison));
        if !due.is_empty() {
            return Ok((Vec::new(), Step::Compare(due)));
        }
        let new = schemas.by_id(schema.id).is_none().then(|| SchemaChange::PutSchema(schema.clone()));
        let put = SchemaChange::PutVersion(subject.clone(), number, Registration { id: schema.id, deleted: false });
        let version = Version { subject: subject.clone(), number, schema, deleted: false };
        Ok((new.into_iter().chain([put]).collect(), Step::Created(version)))
    }

    /// The version that has all that is asked for. Producers ask at every start, so that works in any mode.
    fn known(&self, schemas: &Schemas) -> Option<Version> {
        let Wish { id, guid, version } = self.wish;
        Version::all(schemas, &self.subject, false).ok()?.into_iter().rfind(|it| {
            self.candidate.is(&it.schema)
                && id.is_none_or(|id| id == it.schema.id)
                && guid.is_none_or(|guid| guid == it.schema.guid)
                && version.is_none_or(|version| version == it.number)
        })
    }

    /// A schema has one id in all subjects.
    fn identify(&self, schemas: &Schemas) -> Result<Arc<Schema>, Prohibition> {
        match schemas.all().find(|schema| schema.fingerprint == self.candidate.fingerprint) {
            Some(schema) => Ok(schema.clone()),
            None => self.create(schemas, schemas.next_id().ok_or(Prohibition::UsedUp("id"))?),
        }
    }

    fn import(&self, schemas: &Schemas) -> Result<Arc<Schema>, Prohibition> {
        let id = self.wish.id.ok_or(Prohibition::Importing)?;
        match (schemas.by_id(id), self.wish.guid) {
            _ if !schemas.may_mean(id, self.candidate.fingerprint) => Err(Prohibition::IdTaken(id)),
            (Some(schema), Some(guid)) if guid != schema.guid => Err(Prohibition::GuidTaken(guid)),
            (Some(schema), _) => Ok(schema.clone()),
            (None, _) => self.create(schemas, id),
        }
    }

    fn create(&self, schemas: &Schemas, id: SchemaId) -> Result<Arc<Schema>, Prohibition> {
        let Candidate { kind, text, references, fingerprint, .. } = self.candidate.clone();
        let guid = self.wish.guid.unwrap_or(fingerprint.0);
        if schemas.by_guid(guid).is_some_and(|other| other.fingerprint != fingerprint) {
            return Err(Prohibition::GuidTaken(guid));
        }
        Ok(Arc::new(Schema { id, guid, fingerprint, kind, text, references }))
    }

    fn number(&self, schemas: &Schemas, mode: Mode, id: SchemaId) -> Result<VersionNumber, RegistryError> {
        let versions = schemas.subjects.get(&self.subject);
        let next = VersionNumber(versions.and_then(|all| all.keys().next_back()).map_or(1, |last| last.0 + 1));
        let number = self.wish.version.unwrap_or(next);
        if number != next && mode != Mode::Import {
            Err(RegistryError::NotNext(self.subject.clone(), next))
        } else if number > VersionNumber::MAX {
            Err(Prohibition::UsedUp("version").into())
        } else if versions.and_then(|all| all.get(&number)).is_some_and(|it| it.id != id) {
            Err(Prohibition::VersionTaken(self.subject.clone(), number).into())
        } else {
            Ok(number)
        }
    }

    /// They may have gone since they were resolved.
    fn check_references(&self, schemas: &Schemas) -> Result<(), ReferenceError> {
        self.candidate.references.iter().try_for_each(|reference| {
            let pick = Pick::Number(reference.version);
            match Version::pick(schemas, &reference.subject, pick, false) {
                Ok(version) if version.schema.id == reference.id => Ok(()),
                _ => Err(ReferenceError::Missing(reference.subject.clone(), pick)),
            }
        })
    }

    fn check_room(&self, schemas: &Schemas, schema: &Schema, number: VersionNumber) -> Result<(), Prohibition> {
        let (usage, versions) = (schemas.usage(), schemas.subjects.get(&self.subject));
        let new_schemas = usize::from(schemas.by_id(schema.id).is_none());
        let new_versions = usize::from(versions.is_none_or(|all| !all.contains_key(&number)));
        let own_versions = versions.map_or(0, |all| all.len()) + new_versions;
        let needs = [
            (usage.subjects + usize::from(versions.is_none()), Usage::MAX.subjects, "subjects"),
            (usage.versions + new_versions, Usage::MAX.versions, "versions"),
            (own_versions, VERSIONS_OF_ONE_SUBJECT_MAX, "versions in one subject"),
            (usage.schemas + new_schemas, Usage::MAX.schemas, "schemas"),
            (usage.bytes + new_schemas * schema.bytes(), Usage::MAX.bytes, "bytes"),
        ];
        let lack = needs.into_iter().find(|(need, limit, _)| need > limit);
        lack.map_or(Ok(()), |(_, limit, what)| Err(Prohibition::Full { limit, what }))
    }
}
