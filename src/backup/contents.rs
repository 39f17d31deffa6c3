//! The first thing in a backup: the catalog, and how much of each log follows. The names are the JSON's.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::cluster::catalog::{Catalog, PartitionId};
use crate::cluster::{Point, Term, time_at};
use crate::manifest::{Name, Retention};

#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub id: Uuid,
    /// Of Fatwood, on the node that served it.
    pub release: String,
    /// All that was acknowledged before this moment is in the backup.
    pub began_ms: i64,
    /// The highest of any partition.
    pub term: Term,
    pub catalog: Catalog,
    /// Every partition of the catalog, in the order of their ids.
    pub extents: Vec<Extent>,
}

#[derive(Serialize, Deserialize)]
pub struct Extent {
    pub partition: PartitionId,
    pub start: Point,
    /// Pipelines resume from their watermarks before this entry.
    pub progress_index: u64,
    pub end: Point,
    /// How many of its offsets have no record, once it has been read.
    #[serde(skip)]
    pub compacted: i64,
}

impl Contents {
    /// In RFC 3339.
    pub fn began(&self) -> impl Display {
        humantime::format_rfc3339_seconds(time_at(self.began_ms))
    }

    /// Users' topics whose retention is shorter than the backup's age.
    pub fn outlived(&self, now_ms: i64) -> Vec<&Name> {
        let age = Duration::from_millis((now_ms - self.began_ms).max(0) as u64);
        let topics = self.catalog.topics.values().filter(|topic| !topic.name.is_internal());
        let topics = topics.filter(|topic| topic.settings.cleanup.deletes());
        let outlived = topics.filter(|topic| matches!(topic.settings.retention, Retention::For(kept) if kept < age));
        outlived.map(|topic| &topic.name).collect()
    }
}

/// What users have made, without Fatwood's own topics.
impl Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let topics = self.catalog.topics.values().filter(|topic| !topic.name.is_internal());
        let topics = BTreeSet::from_iter(topics.map(|topic| topic.id));
        let extents = self.extents.iter().filter(|extent| topics.contains(&extent.partition.topic));
        let records = extents.map(|extent| (extent.end.offset - extent.start.offset - extent.compacted) as usize).sum();
        let count = |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let (records, topics) = (count(records, "record"), count(topics.len(), "topic"));
        let (models, pipelines) =
            (count(self.catalog.models.len(), "model"), count(self.catalog.pipelines.len(), "pipeline"));
        write!(f, "{records} in {topics}, {models} and {pipelines}")
    }
}
