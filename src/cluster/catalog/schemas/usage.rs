//! How much the registry holds, and may.

use std::fmt;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::Schemas;

/// What is deleted counts until it is deleted permanently. The names are the JSON's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub subjects: usize,
    pub versions: usize,
    pub schemas: usize,
    /// Of the schemas' texts and references.
    pub bytes: usize,
}

impl Usage {
    /// The whole catalog is one entry of the log at a restore, and is written with every checkpoint.
    pub const MAX: Usage = Usage { subjects: 10_000, versions: 50_000, schemas: 20_000, bytes: 16 << 20 };
}

impl Schemas {
    pub fn usage(&self) -> Usage {
        Usage {
            subjects: self.subjects.len(),
            versions: self.subjects.values().map(|versions| versions.len()).sum(),
            schemas: self.by_id.len(),
            bytes: self.all().map(|schema| schema.bytes()).sum(),
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let count = |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let [used, room] = [self.bytes, Usage::MAX.bytes].map(|bytes| ByteSize(bytes as u64));
        write!(f, "{} in {}, {used} of {room}", count(self.schemas, "schema"), count(self.subjects, "subject"))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use fatwood_storage::MAX_ENTRY_BYTES;
    use uuid::Uuid;

    use super::super::*;
    use super::*;

    /// A peer's message and a backup's frame can be larger than an entry.
    #[test]
    fn a_full_registry_of_what_json_writes_longest_takes_under_half_of_an_entry() {
        const SCALE: usize = 1000;
        let mut schemas = Schemas::default();
        let subject = |n: usize| Subject::new(&format!("{n}{}", "\"".repeat(Subject::BYTES_MAX - 1))).unwrap();
        for n in 0..(Usage::MAX.schemas + RETIRED_MAX) / SCALE {
            let (id, guid) = (SchemaId(SchemaId::MAX.0 - n as u32), Uuid::new_v4());
            let (text, kind) = ("\u{1}".repeat(Usage::MAX.bytes / Usage::MAX.schemas), SchemaKind::Protobuf);
            let schema = Schema { id, guid, fingerprint: Fingerprint(guid), kind, text, references: Vec::new() };
            schemas.apply(SchemaChange::PutSchema(Arc::new(schema)));
            if n < RETIRED_MAX / SCALE {
                schemas.apply(SchemaChange::RemoveSchema(id));
            }
        }
        for n in 0..Usage::MAX.versions / SCALE {
            let (subject, version) = (subject(n % (Usage::MAX.subjects / SCALE)), VersionNumber::MAX.0 - n as u32);
            let settings = Settings { compatibility: Some(Compatibility::BackwardTransitive), ..Settings::default() };
            schemas.apply(SchemaChange::PutSettings(Some(subject.clone()), settings));
            let registration = Registration { id: SchemaId::MAX, deleted: true };
            schemas.apply(SchemaChange::PutVersion(subject, VersionNumber(version), registration));
        }
        let bytes = serde_json::to_vec(&schemas).unwrap().len() * SCALE;
        assert!(bytes < MAX_ENTRY_BYTES / 2, "{bytes}");
    }
}
