//! The Schema Registry's contents: schemas by id, and the subjects that hold them as versions.
//!
//! This is what is stored. `crate::registry` plans the changes, and `crate::record::schemas` knows what the texts mean.

mod memo;
mod schema;
mod subject;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::memo::Memo;
pub use self::schema::{Fingerprint, Reference, Schema, SchemaId, SchemaKind};
pub use self::subject::{Compatibility, Mode, Registration, Settings, Subject, VersionNumber, Versions};
pub use self::usage::Usage;

/// Past it the lowest are forgotten, and no free id up to those can be imported.
const RETIRED_MAX: usize = 20_000;

/// A change copies the maps, and shares the texts and the other subjects' versions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Schemas {
    by_id: BTreeMap<SchemaId, Arc<Schema>>,
    /// An import can bring one schema under two ids.
    by_guid: BTreeSet<(Uuid, SchemaId)>,
    /// None is empty.
    pub subjects: BTreeMap<Subject, Arc<Versions>>,
    /// A subject may have them before it has a version.
    pub settings: BTreeMap<Subject, Settings>,
    pub global: Settings,
    last_id: SchemaId,
    /// What the ids of removed schemas meant, so that an import cannot give one to another schema.
    retired: BTreeMap<SchemaId, Fingerprint>,
    forgotten_through: SchemaId,
    #[serde(skip)]
    json: Memo,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SchemaChange {
    PutSchema(Arc<Schema>),
    RemoveSchema(SchemaId),
    PutVersion(Subject, VersionNumber, Registration),
    RemoveVersion(Subject, VersionNumber),
    /// A subject's, or the whole registry's.
    PutSettings(Option<Subject>, Settings),
    SkipIds {
        last: SchemaId,
    },
}

impl Schemas {
    pub fn apply(&mut self, change: SchemaChange) {
        self.json = Memo::default();
        match change {
            SchemaChange::PutSchema(schema) => {
                self.last_id = self.last_id.max(schema.id);
                self.retired.remove(&schema.id);
                self.by_guid.insert((schema.guid, schema.id));
                self.by_id.insert(schema.id, schema);
            }
            SchemaChange::RemoveSchema(id) => self.retire(id),
            SchemaChange::PutVersion(subject, version, registration) => {
                Arc::make_mut(self.subjects.entry(subject).or_default()).insert(version, registration);
            }
            SchemaChange::RemoveVersion(subject, version) => {
                let Some(versions) = self.subjects.get_mut(&subject) else { return };
                Arc::make_mut(versions).remove(&version);
                if versions.is_empty() {
                    self.subjects.remove(&subject);
                }
            }
            SchemaChange::PutSettings(None, settings) => self.global = settings,
            SchemaChange::PutSettings(Some(subject), settings) if settings == Settings::default() => {
                self.settings.remove(&subject);
            }
            SchemaChange::PutSettings(Some(subject), settings) => drop(self.settings.insert(subject, settings)),
            SchemaChange::SkipIds { last } => self.last_id = last,
        }
    }

    fn retire(&mut self, id: SchemaId) {
        let Some(schema) = self.by_id.remove(&id) else { return };
        self.by_guid.remove(&(schema.guid, id));
        self.retired.insert(id, schema.fingerprint);
        if self.retired.len() > RETIRED_MAX
            && let Some((lowest, _)) = self.retired.pop_first()
        {
            self.forgotten_through = self.forgotten_through.max(lowest);
        }
    }

    pub fn by_id(&self, id: SchemaId) -> Option<&Arc<Schema>> {
        self.by_id.get(&id)
    }

    pub fn by_guid(&self, guid: Uuid) -> Option<&Arc<Schema>> {
        self.by_id(self.by_guid.range((guid, SchemaId(0))..=(guid, SchemaId::MAX)).next()?.1)
    }

    /// In the order of their ids.
    pub fn all(&self) -> impl ExactSizeIterator<Item = &Arc<Schema>> {
        self.by_id.values()
    }

    /// A subject's versions that are not deleted, from the oldest.
    pub fn live(&self, subject: &str) -> impl DoubleEndedIterator<Item = (VersionNumber, SchemaId)> + use<'_> {
        let all = self.subjects.get(subject).into_iter().flat_map(|versions| versions.iter());
        all.filter(|(_, it)| !it.deleted).map(|(&version, it)| (version, it.id))
    }

    /// Every version of every subject, deleted ones included.
    pub fn registrations(&self) -> impl Iterator<Item = (&Subject, VersionNumber, Registration)> {
        self.subjects.iter().flat_map(|(subject, all)| all.iter().map(move |(&version, &it)| (subject, version, it)))
    }

    /// All that `references` lead to, each under the name by which it is referred to, and after those that it needs.
    /// Of two with one name the first counts, as it does for Confluent's clients.
    pub fn imports<'a>(&'a self, references: &'a [Reference]) -> Vec<(&'a str, &'a Arc<Schema>)> {
        let (mut imports, mut seen) = (Vec::new(), BTreeSet::new());
        let mut path = vec![(None, references.iter())];
        while let Some((_, rest)) = path.last_mut() {
            match rest.next() {
                Some(Reference { name, id, .. }) => {
                    if let Some(schema) = self.by_id(*id).filter(|_| seen.insert(name)) {
                        path.push((Some((name.as_str(), schema)), schema.references.iter()));
                    }
                }
                None => imports.extend(path.pop().and_then(|(import, _)| import)),
            }
        }
        imports
    }

    /// What rules a subject, or with `None` one that has no settings of its own.
    pub fn settings_for(&self, subject: Option<&Subject>) -> Settings {
        subject.and_then(|subject| self.settings.get(subject)).map_or(self.global, |own| own.or(self.global))
    }

    /// `None` once all are used up.
    pub fn next_id(&self) -> Option<SchemaId> {
        (self.last_id < SchemaId::MAX).then(|| SchemaId(self.last_id.0 + 1))
    }

    /// Whether `id` has never meant a schema other than this one.
    pub fn may_mean(&self, id: SchemaId, fingerprint: Fingerprint) -> bool {
        let meant = self.by_id(id).map(|schema| schema.fingerprint).or_else(|| self.retired.get(&id).copied());
        meant.map_or(id > self.forgotten_through, |meant| meant == fingerprint)
    }

    /// Passes over ids that a part of the cluster which is lost may have given out.
    pub(super) fn skip_ids(&self, count: u32) -> SchemaChange {
        SchemaChange::SkipIds { last: SchemaId(self.last_id.0.saturating_add(count)).min(SchemaId::MAX) }
    }
}
