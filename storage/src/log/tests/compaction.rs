//! Compaction against the history of all that was appended, with a crash at each call that changes the disk.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::batch::Record;
use crate::disk::faults::with_hook;
use crate::{CompactionRules, Place, Retention, Step, StoppedLog};

/// A key, or none for 0, and whether it has a value.
type Write = (u8, bool);

struct Story {
    rig: Rig,
    history: Vec<Record>,
    /// The greatest that any round was given.
    expired_below: Offset,
}

impl Story {
    fn new() -> Story {
        let rig = Rig::with(LogOptions { segment_bytes: 400, cache: TailCache::new(2000) });
        Story { rig, history: Vec::new(), expired_below: Offset::ZERO }
    }

    /// Each record's timestamp is its offset.
    fn append(&mut self, writes: &[Write]) {
        let (log, mut builder) = (&self.rig.log, BatchBuilder::new());
        for (offset, &(key, has_value)) in (log.next_offset().0..).zip(writes) {
            let (key, value) = ((key > 0).then(|| vec![key].into()), has_value.then(|| offset.to_string().into()));
            let record = Record { offset: Offset(offset), timestamp: offset, key, value, headers: Vec::new() };
            builder.push(offset, record.key.as_deref(), record.value.as_deref(), &[]);
            self.history.push(record);
        }
        let batch = (!writes.is_empty()).then(|| builder.finish());
        log.append(&[Entry { batch, ..self.rig.next_entry(&[], 0) }]).unwrap();
    }

    /// Returns whether a round was due.
    fn compact(&mut self, rules: CompactionRules, keep: Keep) -> Result<bool, LogError> {
        self.expired_below = self.expired_below.max(rules.tombstones_expired_below);
        let Some(mut round) = self.rig.log.begin_compaction(&rules, keep, 1000)? else { return Ok(false) };
        while round.step()? != Step::Done {}
        Ok(true)
    }

    fn compact_fully(&mut self, tombstones_expired_below: Offset) {
        self.rig.log.seal().unwrap();
        let rules = CompactionRules { tombstones_expired_below, keys_max: 3, ..Default::default() };
        while self.compact(rules, KEEP_NOTHING).unwrap() {}
    }

    fn offsets(&self) -> Vec<i64> {
        records_of(&self.rig.log).iter().map(|record| record.offset.0).collect()
    }

    /// What holds at every moment.
    #[track_caller]
    fn assert_sound(&self) {
        let (log, held) = (&self.rig.log, records_of(&self.rig.log));
        let history = &self.history[log.start_offset().0 as usize..];
        assert!(held.iter().all(|record| *record == self.history[record.offset.0 as usize]));
        assert_eq!(table(&held), table(history), "a key has changed, or has come back");
        for (at, record) in history.iter().enumerate().filter(|(_, record)| !held.contains(record)) {
            let is_superseded = history[at + 1..].iter().any(|later| later.key == record.key);
            let has_expired = record.value.is_none() && record.offset < self.expired_below;
            assert!(record.key.is_some() && (is_superseded || has_expired), "{record:?} is gone");
        }
        for offset in history.iter().map(|record| record.offset) {
            let next = held.iter().find(|record| record.offset >= offset);
            let batches = log.read(offset, END, 1).unwrap();
            assert!((batches[0].base_offset()..batches[0].next_offset()).contains(&offset));
            let read = batches.iter().flat_map(Batch::records).map(Result::unwrap).find(|it| it.offset >= offset);
            assert_eq!(read.as_ref(), next);
            assert_eq!(log.find_time(offset.0, END).unwrap(), next.map(|record| (record.offset, record.timestamp)));
        }
        // After a failure half-way through a swap, the log serves the old segments and the folder has the new.
        let audited = self.audit();
        assert!(audited == held.len() as u64 || log.is_stopped() && audited < held.len() as u64);
    }

    /// Counts the records.
    #[track_caller]
    fn audit(&self) -> u64 {
        let stopped = StoppedLog::open(self.rig.folder.path()).unwrap();
        let audits = Vec::from_iter((0..stopped.segment_count()).map(|number| stopped.audit(number, Place::default())));
        assert!(audits.iter().all(|audit| audit.flaws.is_empty()), "{audits:?}");
        audits.iter().map(|audit| audit.records).sum()
    }
}

/// Also checks that the entries run on without a gap.
fn records_of(log: &Log) -> Vec<Record> {
    let entries = log.entries(0..u64::MAX, usize::MAX).unwrap();
    assert!(entries.windows(2).all(|pair| pair[0].end() == pair[1].start()));
    assert!(entries.iter().all(|entry| !entry.is_compacted() || entry.next_index() <= log.rewritten_below()));
    batches(&entries).iter().flat_map(Batch::records).map(Result::unwrap).collect()
}

