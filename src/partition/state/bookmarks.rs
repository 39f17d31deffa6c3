//! The partition as the copy of one in another cluster.

use std::collections::BTreeMap;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::cluster::catalog::PipelineId;

/// How far a mirror has pulled its source. It is stored in the same entry as the records that brought it there, so no
/// crash, backup or recovery can part the two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The source topic's id. Nil if its cluster gives none.
    pub topic: Uuid,
    /// The source's first offset that has not been dealt with.
    pub next: Offset,
    /// The offset and the leader epoch of the last record that was read, by which a truncation is found.
    pub last: Option<(Offset, i32)>,
    /// Records that were left behind on purpose.
    pub dropped: u64,
    /// Offsets that the source had deleted before they were read.
    pub lost: u64,
}

/// By the id of each pull.
pub type Bookmarks = BTreeMap<PipelineId, Bookmark>;
