//! Whether a round of compaction is due, and which segments it may touch.

use std::time::Duration;

use crate::log::index::Index;
use crate::log::retention::cutoff_ms;
use crate::log::segment::Sealed;
use crate::{Keep, Log, LogError, Offset};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CompactionRules {
    /// A segment is left alone until all its records are this old.
    pub lag_min: Duration,
    /// A round is due once a record that no round has seen is this old.
    pub lag_max: Option<Duration>,
    /// A round is due once this share of the bytes that it may touch is new to compaction.
    pub dirty_ratio_min: f64,
    /// Tombstones below this go, once an earlier round has removed what they deleted. That too makes a round due.
    pub tombstones_expired_below: Offset,
    /// Whether small segments are joined. Old records would then outlive an age limit, beside new ones.
    pub joins_segments: bool,
    /// A round stops learning at this many keys, and leaves the rest to the next.
    pub keys_max: usize,
}

impl Default for CompactionRules {
    fn default() -> CompactionRules {
        CompactionRules {
            lag_min: Duration::ZERO,
            lag_max: None,
            dirty_ratio_min: 0.0,
            tombstones_expired_below: Offset::ZERO,
            joins_segments: true,
            // Just under what a table of 50 MiB holds.
            keys_max: 1_800_000,
        }
    }
}

impl Log {
    /// The oldest segments, as far as a round may touch them. `None` unless one is due.
    pub(super) fn due_segments(
        &self,
        rules: &CompactionRules,
        keep: Keep,
        now_ms: i64,
    ) -> Result<Option<Vec<Sealed>>, LogError> {
        let (mut segments, ledger) = {
            let state = self.shared.state.lock();
            let released = state.sealed.iter().take_while(|sealed| keep.releases_all_before(sealed.end.place));
            (Vec::from_iter(released.copied()), state.ledger)
        };
        let clean_below = self.clean_below();
        let clean = segments.partition_point(|sealed| sealed.end.place.offset <= clean_below);
        if !rules.lag_min.is_zero() {
            let mut ripe = clean;
            while let Some(next) = segments.get(ripe)
                && self.precedes(next.id, next.end, cutoff_ms(now_ms, rules.lag_min))?
            {
                ripe += 1;
            }
            segments.truncate(ripe);
        }
        let Some(end) = segments.last().map(|last| last.end.place.offset) else { return Ok(None) };

        let expired_below = rules.tombstones_expired_below.min(clean_below).min(end);
        let bytes = |segments: &[Sealed]| segments.iter().map(|sealed| sealed.end.position).sum::<u64>() as f64;
        let is_due = ledger.first_tombstone.is_some_and(|first| first < expired_below)
            || clean < segments.len()
                && (bytes(&segments[clean..]) >= rules.dirty_ratio_min * bytes(&segments)
                    || self.is_overdue(segments[clean], rules, now_ms)?);
        Ok(is_due.then_some(segments))
    }

    fn is_overdue(&self, dirty: Sealed, rules: &CompactionRules, now_ms: i64) -> Result<bool, LogError> {
        let Some(lag_max) = rules.lag_max else { return Ok(false) };
        let first = Index::load(&dirty.id.index_path(self.folder()))?.and_then(|index| index.first_records());
        self.precedes(dirty.id, first.unwrap_or(dirty.end), cutoff_ms(now_ms, lag_max))
    }
}
