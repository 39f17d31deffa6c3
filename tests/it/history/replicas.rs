//! What replicas promise each other: two that hold an entry of one index and term are equal up to it.

use fatwood_storage::Entry;

use super::{Violation, checksum};

/// Stands for one entry of a replica's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub index: u64,
    pub term: u64,
    fingerprint: u32,
}

impl Mark {
    pub fn of(entry: &Entry) -> Mark {
        let batch = entry.batch.as_ref().map_or(&[][..], |batch| batch.bytes());
        let fingerprint = checksum([&entry.base_offset.0.to_be_bytes(), &entry.note[..], batch]);
        Mark { index: entry.index, term: entry.term, fingerprint }
    }
}

/// Checks replicas that were in sync against the `newest`. One may start later, lag, or end in entries that an
/// election has just made void.
pub fn check_replicas(newest: &[Mark], others: &[Vec<Mark>]) -> Vec<Violation> {
    let start = |replica: &[Mark]| replica.first().map_or(0, |mark| mark.index);
    let check = |other: &Vec<Mark>| {
        let from = start(newest).max(start(other));
        let [own, other] = [newest, other].map(|replica| replica.iter().skip_while(move |mark| mark.index < from));
        let pairs = Vec::from_iter(own.zip(other));
        let Some(last) = pairs.iter().rposition(|(own, other)| own.term == other.term) else { return Some(from) };
        pairs[..=last].iter().find(|(own, other)| own != other).map(|(own, _)| own.index)
    };
    others.iter().filter_map(check).map(Violation::Diverged).collect()
}

mod tests {
    use super::Violation::*;
    use super::*;

    /// Against a log of the terms 1, 1, 2 and 4.
    fn check(start: u64, entries: &[(u64, char)]) -> Vec<Violation> {
        let log = |start, entries: &[(u64, char)]| {
            let mark = |(index, &(term, value)): (u64, &(u64, char))| Mark { index, term, fingerprint: value.into() };
            Vec::from_iter((start..).zip(entries).map(mark))
        };
        check_replicas(&log(0, &[(1, 'a'), (1, 'b'), (2, 'c'), (4, 'd')]), &[log(start, entries)])
    }

    #[test]
    fn a_replica_that_starts_later_lags_or_has_a_void_tail_passes() {
        assert_eq!(check(2, &[(2, 'c'), (4, 'd')]), []);
        assert_eq!(check(0, &[(1, 'a'), (1, 'b')]), []);
        assert_eq!(check(0, &[(1, 'a'), (1, 'b'), (2, 'c'), (3, 'x')]), []);
    }

    #[test]
    fn a_replica_with_another_past_or_with_nothing_is_found() {
        assert_eq!(check(0, &[(1, 'a'), (1, 'x')]), [Diverged(1)]);
        assert_eq!(check(1, &[(1, 'b'), (3, 'c'), (4, 'd')]), [Diverged(2)]);
        assert_eq!(check(0, &[]), [Diverged(0)]);
    }
}
