//! Plans the deletion of a subject or of one version: first softly, and then, if at all, permanently.

use std::collections::BTreeSet;

use super::error::Prohibition;
use super::{Pick, RegistryError, Version};
use crate::cluster::catalog::schemas::{
    Mode, Registration, SchemaChange, SchemaId, Schemas, Settings, Subject, VersionNumber,
};

pub struct Deletion {
    pub subject: Subject,
    /// `None` for all.
    pub version: Option<Pick>,
    pub permanent: bool,
}

impl Deletion {
    /// Also gives the versions that go.
    pub(super) fn plan(&self, schemas: &Schemas) -> Result<(Vec<SchemaChange>, Vec<VersionNumber>), RegistryError> {
        let Deletion { subject, permanent, .. } = self;
        if schemas.settings_for(Some(subject)).mode == Some(Mode::ReadOnly) {
            return Err(Prohibition::ReadOnly.into());
        }
        let going = self.targets(schemas)?;
        let numbers = BTreeSet::from_iter(going.iter().map(|version| version.number));
        let goes = |other: &Subject, number| other == subject && numbers.contains(&number);

        // A deleted schema is still served by id, so what it refers to can be deleted but not removed.
        let others = schemas.registrations().filter(|&(other, number, _)| !goes(other, number));
        let staying = BTreeSet::from_iter(others.filter(|(.., it)| *permanent || !it.deleted).map(|(.., it)| it.id));
        for schema in schemas.all().filter(|schema| staying.contains(&schema.id)) {
            if let Some(to) = schema.references.iter().find(|to| goes(&to.subject, to.version)) {
                let (subject, version) = (subject.clone(), to.version);
                return Err(RegistryError::Referenced { subject, version, referrer: schema.id });
            }
        }

        let changes = if *permanent { self.remove(schemas, &going, &staying) } else { self.hide(&going) };
        Ok((changes, numbers.into_iter().collect()))
    }

    fn targets(&self, schemas: &Schemas) -> Result<Vec<Version>, RegistryError> {
        let subject = || self.subject.clone();
        let Some(pick) = self.version else {
            let (deleted, live): (Vec<_>, Vec<_>) =
                Version::all(schemas, &self.subject, true)?.into_iter().partition(|version| version.deleted);
            return match (self.permanent, live.is_empty()) {
                (false, false) => Ok(live),
                (false, true) => Err(RegistryError::SubjectDeleted(subject())),
                (true, false) => Err(RegistryError::SubjectNotDeleted(subject())),
                (true, true) => Ok(deleted),
            };
        };
        let version = Version::pick(schemas, &self.subject, pick, true)?;
        match (self.permanent, version.deleted) {
            (false, true) => Err(RegistryError::VersionDeleted(subject(), version.number)),
            (true, false) => Err(RegistryError::VersionNotDeleted(subject(), version.number)),
            _ => Ok(vec![version]),
        }
    }

    fn hide(&self, going: &[Version]) -> Vec<SchemaChange> {
        let hidden = |version: &Version| Registration { id: version.schema.id, deleted: true };
        going.iter().map(|it| SchemaChange::PutVersion(self.subject.clone(), it.number, hidden(it))).collect()
    }

    fn remove(&self, schemas: &Schemas, going: &[Version], staying: &BTreeSet<SchemaId>) -> Vec<SchemaChange> {
        let mut changes =
            Vec::from_iter(going.iter().map(|it| SchemaChange::RemoveVersion(self.subject.clone(), it.number)));
        let ids = BTreeSet::from_iter(going.iter().map(|version| version.schema.id));
        changes.extend(ids.difference(staying).map(|&id| SchemaChange::RemoveSchema(id)));
        if going.len() == schemas.subjects[&self.subject].len() {
            changes.push(SchemaChange::PutSettings(Some(self.subject.clone()), Settings::default()));
        }
        changes
    }
}
