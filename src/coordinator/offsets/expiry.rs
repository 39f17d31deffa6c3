//! When a group's offsets go: because an operator deletes them, or because it has not been used for a week.
//!
//! The log has a [`Note`] for each group. A coordinator that finds one of a group with members, and no members, counts
//! the week from that moment. So a restart or a failover can put an expiry off, and never brings one forward.

use std::collections::BTreeSet;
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
    /// Transactional ids too.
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
        match self {
            Erasure::Groups(ids) => {
                let outcomes = Outcomes::from_iter(ids.iter().map(|id| check_deletable(id, table, roll)));
                let deleted = ids.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
                Ok((deleted.map(|(id, _)| record::group_gone(id)).collect(), outcomes))
            }
            Erasure::Positions { group, .. } if !table.has(group) && !roll.has(group) => Err(GroupError::UnknownGroup),
            Erasure::Positions { group, partitions } => {
                let subscribed = roll.subscribed(group, catalog)?;
                // A set, because a partition named many times would multiply the group's id in the log.
                let mut deleted = BTreeSet::new();
                let mut delete = |partition: Option<PartitionId>| {
                    let id = partition.ok_or(GroupError::UnknownPartition)?;
                    if subscribed.contains(&id.topic) {
                        return Err(GroupError::Subscribed);
                    }
                    deleted.insert(id);
                    Ok(())
                };
                let outcomes = partitions.iter().copied().map(&mut delete).collect();
                Ok((deleted.into_iter().map(|id| record::position_gone(group, id)).collect(), outcomes))
            }
            Erasure::Expired { now_ms } => {
                let groups = table.ids().filter_map(|id| expire(id, table, roll, *now_ms));
                let accounts = table.book.expired(*now_ms).map(|id| record::account_gone(id));
                Ok((groups.chain(accounts).collect(), Vec::new()))
            }
        }
    }
}

fn check_deletable(id: &str, table: &Table, roll: &Roll) -> Result<(), GroupError> {
    check_writable(id)?;
    match (roll.has(id), table.has(id)) {
        (true, _) => Err(GroupError::NotEmpty),
        (false, true) => Ok(()),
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
