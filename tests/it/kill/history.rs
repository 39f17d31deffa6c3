//! Judges what happened in a run with crashes against what Fatwood promises.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;

use crate::support::Stored;

/// A record's partition and offset.
pub type Place = (u32, i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Answered,
    DeadLettered,
    Dropped,
}

/// A record of a pipeline's input, and what should become of it.
#[derive(Clone, Debug)]
pub struct Input {
    pub place: Place,
    pub key: String,
    pub fate: Fate,
}

/// A result or a dead letter.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub source: Place,
    pub key: String,
    pub fate: Fate,
    /// Where it was written, in the topic for its fate.
    pub place: Place,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Violation {
    /// An acknowledged record is not at the place its acknowledgement named.
    Lost(Place),
    /// The log holds a record that no acknowledgement named, such as a second copy of a retried one.
    Unacknowledged(Place),
    /// This record, or its outcome, does not come after that of its key's previous record.
    OutOfOrder(Place),
    WrongOutcomes {
        input: Place,
        expected: Fate,
        found: Vec<Fate>,
    },
    WrongKey(Place),
    /// An outcome names this input, which does not exist.
    Invented(Place),
    MiscountedDrops {
        expected: usize,
        counted: usize,
    },
}

/// Checks that the log holds the `acknowledged` records, given in the order they were sent, and nothing else.
pub fn check_log(acknowledged: &[Stored], log: &[Stored]) -> Vec<Violation> {
    let mut violations = Vec::new();
    let mut unclaimed: BTreeMap<Place, &Stored> = log.iter().map(|record| (place(record), record)).collect();
    let mut latest: HashMap<&Option<Bytes>, Place> = HashMap::new();
    for record in acknowledged {
        if unclaimed.remove(&place(record)) != Some(record) {
            violations.push(Violation::Lost(place(record)));
        }
        if !follows(place(record), latest.insert(&record.message.key, place(record))) {
            violations.push(Violation::OutOfOrder(place(record)));
        }
    }
    violations.extend(unclaimed.into_keys().map(Violation::Unacknowledged));
    violations
}

/// Checks that each of the `inputs`, given in log order, met its fate exactly once, and that each key kept its order.
pub fn check_outcomes(inputs: &[Input], outcomes: &[Outcome], counted_drops: usize) -> Vec<Violation> {
    let mut violations = Vec::new();
    let mut unclaimed: BTreeMap<Place, Vec<&Outcome>> = BTreeMap::new();
    for outcome in outcomes {
        unclaimed.entry(outcome.source).or_default().push(outcome);
    }

    // Results and dead letters are different topics, so a key has an order in each.
    let mut latest: HashMap<(&str, bool), Place> = HashMap::new();
    for input in inputs {
        match unclaimed.remove(&input.place).unwrap_or_default().as_slice() {
            [] if input.fate == Fate::Dropped => {}
            [only] if only.fate == input.fate => {
                if only.key != input.key {
                    violations.push(Violation::WrongKey(input.place));
                }
                if !follows(only.place, latest.insert((&input.key, only.fate == Fate::Answered), only.place)) {
                    violations.push(Violation::OutOfOrder(input.place));
                }
            }
            others => violations.push(Violation::WrongOutcomes {
                input: input.place,
                expected: input.fate,
                found: others.iter().map(|outcome| outcome.fate).collect(),
            }),
        }
    }
    violations.extend(unclaimed.into_keys().map(Violation::Invented));

    let expected = inputs.iter().filter(|input| input.fate == Fate::Dropped).count();
    if counted_drops != expected {
        violations.push(Violation::MiscountedDrops { expected, counted: counted_drops });
    }
    violations
}

pub fn place(record: &Stored) -> Place {
    (record.partition, record.offset)
}

/// Order exists only within a partition, so a key that moves to another has lost it.
fn follows((partition, offset): Place, previous: Option<Place>) -> bool {
    previous.is_none_or(|previous| previous.0 == partition && previous.1 < offset)
}

mod tests {
    use super::Fate::{Answered, DeadLettered, Dropped};
    use super::Violation::*;
    use super::*;
    use crate::support::Message;

