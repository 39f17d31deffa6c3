//! What a pipeline is promised: one outcome for each input, and each key's outcomes in order.

use std::collections::{BTreeMap, HashMap};

use super::{Place, Violation, place};
use crate::support::Stored;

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

impl Outcome {
    pub fn result(record: &Stored) -> Outcome {
        let source = &record.json()["source"];
        let source = (source["partition"].as_u64().unwrap() as u32, source["offset"].as_i64().unwrap());
        Outcome { source, key: record.key().into(), fate: Fate::Answered, place: place(record) }
    }

    pub fn dead_letter(record: &Stored) -> Outcome {
        let partition = record.header("__connect.errors.partition").parse().unwrap();
        let offset = record.header("__connect.errors.offset").parse().unwrap();
        Outcome {
            source: (partition, offset),
            key: record.key().into(),
            fate: Fate::DeadLettered,
            place: place(record),
        }
    }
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

/// Order exists only within a partition, so a key that moves to another has lost it.
fn follows((partition, offset): Place, previous: Option<Place>) -> bool {
    previous.is_none_or(|previous| previous.0 == partition && previous.1 < offset)
}

mod tests {
    use super::Fate::{Answered, DeadLettered, Dropped};
    use super::Violation::*;
    use super::*;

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
        assert_eq!(check_after(|_| {}), []);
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
