//! Appends and reads on a healthy log, and the tail cache.

use std::thread;

use super::*;
use crate::Retention;

#[test]
fn stored_batches_carry_their_offset_and_term() {
    let mut rig = Rig::new(100);
    rig.fill(1);
    rig.term = 7;
    rig.append(&[], 0);
    rig.fill(1);
    let batch = rig.log.read(Offset(3), END, 0).unwrap().remove(0);
    assert_eq!((batch.base_offset(), batch.leader_epoch()), (Offset(2), 7));
    assert_eq!(batch.records().map(|record| record.unwrap().offset).collect::<Vec<_>>(), [Offset(2), Offset(3)]);
}

#[test]
fn only_a_new_log_starts_where_its_first_entry_says() {
    let mut rig = Rig::new(100);
    rig.expected.push(stamped(entry(5, 1, Offset(9), &[0], 1)));
    rig.log.append(&rig.expected).unwrap();
    for (index, offset) in [(5, 9), (7, 10), (6, 11)] {
        let outcome = rig.log.append(&[entry(index, 1, Offset(offset), &[], 0)]);
        assert!(matches!(outcome, Err(LogError::OutOfOrder { next_index: 6, next_offset: Offset(10), .. })));
    }
    let good_then_bad = [entry(6, 1, Offset(10), &[], 0), entry(8, 1, Offset(10), &[], 0)];
    assert!(matches!(rig.log.append(&good_then_bad), Err(LogError::OutOfOrder { index: 8, .. })));
    rig.reopen();
    assert_eq!((rig.log.first_index(), rig.log.start_offset()), (5, Offset(9)));
    rig.assert_holds_expected();
}

#[test]
fn an_entry_over_the_limit_is_refused() {
    let rig = Rig::new(100);
    let huge = Entry { note: vec![0; crate::MAX_ENTRY_BYTES + 1].into(), ..rig.next_entry(&[], 0) };
    assert!(matches!(rig.log.append(&[huge]), Err(LogError::EntryTooLarge { index: 0, .. })));
}

#[test]
fn a_read_returns_its_first_batch_whole_and_then_keeps_to_its_limits() {
    let mut rig = Rig::new(2);
    rig.fill(5);
    let (all, size) = (batches(&rig.expected), rig.expected[0].batch.as_ref().unwrap().bytes().len());
    assert_eq!(rig.log.read(Offset(3), END, 1).unwrap(), all[1..2]);
    assert_eq!(rig.log.read(Offset(3), END, 3 * size - 1).unwrap(), all[1..3]);
    assert_eq!(rig.log.read(Offset(3), END, 3 * size).unwrap(), all[1..4]);
    assert_eq!(rig.log.read(Offset(0), Offset(4), usize::MAX).unwrap(), all[..2]);
    assert_eq!(rig.log.read(Offset(10), END, usize::MAX).unwrap(), []);
    for outside in [Offset(-1), Offset(11)] {
        assert!(matches!(rig.log.read(outside, END, 1), Err(LogError::OffsetOutOfRange { next: Offset(10), .. })));
    }
}

#[test]
fn a_time_finds_the_first_record_that_reaches_it_although_times_are_unordered() {
    let mut rig = Rig::new(1);
    for timestamps in [[10, 30, 20], [5, 5, 5], [25, 50, 40]] {
        rig.append(&timestamps, 50);
    }
    let find = |timestamp, until| rig.log.find_time(timestamp, until).unwrap().map(|(offset, time)| (offset.0, time));
    assert_eq!([0, 20, 31, 51].map(|time| find(time, END)), [Some((0, 10)), Some((1, 30)), Some((7, 50)), None]);
    assert_eq!(find(31, Offset(7)), None);
}

#[test]
fn the_cache_serves_recent_entries_without_the_disk() {
    let mut rig = Rig::with(LogOptions { cache: TailCache::new(2000), ..LogOptions::default() });
    rig.fill(20);
    shorten(&rig.segment(0), 0);
    assert_eq!(rig.log.read_cached(Offset(37), END, usize::MAX), Some(batches(&rig.expected[18..])));
    assert_eq!(rig.log.entries(18..20, usize::MAX).unwrap(), rig.expected[18..]);
    assert_eq!(rig.log.read_cached(Offset(40), END, usize::MAX), Some(vec![]));
    assert_eq!(rig.log.read_cached(Offset(0), END, usize::MAX), None);
}

#[test]
fn logs_share_one_cache_budget_and_give_it_back() {
    let cache = TailCache::new(10_000);
    let [mut idle, mut busy] =
        [(); 2].map(|()| Rig::with(LogOptions { cache: cache.clone(), ..LogOptions::default() }));
    idle.fill(1);
    busy.fill(1);
    busy.append(&[0], 20_000);
    assert_eq!(idle.log.read_cached(Offset(0), END, usize::MAX), Some(batches(&idle.expected)));
    assert_eq!(busy.log.read_cached(Offset(0), END, usize::MAX), None);

    busy.fill(100);
    assert_eq!(idle.log.read_cached(Offset(0), END, usize::MAX), None);
    assert!((9_000..=10_000).contains(&cache.used_bytes()), "{}", cache.used_bytes());
    drop(busy);
    assert_eq!(cache.used_bytes(), 0);
}

#[test]
fn the_cache_does_not_pin_the_buffer_that_an_entry_came_in() {
    let rig = Rig::with(LogOptions::default());
    let request = Bytes::from(vec![1; 1 << 20]);
    rig.log.append(&[Entry { note: request.slice(..4), ..rig.next_entry(&[], 0) }]).unwrap();
    assert!(request.is_unique() && rig.options.cache.used_bytes() > 0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_log_of_many_segments_keeps_one_file_open() {
    let mut rig = Rig::new(1);
    rig.fill(50);
    rig.reopen();
    rig.assert_holds_expected();
    let targets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    let folder = rig.folder.path().canonicalize().unwrap();
    assert_eq!(targets.filter(|target| target.starts_with(&folder)).count(), 1);
}

#[test]
fn a_reader_misses_nothing_while_others_append_sync_and_trim() {
    const COUNT: u64 = 2000;
    let mut rig = Rig::with(LogOptions { segment_bytes: position_of(7), cache: TailCache::new(1000) });
    let log = rig.log.clone();
    let mut seen = Vec::new();
    thread::scope(|scope| {
        let appender = scope.spawn(|| rig.fill_synced(COUNT));
        loop {
            let is_last_round = appender.is_finished();
            let from = seen.last().map_or(Offset::ZERO, Batch::next_offset);
            seen.extend(log.read(from, END, usize::MAX).unwrap());
            log.save(Slot::Checkpoint, b"").unwrap();
            let keep = Keep { from_offset: from, ..KEEP_NOTHING };
            log.enforce(Retention { age: None, bytes: Some(0) }, keep, 0).unwrap();
            if is_last_round {
                break;
            }
        }
    });
    assert_eq!(seen, batches(&rig.expected));
    assert_eq!(rig.reopen().damage, []);
    assert_eq!(rig.log.next_index(), COUNT);
}
