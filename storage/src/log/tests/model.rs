//! Random histories, checked after every step against a list of entries.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;
use crate::Retention;

#[derive(Clone, Debug)]
enum Step {
    /// For each entry, its records' timestamps and their size.
    Append(Vec<(Vec<i64>, usize)>),
    Sync,
    Checkpoint,
    Truncate(Index),
    Reset {
        skipped: u8,
    },
    Retain {
        retention: Retention,
        keep: Index,
    },
    Reopen,
    /// The unsynced bytes from some point on are missing, or some of them are zeros.
    PowerLoss {
        at: Index,
        zeroed_bytes: Option<usize>,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let entry = (vec(0..1000_i64, 0..4), prop_oneof![4 => 0..100_usize, 1 => 5_000..60_000_usize]);
    let retention = prop_oneof![
        (0..1000_u64).prop_map(|ms| Retention { age: Some(Duration::from_millis(ms)), bytes: None }),
        (0..300_000_u64).prop_map(|bytes| Retention { age: None, bytes: Some(bytes) }),
    ];
    prop_oneof![
        30 => vec(entry, 1..4).prop_map(Step::Append),
        6 => Just(Step::Sync),
        3 => Just(Step::Checkpoint),
        3 => any::<Index>().prop_map(Step::Truncate),
        1 => any::<u8>().prop_map(|skipped| Step::Reset { skipped }),
        4 => (retention, any::<Index>()).prop_map(|(retention, keep)| Step::Retain { retention, keep }),
        3 => Just(Step::Reopen),
        4 => (any::<Index>(), proptest::option::of(1..500_usize)).prop_map(|(at, zeroed_bytes)| Step::PowerLoss { at, zeroed_bytes }),
    ]
}

struct Model {
    rig: Rig,
    next: (u64, Offset),
    /// Entries below this index have been promised to last.
    promised_below: u64,
}

impl Model {
    fn apply(&mut self, step: Step) {
        let log = self.rig.log.clone();
        match step {
            Step::Append(shapes) => return self.append(&shapes),
            Step::Retain { retention, keep } => return self.retain(retention, keep),
            Step::Sync => log.sync().unwrap(),
            Step::Checkpoint => self.rig.checkpoint(),
            Step::Truncate(at) => {
                let kept = at.index(self.rig.expected.len() + 1);
                log.truncate_from(log.first_index() + kept as u64).unwrap();
                self.cut(kept);
            }
            Step::Reset { skipped } => {
                self.next = (self.next.0 + u64::from(skipped), self.next.1 + i64::from(skipped));
                log.reset(self.next.0, self.next.1).unwrap();
                self.rig.expected.clear();
            }
            Step::Reopen => assert_eq!(self.rig.reopen().cut_bytes, 0),
            Step::PowerLoss { at, zeroed_bytes } => self.lose_power(at, zeroed_bytes),
        }
        self.promised_below = self.next.0;
    }

    fn append(&mut self, shapes: &[(Vec<i64>, usize)]) {
        let mut entries = Vec::new();
        for (timestamps, value_bytes) in shapes {
            let entry = entry(self.next.0, self.rig.term, self.next.1, timestamps, *value_bytes);
            self.next = (entry.index + 1, entry.next_offset());
            entries.push(entry);
        }
        self.rig.log.append(&entries).unwrap();
        self.rig.expected.extend(entries.into_iter().map(stamped));
    }

    fn cut(&mut self, kept: usize) {
        if let Some(first_cut) = self.rig.expected.drain(kept..).next() {
            self.next = (first_cut.index, first_cut.base_offset);
        }
        self.rig.term += 1;
    }

    fn retain(&mut self, retention: Retention, keep: Index) {
        const NOW_MS: i64 = 1200;
        let Rig { log, expected, .. } = &mut self.rig;
        let from_index = log.first_index() + keep.index(expected.len() + 1) as u64;
        let size_before = log.size_bytes();
        log.enforce(retention, Keep { from_index, ..KEEP_NOTHING }, NOW_MS).unwrap();

        let removed: Vec<_> = expected.extract_if(.., |entry| entry.index < log.first_index()).collect();
        assert!(log.first_index() <= from_index);
        assert!(retention.bytes.is_none_or(|bytes| log.size_bytes() >= bytes.min(size_before)));
        let has_expired =
            |batch: &Batch| retention.age.is_none_or(|age| batch.max_timestamp() < NOW_MS - age.as_millis() as i64);
        assert!(batches(&removed).iter().all(has_expired));
    }

    fn lose_power(&mut self, at: Index, zeroed_bytes: Option<usize>) {
        let synced_below = self.rig.log.synced_index().map_or(0, |index| index + 1);
        let unsynced = self.rig.expected.iter().filter(|entry| entry.index >= synced_below);
        let lost_bytes = at.index(unsynced.map(frame::size_bytes).sum::<usize>() + 1);
        edit(self.rig.files("log").last().unwrap(), |bytes| {
            let from = bytes.len() - lost_bytes;
            match zeroed_bytes {
                Some(count) => bytes[from..].iter_mut().take(count).for_each(|byte| *byte = 0),
                None => bytes.truncate(from),
            }
        });
        assert_eq!(self.rig.reopen().damage, []);
        assert!(self.rig.log.next_index() >= self.promised_below.max(synced_below));
        self.cut((self.rig.log.next_index() - self.rig.log.first_index()) as usize);
    }

    fn check(&self, (at, max_bytes, timestamp): (Index, usize, i64)) {
        let Rig { log, expected, .. } = &self.rig;
        self.rig.assert_holds_expected();
        assert_eq!((log.next_index(), log.next_offset()), self.next);
        assert_eq!(log.size_bytes(), self.rig.files("log").iter().map(|path| size_of_file(path)).sum::<u64>());

        let all = batches(expected);
        let mut records = all.iter().flat_map(Batch::records).map(Result::unwrap);
        let first_in_time = records.find(|record| record.timestamp >= timestamp);
        assert_eq!(
            log.find_time(timestamp, END).unwrap(),
            first_in_time.map(|record| (record.offset, record.timestamp))
        );

        let from = log.start_offset() + at.index((self.next.1 - log.start_offset()) as usize + 1) as i64;
        let wanted = &all[all.partition_point(|batch| batch.next_offset() <= from)..];
        assert_eq!(log.read(from, END, max_bytes).unwrap(), fitting(wanted, max_bytes, |batch| batch.bytes().len()));

        let skipped = at.index(expected.len() + 1);
        let found = log.entries(log.first_index() + skipped as u64..u64::MAX, max_bytes).unwrap();
        assert_eq!(found, fitting(&expected[skipped..], max_bytes, Entry::size_bytes));
    }
}

/// The longest prefix within `max_bytes`, but at least one item.
fn fitting<T>(items: &[T], max_bytes: usize, size: impl Fn(&T) -> usize) -> &[T] {
    let fits = |&count: &usize| count <= 1 || items[..count].iter().map(&size).sum::<usize>() <= max_bytes;
    &items[..(0..=items.len()).take_while(fits).last().unwrap()]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_history_matches_the_model(
        segment_bytes in select(&[1, 2_000, 300_000, 1 << 30][..]),
        cache_bytes in select(&[0, 3_000, 200_000][..]),
        steps in vec((step(), (any::<Index>(), 0..100_000_usize, 0..1100_i64)), 1..70),
    ) {
        let rig = Rig::with(LogOptions { segment_bytes, cache: TailCache::new(cache_bytes) });
        let mut model = Model { rig, next: (0, Offset::ZERO), promised_below: 0 };
        for (step, probe) in steps {
            model.apply(step);
            model.check(probe);
        }
    }
}