    fn record(offset: i64, value: &str) -> Stored {
        Stored { partition: 0, offset, message: Message::new(value).with_key("a") }
    }

    /// Four records of one key, and the outcomes that they should have.
    fn faultless() -> (Vec<Input>, Vec<Outcome>) {
        let input = |(offset, fate)| Input { place: (0, offset), key: "a".into(), fate };
        let inputs = (0..).zip([Answered, DeadLettered, Dropped, Answered]).map(input).collect();
        (inputs, vec![outcome(0, Answered, 0), outcome(1, DeadLettered, 0), outcome(3, Answered, 1)])
    }

    fn outcome(source: i64, fate: Fate, offset: i64) -> Outcome {
        Outcome { source: (0, source), key: "a".into(), fate, place: (0, offset) }
    }

    fn check_after(damage: impl FnOnce(&mut Vec<Outcome>)) -> Vec<Violation> {
        let (inputs, mut outcomes) = faultless();
        damage(&mut outcomes);
        check_outcomes(&inputs, &outcomes, 1)
    }

    fn wrong(offset: i64, expected: Fate, found: &[Fate]) -> [Violation; 1] {
        [WrongOutcomes { input: (0, offset), expected, found: found.to_vec() }]
    }

    #[test]
    fn a_faultless_history_passes() {
        let log = [record(0, "x"), record(1, "y")];
        assert_eq!(check_log(&log, &log), []);
        assert_eq!(check_after(|_| {}), []);
    }

    #[test]
    fn an_acknowledged_record_that_is_missing_or_replaced_is_lost() {
        let acknowledged = [record(0, "x"), record(1, "y")];
        assert_eq!(check_log(&acknowledged, &[record(0, "x")]), [Lost((0, 1))]);
        assert_eq!(check_log(&acknowledged, &[record(0, "x"), record(1, "z")]), [Lost((0, 1))]);
    }

    #[test]
    fn a_retry_that_was_written_twice_is_found() {
        assert_eq!(check_log(&[record(1, "x")], &[record(0, "x"), record(1, "x")]), [Unacknowledged((0, 0))]);
    }

    #[test]
    fn records_stored_in_another_order_than_they_were_sent_are_found() {
        let swapped = [record(1, "x"), record(0, "y")];
        assert_eq!(check_log(&swapped, &swapped), [OutOfOrder((0, 0))]);
    }

    #[test]
    fn an_input_with_no_outcome_or_with_two_is_found() {
        assert_eq!(check_after(|all| all.truncate(2)), wrong(3, Answered, &[]));
        assert_eq!(check_after(|all| all.push(outcome(3, Answered, 2))), wrong(3, Answered, &[Answered, Answered]));
        let both = [DeadLettered, Answered];
        assert_eq!(check_after(|all| all.push(outcome(1, Answered, 2))), wrong(1, DeadLettered, &both));
    }

    #[test]
    fn an_outcome_of_the_wrong_kind_key_or_input_is_found() {
        assert_eq!(check_after(|all| all[2].fate = DeadLettered), wrong(3, Answered, &[DeadLettered]));
        assert_eq!(check_after(|all| all.push(outcome(2, Answered, 2))), wrong(2, Dropped, &[Answered]));
        assert_eq!(check_after(|all| all[2].key = "b".into()), [WrongKey((0, 3))]);
        assert_eq!(check_after(|all| all.push(outcome(4, Answered, 2))), [Invented((0, 4))]);
    }

    #[test]
    fn a_result_that_overtakes_its_key_or_changes_partition_is_found() {
        assert_eq!(check_after(|all| all[0].place = (0, 2)), [OutOfOrder((0, 3))]);
        assert_eq!(check_after(|all| all[2].place = (1, 1)), [OutOfOrder((0, 3))]);
    }

    #[test]
    fn drops_counted_twice_or_not_at_all_are_found() {
        let (inputs, outcomes) = faultless();
        for counted in [0, 2] {
            assert_eq!(check_outcomes(&inputs, &outcomes, counted), [MiscountedDrops { expected: 1, counted }]);
        }
    }
}
