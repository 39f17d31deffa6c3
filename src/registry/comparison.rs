//! Which versions a schema has to be compared with, and in which directions.

use super::Version;
use crate::cluster::catalog::schemas::{Compatibility, SchemaId, Schemas, Subject, VersionNumber};
use crate::record::schemas::Schema as CompiledSchema;

/// An id never changes its meaning, so one that a schema has passed stays passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Comparison {
    pub version: VersionNumber,
    pub id: SchemaId,
    pub direction: Direction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Direction {
    /// The new schema reads the old one's records.
    Backward,
    Forward,
}

impl Comparison {
    /// Those that a new version has to pass, the latest version's first.
    pub fn due(schemas: &Schemas, subject: &Subject) -> Vec<Comparison> {
        let level = level(schemas, subject);
        let rivals = schemas.live(subject.as_str()).rev().take(if level.is_transitive() { usize::MAX } else { 1 });
        rivals.flat_map(|(version, id)| Comparison::under(level, version, id)).collect()
    }

    pub fn with(schemas: &Schemas, version: &Version) -> Vec<Comparison> {
        Comparison::under(level(schemas, &version.subject), version.number, version.schema.id).collect()
    }

    fn under(level: Compatibility, version: VersionNumber, id: SchemaId) -> impl Iterator<Item = Comparison> {
        let directions = [(level.is_backward(), Direction::Backward), (level.is_forward(), Direction::Forward)];
        directions
            .into_iter()
            .filter_map(move |(is_due, direction)| is_due.then_some(Comparison { version, id, direction }))
    }

    /// Why it fails. Blocks.
    pub fn obstacles(self, new: &CompiledSchema, old: &CompiledSchema) -> Vec<String> {
        let (obstacles, lead) = match self.direction {
            Direction::Backward => (new.obstacles_to_reading(old), format!("it cannot read version {}", self.version)),
            Direction::Forward => (old.obstacles_to_reading(new), format!("version {} cannot read it", self.version)),
        };
        obstacles.iter().map(|obstacle| format!("{lead}: {obstacle}")).collect()
    }
}

pub(super) fn level(schemas: &Schemas, subject: &Subject) -> Compatibility {
    schemas.settings_for(Some(subject)).compatibility.unwrap_or_default()
}
