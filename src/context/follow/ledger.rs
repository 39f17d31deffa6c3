//! What a store was built from and how far, and whether that still holds. It does no I/O.

use std::collections::BTreeMap;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::survey::{Survey, Witness};
use super::{Assignment, Fold};
use crate::cluster::catalog::{PartitionId, TopicId};
use crate::context::store::{Fault, Floor};

/// Of the store's entries and of what is in this file.
const FORMAT: u32 = 1;

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Identity {
    formats: (u32, u32),
    cluster: Uuid,
    topics: Vec<TopicId>,
    terms: String,
}

/// How far one partition has been applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub next: Offset,
    /// Taken at `next`, or a little later.
    pub witness: Witness,
    /// How far the partition was compacted when reading began. No record was read that a tombstone below this deletes.
    compacted: Offset,
    pub floor: Floor,
    /// The floor at the start of the last sweep that finished.
    pub swept: Floor,
}

/// How far a partition must be applied, or has been.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reach {
    pub next: Offset,
    pub floor: Floor,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reaches(pub BTreeMap<PartitionId, Reach>);

impl Identity {
    pub fn new<F: Fold>(cluster: Uuid, assignment: &Assignment<F::Terms>) -> Identity {
        let terms = serde_json::to_string(&assignment.terms).expect("terms have only string keys");
        Identity { formats: (FORMAT, F::FORMAT), cluster, topics: assignment.topics.clone(), terms }
    }

    pub fn check(&self, stored: &Identity) -> Result<(), Fault> {
        let difference = match stored {
            _ if stored == self => return Ok(()),
            _ if stored.formats != self.formats => "its files are of another release",
            _ if stored.cluster != self.cluster => "its files are another cluster's",
            _ if stored.topics != self.topics => "its files were built from another topic",
            _ => "its definition has changed",
        };
        Err(Fault::Outdated(difference))
    }
}

impl Place {
    /// Of a partition from which nothing has been read.
    pub fn begin(survey: &Survey) -> Place {
        Place { next: survey.witness.next, witness: survey.witness, compacted: survey.compacted, ..Place::default() }
    }

    /// `survey` is the leader's, with its witness taken where this one's was.
    pub fn check_resumable(&self, survey: &Survey) -> Result<(), Fault> {
        if survey.witness != self.witness || survey.end < self.witness.next {
            return Err(Fault::Outdated("its topic was rewound by a recovery or a restore"));
        }
        self.check_complete(survey)?;
        // Its retention may have been shorter for a while, and nothing remembers that.
        if survey.compacted > self.next.max(self.compacted) {
            return Err(Fault::Outdated("its topic's tombstones were compacted while the node was away"));
        }
        Ok(())
    }

    /// Whether all that matters from `next` on was still there when `survey` was taken.
    pub fn check_complete(&self, survey: &Survey) -> Result<(), Fault> {
        if survey.floor.tombstones > self.next.max(self.compacted) {
            return Err(Fault::Outdated("it was behind for longer than its topic's tombstone_retention"));
        }
        Ok(())
    }

    pub fn reach(&self) -> Reach {
        Reach { next: self.next, floor: self.floor }
    }

    /// A sweep waits for the records below the floor, or it would leave them behind.
    pub fn is_due_for_sweep(&self) -> bool {
        self.floor != self.swept && self.next >= self.floor.start.max(self.floor.tombstones)
    }
}

impl Reach {
    fn raised_to(self, other: Reach) -> Reach {
        Reach { next: self.next.max(other.next), floor: self.floor.raised_to(other.floor) }
    }
}

impl Reaches {
    /// Returns whether anything has moved.
    pub fn raise(&mut self, other: &Reaches) -> bool {
        let moves = !self.covers(other);
        for (&id, &reach) in &other.0 {
            self.0.entry(id).and_modify(|own| *own = own.raised_to(reach)).or_insert(reach);
        }
        moves
    }

    pub fn covers(&self, goal: &Reaches) -> bool {
        goal.0.iter().all(|(id, &wanted)| self.0.get(id).is_some_and(|&own| own.raised_to(wanted) == own))
    }

    /// In offsets.
    pub fn short_of(&self, goal: &Reaches) -> u64 {
        let short = |(id, wanted): (&PartitionId, &Reach)| {
            let from = self.0.get(id).map_or(Offset::ZERO, |own| own.next).max(wanted.floor.start);
            (wanted.next.0 - from.0).max(0) as u64
        };
        goal.0.iter().map(short).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn survey(tombstones: i64, compacted: i64) -> Survey {
        let floor = Floor { start: Offset::ZERO, tombstones: Offset(tombstones) };
        Survey { floor, compacted: Offset(compacted), stable: Offset(100), end: Offset(100), ..Survey::default() }
    }

    #[test]
    fn only_a_tombstone_that_went_unread_and_could_delete_a_row_of_the_store_outdates_it() {
        // When reading began, where it is, the tombstones that may have gone, and whether the store still holds.
        for (compacted, next, tombstones, holds) in
            [(0, 50, 50, true), (0, 50, 51, false), (80, 0, 80, true), (80, 50, 80, true), (80, 50, 81, false)]
        {
            let place = Place { next: Offset(next), ..Place::begin(&survey(0, compacted)) };
            assert_eq!(place.check_complete(&survey(tombstones, 90)).is_ok(), holds, "{place:?} {tombstones}");
        }
    }

    #[test]
    fn after_an_absence_a_retention_that_is_long_now_proves_nothing() {
        let place = Place { next: Offset(50), ..Place::begin(&survey(0, 0)) };
        assert_eq!(place.check_resumable(&survey(0, 50)), Ok(()));
        assert!(place.check_resumable(&survey(0, 51)).is_err());
    }

    #[test]
    fn a_log_that_is_shorter_or_of_another_incarnation_outdates_it() {
        let witness = |incarnation| serde_json::from_value(serde_json::json!({"next": 60, "incarnation": incarnation}));
        let now = Survey { witness: witness(Some(7)).unwrap(), ..survey(0, 0) };
        let place = Place::begin(&now);
        assert_eq!(place.check_resumable(&now), Ok(()));
        assert!(place.check_resumable(&Survey { end: Offset(59), ..now }).is_err());
        assert!(place.check_resumable(&Survey { witness: witness(Some(8)).unwrap(), ..now }).is_err());
        assert!(place.check_resumable(&Survey { witness: witness(None).unwrap(), ..now }).is_err());
    }
}
