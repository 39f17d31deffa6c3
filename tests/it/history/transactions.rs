//! What transactions promise: all of one is read or none, once, and compaction keeps each key's last committed value.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::Deserialize;

use super::{Place, Violation, place};
use crate::support::Stored;

/// A writer, and a serial number of its own.
pub type TransactionId = (u8, u32);
/// Each record's `tag` header: its transaction, and its number among that one's records in the topic.
pub type Tag = (TransactionId, usize);

/// How the writer meant it to end. See `steady_transactor.py`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Plan {
    Commit,
    Abort,
    Fence,
    Abandon,
    Interrupt,
}

/// What the writer knows of how it did end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Told {
    Committed,
    Aborted,
    Unknown,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Transaction {
    pub id: TransactionId,
    pub plan: Plan,
    pub told: Told,
    /// How many it wrote to the plain topic.
    pub records: usize,
    /// The keys that it wrote to the compacted topic, which no other writer uses, and whether it deleted them.
    pub updates: Vec<(String, bool)>,
}

/// A record as a reader got it.
#[derive(Clone, Debug, Deserialize)]
pub struct Seen {
    pub place: Place,
    pub tag: Tag,
    pub key: String,
    pub deletes: bool,
}

impl Seen {
    pub fn of(record: &Stored) -> Seen {
        let tag = serde_json::from_str(record.header("tag")).unwrap();
        Seen { place: place(record), tag, key: record.key().into(), deletes: record.message.value.is_none() }
    }
}

/// The transactions that must be read. No other may be.
pub struct Commits<'a>(BTreeMap<TransactionId, &'a Transaction>);

impl<'a> Commits<'a> {
    /// One whose end is unknown counts if any of it is in the `last` reading of the plain topic.
    pub fn among(transactions: &'a [Transaction], last: &[Seen]) -> Commits<'a> {
        let read: HashSet<TransactionId> = last.iter().map(|seen| seen.tag.0).collect();
        let counts =
            |it: &&Transaction| it.told == Told::Committed || it.told == Told::Unknown && read.contains(&it.id);
        Commits(transactions.iter().filter(counts).map(|it| (it.id, it)).collect())
    }

    pub fn include(&self, seen: &Seen) -> bool {
        self.0.contains_key(&seen.tag.0)
    }

    pub fn check_fencing(&self) -> Vec<Violation> {
        self.0.values().filter(|it| it.plan == Plan::Fence).map(|it| Violation::Unfenced(it.id)).collect()
    }

    /// Checks a reading that may have gaps: it has only what was committed, once, and in each writer's order.
    pub fn check_isolation(&self, reading: &[Seen]) -> Vec<Violation> {
        let (mut tags, mut latest) = (HashSet::new(), HashMap::new());
        let check = |seen @ &Seen { place, tag, .. }: &Seen| {
            let ((writer, _), _) = tag;
            if !self.include(seen) {
                Some(Violation::AbortedRead(place, tag))
            } else if !tags.insert(tag) {
                Some(Violation::Duplicate(place))
            } else {
                let previous = latest.insert((writer, place.0), tag);
                previous.is_some_and(|previous| tag < previous).then_some(Violation::OutOfOrder(place))
            }
        };
        reading.iter().filter_map(check).collect()
    }

    /// Checks a reading of all of the plain topic, or of its copy.
    pub fn check_whole(&self, reading: &[Seen]) -> Vec<Violation> {
        let tags: HashSet<Tag> = reading.iter().map(|seen| seen.tag).collect();
        let check = |it: &&Transaction| match (0..it.records).filter(|&part| tags.contains(&(it.id, part))).count() {
            0 => Some(Violation::LostCommit(it.id)),
            found => (found < it.records).then_some(Violation::Torn(it.id)),
        };
        self.check_isolation(reading).into_iter().chain(self.0.values().filter_map(check)).collect()
    }

    /// Checks a reading of all of the compacted topic.
    pub fn check_table(&self, reading: &[Seen]) -> Vec<Violation> {
        let expected = table(self.updates());
        let found = table(reading.iter().map(|seen| (seen.tag, seen.key.as_str(), seen.deletes)));
        let check = |key: &&str| {
            let (expected, found) = (expected.get(key).copied(), found.get(key).copied());
            (expected != found).then(|| Violation::WrongValue { key: key.to_string(), expected, found })
        };
        let keys = BTreeSet::from_iter(expected.keys().chain(found.keys()));
        self.check_isolation(reading).into_iter().chain(keys.into_iter().filter_map(check)).collect()
    }

    /// How many values such a reading lacks, and how many tombstones that were their key's last record.
    pub fn removed_from(&self, reading: &[Seen]) -> [usize; 2] {
        let tags: HashSet<Tag> = reading.iter().map(|seen| seen.tag).collect();
        let values = self.updates().filter(|(tag, _, deletes)| !deletes && !tags.contains(tag)).count();
        let mut gone: HashSet<&str> = self.updates().map(|(_, key, _)| key).collect();
        reading.iter().for_each(|seen| _ = gone.remove(seen.key.as_str()));
        [values, gone.len()]
    }

    fn updates(&self) -> impl Iterator<Item = (Tag, &'a str, bool)> {
        self.0.values().flat_map(|&it| {
            (0..).zip(&it.updates).map(move |(part, (key, deletes))| ((it.id, part), key.as_str(), *deletes))
        })
    }
}

/// The record that gives each key its value.
fn table<'a>(updates: impl Iterator<Item = (Tag, &'a str, bool)>) -> HashMap<&'a str, Tag> {
    let last: HashMap<_, _> = updates.map(|(tag, key, deletes)| (key, (!deletes).then_some(tag))).collect();
    last.into_iter().filter_map(|(key, tag)| Some((key, tag?))).collect()
}

