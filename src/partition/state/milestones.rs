//! When every replica had been compacted how far. A tombstone's retention counts from the first that passes it.

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

const MILESTONES_MAX: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Milestone {
    pub below: Offset,
    /// By the leader's clock.
    pub time_ms: i64,
}

/// In the order of their offsets. To forget one is safe: its tombstones wait for the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Milestones(Vec<Milestone>);

impl Milestones {
    pub fn reach(&self) -> Offset {
        self.0.last().map_or(Offset::ZERO, |last| last.below)
    }

    pub fn reached_by(&self, time_ms: i64) -> Offset {
        self.0.iter().take_while(|it| it.time_ms <= time_ms).last().map_or(Offset::ZERO, |last| last.below)
    }

    pub(super) fn add(&mut self, milestone: Milestone, expired_ms: i64) {
        let expired_below = self.reached_by(expired_ms);
        self.0.retain(|old| old.below >= expired_below);
        self.0.push(milestone);
        if self.0.len() > MILESTONES_MAX {
            // The one whose loss leaves the shortest wait.
            let wait_ms = |&at: &usize| self.0[at + 1].time_ms.saturating_sub(self.0[at - 1].time_ms);
            let least = (1..MILESTONES_MAX).min_by_key(wait_ms).unwrap_or(1);
            self.0.remove(least);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tombstone_never_expires_early_nor_much_late_however_many_rounds_there_are() {
        const RETENTION_MS: i64 = 1000;
        let mut milestones = Milestones::default();
        for time_ms in 1..10_000 {
            let expired_ms = time_ms - RETENTION_MS;
            milestones.add(Milestone { below: Offset(time_ms), time_ms }, expired_ms);
            let Offset(expired_below) = milestones.reached_by(expired_ms);
            assert!((expired_ms - RETENTION_MS / 8..=expired_ms.max(0)).contains(&expired_below), "at {time_ms}");
            assert!(milestones.0.len() <= MILESTONES_MAX && milestones.reach() == Offset(time_ms));
        }
    }
}