fn table(records: &[Record]) -> BTreeMap<&Bytes, &Bytes> {
    let newest = BTreeMap::from_iter(records.iter().filter_map(|it| Some((it.key.as_ref()?, it.value.as_ref()))));
    newest.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

/// Runs `work` as a process that dies at its nth call would: that call and all later ones fail.
fn dying_at<T>(nth: usize, work: impl FnOnce() -> T) -> T {
    let calls = Rc::new(Cell::new(0));
    with_hook(
        move |_, _| if calls.replace(calls.get() + 1) < nth { Ok(()) } else { Err(ErrorKind::Other.into()) },
        work,
    )
}

fn busy_story() -> Story {
    let mut story = Story::new();
    for n in 0..24_u8 {
        story.rig.term = 1 + u64::from(n / 10);
        story.append(&[(1 + n % 5, n % 7 != 3), (10 + n % 11, n % 4 != 0)]);
    }
    story.rig.log.seal().unwrap();
    story
}

#[derive(Clone, Debug)]
enum Event {
    Append(Vec<Write>),
    Election,
    Seal,
    Restart,
    Retain(u64),
    Compact { keys_max: usize, kept: i64, expired: i64, joins_segments: bool, dies_at: usize },
}

fn event() -> impl Strategy<Value = Event> {
    let compact = (1..9_usize, 0..10_i64, 0..20_i64, any::<bool>(), 0..80_usize);
    prop_oneof![
        12 => vec((0..7_u8, proptest::bool::weighted(0.7)), 0..5).prop_map(Event::Append),
        1 => Just(Event::Election),
        1 => Just(Event::Seal),
        1 => Just(Event::Restart),
        1 => (800..3000_u64).prop_map(Event::Retain),
        4 => compact.prop_map(|(keys_max, kept, expired, joins_segments, dies_at)| {
            Event::Compact { keys_max, kept, expired, joins_segments, dies_at }
        }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_history_keeps_the_last_record_of_each_key_and_ends_with_nothing_else(events in vec(event(), 1..70)) {
        let mut story = Story::new();
        for event in events {
            match event {
                Event::Append(writes) => story.append(&writes),
                Event::Election => story.rig.term += 1,
                Event::Seal => story.rig.log.seal().unwrap(),
                Event::Restart => assert_eq!(story.rig.reopen().damage, []),
                Event::Retain(bytes) => {
                    story.rig.log.enforce(Retention { age: None, bytes: Some(bytes) }, KEEP_NOTHING, 0).unwrap();
                }
                Event::Compact { keys_max, kept, expired, joins_segments, dies_at } => {
                    let end = story.rig.log.next_offset();
                    let (keep, before) = (Keep { from_offset: end + -kept, ..KEEP_NOTHING }, story.offsets());
                    let tombstones_expired_below = end + -expired;
                    let rules = CompactionRules { keys_max, joins_segments, tombstones_expired_below, ..Default::default() };
                    if dying_at(dies_at, || story.compact(rules, keep)).is_err() {
                        story.assert_sound();
                        assert_eq!(story.rig.reopen().damage, []);
                    }
                    story.assert_sound();
                    let after = story.offsets();
                    assert!(before.iter().all(|offset| *offset < keep.from_offset.0 || after.contains(offset)));
                }
            }
        }
        story.compact_fully(END);
        story.assert_sound();
        let held = records_of(&story.rig.log);
        assert_eq!(held.iter().filter(|record| record.key.is_some()).count(), table(&held).len());
    }
}

#[test]
fn a_crash_at_any_call_of_a_round_or_of_the_recovery_after_it_loses_nothing() {
    let mut whole = busy_story();
    whole.compact_fully(END);
    for nth in 0.. {
        let mut story = busy_story();
        let rules = CompactionRules { tombstones_expired_below: END, ..Default::default() };
        let mut both_rounds = || (0..2).try_for_each(|_| story.compact(rules, KEEP_NOTHING).map(drop));
        if dying_at(nth, &mut both_rounds).is_ok() {
            return assert!(nth > 50, "only {nth} calls");
        }
        story.assert_sound();
        let (folder, options) = (story.rig.folder.path(), &story.rig.options);
        (0..).find(|&nth| dying_at(nth, || Log::open(folder, options.clone())).is_ok());
        assert_eq!((story.rig.reopen().damage, story.rig.files("tmp")), (vec![], vec![]));
        story.assert_sound();
        story.compact_fully(END);
        assert_eq!(story.offsets(), whole.offsets());
    }
}

#[test]
fn space_depends_on_the_live_keys_and_not_on_how_many_entries_there_were() {
    let mut story = Story::new();
    for _ in 0..10 {
        for n in 0..300 {
            story.append(&[(1 + (n % 3) as u8, true)]);
            story.append(&[]);
        }
        story.compact_fully(END);
        assert!(story.rig.log.size_bytes() < 1200, "{} bytes", story.rig.log.size_bytes());
        assert!(story.rig.files("log").len() <= 3);
    }
    assert_eq!((story.offsets(), story.rig.log.last()), (vec![2997, 2998, 2999], Some((5999, 1))));
}

#[test]
fn a_round_waits_for_the_lags_and_the_ratio_and_a_tombstone_for_its_expiry() {
    let mut story = busy_story();
    let (rules, age) = (CompactionRules::default(), Duration::from_millis);
    assert!(!story.compact(CompactionRules { lag_min: age(1000), ..rules }, KEEP_NOTHING).unwrap());
    assert!(!story.compact(rules, Keep { from_index: 1, ..KEEP_NOTHING }).unwrap());
    assert!(story.compact(CompactionRules { lag_min: age(900), ..rules }, KEEP_NOTHING).unwrap());

    story.append(&[(1, false)]);
    story.rig.log.seal().unwrap();
    let patient = CompactionRules { dirty_ratio_min: 0.5, lag_max: Some(age(990)), ..rules };
    assert!(!story.compact(patient, KEEP_NOTHING).unwrap());
    assert!(story.compact(CompactionRules { lag_max: Some(age(900)), ..patient }, KEEP_NOTHING).unwrap());
    for (expired_below, is_held) in [(48, true), (49, false)] {
        story.compact_fully(Offset(expired_below));
        assert_eq!(story.offsets().contains(&48), is_held);
    }
    assert!(!story.rig.log.has_clean_tombstones());
}

#[test]
fn a_copy_that_compaction_overtakes_goes_on_from_inside_a_void_and_a_round_ends_with_its_log() {
    let mut story = busy_story();
    let (log, copy) = (story.rig.log.clone(), story.rig.log.begin_successor().unwrap());
    copy.append(&log.entries(0..3, usize::MAX).unwrap()).unwrap();
    story.compact_fully(Offset::ZERO);
    let mut rest = log.entries(3..u64::MAX, usize::MAX).unwrap();
    assert!(rest[0].index < 3);
    rest[0] = rest[0].onward_from(Place { index: 3, offset: Offset(6) }).unwrap();
    copy.append(&rest).unwrap();

    let rules = CompactionRules { tombstones_expired_below: END, ..Default::default() };
    let mut round = log.begin_compaction(&rules, KEEP_NOTHING, 0).unwrap().unwrap();
    (0..2).for_each(|_| assert_ne!(round.step().unwrap(), Step::Done));
    log.adopt(copy).unwrap();
    log.discard_successor().unwrap();
    assert_eq!((round.step().unwrap(), log.clean_below()), (Step::Done, Offset::ZERO));
    assert!(log.rewritten_below() > 3);
    story.expired_below = END;
    story.assert_sound();
}

#[test]
fn retention_may_overtake_a_round_at_any_step() {
    for steps in 0..12 {
        let mut story = busy_story();
        let log = story.rig.log.clone();
        let mut round = log.begin_compaction(&CompactionRules::default(), KEEP_NOTHING, 0).unwrap().unwrap();
        let has_ended = (0..steps).any(|_| round.step().unwrap() == Step::Done);
        log.enforce(Retention { age: None, bytes: Some(0) }, Keep { from_index: 6, ..KEEP_NOTHING }, 0).unwrap();
        while !has_ended && round.step().unwrap() != Step::Done {}
        assert_eq!((log.clean_below(), story.rig.files("tmp")), (Offset(48), vec![]));
        story.rig.reopen();
        story.assert_sound();
    }
}

#[test]
fn damage_to_a_void_costs_no_record_and_a_damaged_ledger_only_a_round() {
    let mut story = busy_story();
    story.compact_fully(Offset::ZERO);
    let offsets = story.offsets();
    flip_bit(&Slot::Compaction.path(story.rig.folder.path()), 20);
    story.rig.reopen();
    assert_eq!((story.rig.log.rewritten_below(), story.rig.log.clean_below()), (24, Offset::ZERO));
    story.compact_fully(Offset::ZERO);
    assert_eq!(story.offsets(), offsets);

    let void = story.rig.log.entries(0..1, 1).unwrap().remove(0);
    flip_bit(&story.rig.segment(0), position_of(0) + 3);
    let Err(LogError::Damaged(damage)) = story.rig.log.read(Offset::ZERO, END, 1) else { panic!("it was read") };
    assert_eq!((damage.indexes, damage.offsets.end), (0..void.next_index(), void.next_offset()));
    assert!(void.next_index() > 5);
}
