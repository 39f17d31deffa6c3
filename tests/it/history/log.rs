//! What an idempotent producer is promised: each record once, where it was told, and in the order of sending.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Place, Record, Violation};

/// Checks that the log holds each producer's acknowledged records, given in the order of sending, and nothing else.
pub fn check_log(producers: &[Vec<Record>], log: &[Record]) -> Vec<Violation> {
    let mut violations = Vec::new();
    let mut unclaimed: BTreeMap<Place, u32> = log.iter().map(|record| (record.place, record.fingerprint)).collect();
    let mut named = HashSet::new();
    for acknowledged in producers {
        let mut latest = HashMap::new();
        for &Record { place: place @ (partition, offset), fingerprint } in acknowledged {
            if !named.insert(place) {
                violations.push(Violation::TwoValues(place));
            }
            if unclaimed.remove(&place) != Some(fingerprint) {
                violations.push(Violation::Lost(place));
            }
            if latest.insert(partition, offset).is_some_and(|previous| offset < previous) {
                violations.push(Violation::OutOfOrder(place));
            }
        }
    }

    let sent: HashSet<u32> = producers.iter().flatten().map(|record| record.fingerprint).collect();
    violations.extend(unclaimed.into_iter().map(|(place, fingerprint)| {
        if sent.contains(&fingerprint) { Violation::Duplicate(place) } else { Violation::Unacknowledged(place) }
    }));
    violations
}

mod tests {
    use super::Violation::*;
    use super::*;

    fn record(offset: i64, value: char) -> Record {
        Record { place: (0, offset), fingerprint: value.into() }
    }

    #[test]
    fn producers_that_take_turns_in_several_partitions_pass() {
        let elsewhere = Record { place: (1, 0), ..record(0, 'w') };
        let log = [record(0, 'x'), record(1, 'y'), record(2, 'z'), elsewhere];
        assert_eq!(check_log(&[vec![log[0], log[2], elsewhere], vec![log[1]]], &log), []);
    }

    #[test]
    fn an_acknowledged_record_that_is_missing_or_replaced_is_lost() {
        let acknowledged = [vec![record(0, 'x'), record(1, 'y')]];
        assert_eq!(check_log(&acknowledged, &[record(0, 'x')]), [Lost((0, 1))]);
        assert_eq!(check_log(&acknowledged, &[record(0, 'x'), record(1, 'z')]), [Lost((0, 1))]);
    }

    #[test]
    fn a_retry_that_was_written_twice_or_a_record_from_nowhere_is_found() {
        let acknowledged = [vec![record(1, 'x')]];
        assert_eq!(check_log(&acknowledged, &[record(0, 'x'), record(1, 'x')]), [Duplicate((0, 0))]);
        assert_eq!(check_log(&acknowledged, &[record(0, 'y'), record(1, 'x')]), [Unacknowledged((0, 0))]);
    }

    #[test]
    fn an_offset_that_two_leaders_gave_out_is_found() {
        let acknowledged = [vec![record(0, 'x')], vec![record(0, 'y')]];
        assert_eq!(check_log(&acknowledged, &[record(0, 'x')]), [TwoValues((0, 0)), Lost((0, 0))]);
    }

    #[test]
    fn records_stored_in_another_order_than_they_were_sent_are_found() {
        let swapped = [vec![record(1, 'x'), record(0, 'y')]];
        assert_eq!(check_log(&swapped, &swapped[0]), [OutOfOrder((0, 0))]);
    }
}
