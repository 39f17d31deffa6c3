//! When a group's offsets go: because an operator deletes them, or because it has not been used for a week.
//!
//! The log has a [`Note`] for each group. A coordinator that finds one of a group with members, and no members, counts
//! the week from that moment. So a restart or a failover can put an expiry off, and never brings one forward.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::record::{self, Encoded};
use super::table::Table;
use crate::cluster::catalog::{Catalog, PartitionId};
use crate::coordinator::limits::{BARE_GROUP_RETENTION, OFFSETS_RETENTION};
use crate::coordinator::roll::Roll;
use crate::coordinator::{GroupError, Kind, Outcomes, check_writable};

/// A commit to a group without members is noted as this much later, so that the next ones need no note.
pub const COMMIT_SLACK: Duration = Duration::from_secs(60 * 60);

/// This is a stored form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub kind: Kind,
    /// No member or commit came after this time. `None` while it has members.
    pub idle_since_ms: Option<i64>,
}

pub enum Erasure {
    Groups(Vec<String>),
    /// `None` stands for a partition that does not exist.
    Positions {
        group: String,
        partitions: Vec<Option<PartitionId>>,
    },
    Expired {
        now_ms: i64,
    },
}

impl Note {
    /// For a group that is in use at `now_ms`, or has been until then.
    pub fn of(group: &str, table: &Table, roll: &Roll, now_ms: i64, slack: Duration) -> Note {
        if let Some(kind) = roll.kind(group) {
            return Note { kind, idle_since_ms: None };
        }
        let earlier = table.note(group);
        let kind = roll.arrivals.get(group).or(earlier.map(|note| &note.kind)).cloned().unwrap_or_default();
        let covering = earlier.and_then(|note| note.idle_since_ms).filter(|&since_ms| since_ms >= now_ms);
        Note { kind, idle_since_ms: Some(covering.unwrap_or(now_ms + slack.as_millis() as i64)) }
    }
}

impl Erasure {
    /// The records that carry it out, and how it ends for each group or partition that it names.
    pub fn plan(&self, table: &Table, roll: &Roll, catalog: &Catalog) -> Result<(Vec<Encoded>, Outcomes), GroupError> {
        let planned: Vec<Result<Encoded, GroupError>> = match self {
            Erasure::Groups(ids) => ids.iter().map(|id| delete_group(id, table, roll)).collect(),
            Erasure::Positions { group, .. } if !table.has(group) && !roll.has(group) => {
                return Err(GroupError::UnknownGroup);
            }
            Erasure::Positions { group, partitions } => {
                let subscribed = roll.subscribed(group, catalog)?;
                let delete = |partition: &Option<PartitionId>| match partition {
                    None => Err(GroupError::UnknownPartition),
                    Some(id) if subscribed.contains(&id.topic) => Err(GroupError::Subscribed),
                    Some(id) => Ok(record::position_gone(group, *id)),
                };
                partitions.iter().map(delete).collect()
            }
            Erasure::Expired { now_ms } => {
                return Ok((table.ids().filter_map(|id| expire(id, table, roll, *now_ms)).collect(), Vec::new()));
            }
        };
        let mut records = Vec::new();
        let outcomes = planned.into_iter().map(|planned| planned.map(|record| records.push(record))).collect();
        Ok((records, outcomes))
    }
}

fn delete_group(id: &str, table: &Table, roll: &Roll) -> Result<Encoded, GroupError> {
    check_writable(id)?;
    match (roll.has(id), table.has(id)) {
        (true, _) => Err(GroupError::NotEmpty),
        (false, true) => Ok(record::group_gone(id)),
        (false, false) => Err(GroupError::UnknownGroup),
    }
}

fn expire(id: &str, table: &Table, roll: &Roll, now_ms: i64) -> Option<Encoded> {
    // Offsets from before there were notes start their week now.
    let Some(note) = table.note(id) else {
        return Some(record::note(id, &Note::of(id, table, roll, now_ms, Duration::ZERO)));
    };
    let retention = if table.has_positions(id) { OFFSETS_RETENTION } else { BARE_GROUP_RETENTION };
    let is_due = now_ms.saturating_sub(note.idle_since_ms?) >= retention.as_millis() as i64;
    (is_due && !roll.has(id) && roll.arrivals.get(id).is_none()).then(|| record::group_gone(id))
}