mod tests {
    use super::Violation::*;
    use super::*;

    /// Each has two records, and one update.
    fn history() -> Vec<Transaction> {
        let ends = [
            (Plan::Commit, Told::Committed, "a", false),
            (Plan::Commit, Told::Committed, "b", false),
            (Plan::Commit, Told::Committed, "b", true),
            (Plan::Fence, Told::Aborted, "a", true),
            (Plan::Interrupt, Told::Unknown, "a", false),
        ];
        let transaction = |(serial, (plan, told, key, deletes)): (u32, (_, _, &str, _))| {
            let updates = vec![(key.into(), deletes)];
            Transaction { id: (0, serial), plan, told, records: 2, updates }
        };
        (0..).zip(ends).map(transaction).collect()
    }

    /// In one partition. 31 stands for transaction 3's record 1.
    fn reading(records: &[u32]) -> Vec<Seen> {
        let seen = |(offset, record): (i64, &u32)| {
            let (key, deletes) = history()[*record as usize / 10].updates[0].clone();
            Seen { place: (0, offset), tag: ((0, record / 10), *record as usize % 10), key, deletes }
        };
        (0..).zip(records).map(seen).collect()
    }

    const SURE: [u32; 6] = [0, 1, 10, 11, 20, 21];

    fn check(records: &[u32]) -> Vec<Violation> {
        Commits::among(&history(), &reading(records)).check_whole(&reading(records))
    }

    fn check_with(more: &[u32]) -> Vec<Violation> {
        check(&[&SURE, more].concat())
    }

    fn check_table(records: &[u32]) -> Vec<Violation> {
        Commits::among(&history(), &reading(&SURE)).check_table(&reading(records))
    }

    #[test]
    fn a_transaction_whose_end_is_unknown_may_be_whole_or_absent_but_not_torn() {
        assert_eq!(check_with(&[]), []);
        assert_eq!(check_with(&[40, 41]), []);
        assert_eq!(check_with(&[41]), [Torn((0, 4))]);
    }

    #[test]
    fn an_aborted_record_that_was_read_is_found() {
        assert_eq!(check_with(&[30]), [AbortedRead((0, 6), ((0, 3), 0))]);
        let history = history();
        let read_too_soon = Commits::among(&history, &reading(&SURE)).check_isolation(&reading(&[40]));
        assert_eq!(read_too_soon, [AbortedRead((0, 0), ((0, 4), 0))]);
    }

    #[test]
    fn a_commit_that_is_lost_torn_doubled_or_overtaken_is_found() {
        assert_eq!(check(&[0, 1, 20, 21]), [LostCommit((0, 1))]);
        assert_eq!(check(&[0, 1, 10, 20, 21]), [Torn((0, 1))]);
        assert_eq!(check_with(&[21]), [Duplicate((0, 6))]);
        assert_eq!(check(&[0, 1, 20, 21, 10, 11]), [OutOfOrder((0, 4))]);
    }

    #[test]
    fn a_fenced_producer_that_commits_is_found() {
        let mut history = history();
        assert_eq!(Commits::among(&history, &[]).check_fencing(), []);
        history[3].told = Told::Committed;
        assert_eq!(Commits::among(&history, &[]).check_fencing(), [Unfenced((0, 3))]);
    }

    #[test]
    fn every_stage_of_compaction_passes_and_is_counted() {
        let history = history();
        for (records, removed) in [(&[0, 10, 20][..], [0, 0]), (&[0, 20], [1, 0]), (&[0], [1, 1])] {
            assert_eq!(check_table(records), []);
            assert_eq!(Commits::among(&history, &[]).removed_from(&reading(records)), removed);
        }
    }

    #[test]
    fn a_value_that_an_aborted_record_displaced_or_that_outlived_its_tombstone_is_found() {
        assert_eq!(check_table(&[20]), [WrongValue { key: "a".into(), expected: Some(((0, 0), 0)), found: None }]);
        assert_eq!(check_table(&[0, 10]), [WrongValue { key: "b".into(), expected: None, found: Some(((0, 1), 0)) }]);
    }
}
