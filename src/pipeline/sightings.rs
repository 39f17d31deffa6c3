//! When a runner first saw each record in its input, however much later it gets to read it.
//!
//! A record's own timestamp will not do. It is its producer's, from another clock, and may be years old.

use std::collections::VecDeque;
use std::time::Instant;

use fatwood_storage::Offset;

/// Sightings are merged if they are closer than the oldest one's age divided by this. So their number grows with the
/// logarithm of the wait, to some thousands at most, and a wait is understated by about 2% of the longest.
const PRECISION: u32 = 64;

/// Each end that the input had, and when.
#[derive(Default)]
pub struct Sightings(VecDeque<(Offset, Instant)>);

impl Sightings {
    pub fn note(&mut self, end: Offset, now: Instant) {
        let before_last = self.0.len().checked_sub(2).map(|index| self.0[index].1);
        if before_last.is_some_and(|seen| now - seen <= (now - self.0[0].1) / PRECISION) {
            self.0.pop_back();
        }
        self.0.push_back((end, now));
    }

    /// Forgets the records before `offset`. `None` if it was read before it was noted.
    pub fn of(&mut self, offset: Offset) -> Option<Instant> {
        while self.0.pop_front_if(|(end, _)| *end <= offset).is_some() {}
        self.0.front().map(|&(_, seen)| seen)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_long_backlog_takes_little_room_and_its_records_keep_nearly_their_own_times() {
        let (mut sightings, start) = (Sightings::default(), Instant::now());
        let arrival = |offset: i64| start + Duration::from_millis(offset as u64);
        (0..200_000).for_each(|offset| sightings.note(Offset(offset + 1), arrival(offset)));
        assert!(sightings.0.len() < 1000, "{}", sightings.0.len());

        for offset in 0..200_000 {
            let seen = sightings.of(Offset(offset)).unwrap();
            assert!((arrival(offset)..=arrival(offset + offset / 50)).contains(&seen), "{offset}");
        }
        assert_eq!((sightings.of(Offset(200_000)), sightings.0.len()), (None, 0));
    }
}
