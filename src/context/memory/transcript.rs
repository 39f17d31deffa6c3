//! Which turns a conversation has, as a plain value. It comes out the same in whichever order they are added.

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use crate::cluster::catalog::PartitionId;

/// Later turns are greater. Two share a time only if they were answered side by side, on two nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TurnId {
    pub time_ms: i64,
    /// Of its result's id.
    pub digest: [u8; 8],
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub id: TurnId,
    /// Where its result is.
    pub partition: PartitionId,
    pub offset: Offset,
    pub bytes: usize,
}

/// The oldest first.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transcript(Vec<Entry>);

impl Transcript {
    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    /// False if it has that turn already, or `turns_max` later ones.
    pub fn add(&mut self, entry: Entry, turns_max: usize) -> bool {
        let place = self.0.binary_search_by_key(&entry.id, |it| it.id).err();
        place.filter(|place| self.0.len() - place < turns_max).map(|place| self.0.insert(place, entry)).is_some()
    }

    /// Takes out the oldest turn, if it has too many.
    pub fn shed(&mut self, turns_max: usize) -> Option<TurnId> {
        (self.0.len() > turns_max).then(|| self.0.remove(0).id)
    }

    /// False if it has no such turn.
    pub fn remove(&mut self, id: TurnId) -> bool {
        self.0.binary_search_by_key(&id, |it| it.id).map(|place| self.0.remove(place)).is_ok()
    }

    /// Those that are at most `ttl_ms` old at `time_ms`.
    pub fn alive(&self, time_ms: i64, ttl_ms: i64) -> &[Entry] {
        &self.0[self.0.partition_point(|it| time_ms.saturating_sub(it.id.time_ms) > ttl_ms)..]
    }

    /// For a turn that comes after all of these, though its record may be stamped no later.
    pub fn next_ms(&self, time_ms: i64) -> i64 {
        self.0.last().map_or(time_ms, |last| time_ms.max(last.id.time_ms.saturating_add(1)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::cluster::catalog::TopicId;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn it_holds_the_latest_turns_in_whichever_order_and_however_often_they_come(
            mut turns in prop::collection::vec((0..20_i64, 0..2_u8), 0..40),
            (turns_max, time_ms, ttl_ms) in (1..8_usize, 0..30_i64, 1..15_i64),
        ) {
            let partition = PartitionId { topic: TopicId::random(), index: 0 };
            let mut transcript = Transcript::default();
            for &(time_ms, digest) in &turns {
                let id = TurnId { time_ms, digest: [digest; 8] };
                let entry = Entry { id, partition, offset: Offset(0), bytes: 0 };
                let was_added = transcript.add(entry, turns_max);
                prop_assert!(transcript.shed(turns_max).is_none_or(|shed| was_added && shed < entry.id));
            }
            turns.sort_unstable();
            turns.dedup();
            let latest = &turns[turns.len().saturating_sub(turns_max)..];
            let plain = |entries: &[Entry]| Vec::from_iter(entries.iter().map(|it| (it.id.time_ms, it.id.digest[0])));
            prop_assert_eq!(plain(transcript.entries()), latest);
            let alive = Vec::from_iter(latest.iter().copied().filter(|(said_ms, _)| said_ms + ttl_ms >= time_ms));
            prop_assert_eq!(plain(transcript.alive(time_ms, ttl_ms)), alive);
            prop_assert!(turns.iter().all(|&(said_ms, _)| said_ms < transcript.next_ms(time_ms)));
        }
    }
}
