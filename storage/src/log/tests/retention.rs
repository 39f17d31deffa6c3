//! Which segments retention removes, and which it must not.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::*;
use crate::{Removed, Retention};

fn by_age(seconds: u64) -> Retention {
    Retention { age: Some(Duration::from_secs(seconds)), bytes: None }
}

fn by_size(bytes: u64) -> Retention {
    Retention { age: None, bytes: Some(bytes) }
}

/// The first index that is left.
fn trim(rig: &Rig, retention: Retention, keep: Keep, now_ms: i64) -> u64 {
    rig.log.enforce(retention, keep, now_ms).unwrap();
    rig.log.first_index()
}

#[test]
fn a_segment_goes_once_its_newest_record_has_expired() {
    let mut rig = Rig::new(4);
    rig.fill(10);
    assert_eq!(trim(&rig, Retention::default(), KEEP_NOTHING, i64::MAX), 0);
    assert_eq!(trim(&rig, by_age(u64::MAX), KEEP_NOTHING, 13_001), 0);
    assert_eq!(trim(&rig, by_age(10), KEEP_NOTHING, 13_000), 0);
    let removed = rig.log.enforce(by_age(10), KEEP_NOTHING, 13_001).unwrap();
    assert_eq!(removed, Removed { segments: 1, bytes: position_of(4) });
    assert!(matches!(rig.log.read(Offset(7), END, 1), Err(LogError::OffsetOutOfRange { start: Offset(8), .. })));
    assert_eq!((rig.files("log").len(), rig.files("index").len()), (2, 1));
}

#[test]
fn a_log_that_expires_entirely_keeps_its_numbering() {
    let mut rig = Rig::new(4);
    rig.fill(6);
    assert_eq!(trim(&rig, by_age(1), KEEP_NOTHING, 100_000), 6);
    rig.reopen();
    assert_eq!((rig.log.last(), rig.log.start_offset(), rig.log.next_offset()), (None, Offset(12), Offset(12)));
    assert_eq!(rig.log.enforce(by_age(1), KEEP_NOTHING, 200_000).unwrap(), Removed::default());
}

#[test]
fn a_slow_log_that_never_falls_idle_is_trimmed_too() {
    let mut rig = Rig::new(1000);
    for second in 0..100 {
        rig.fill(1);
        let oldest = trim(&rig, by_age(10), KEEP_NOTHING, second * 1000) as i64;
        assert!((second - 22..=(second - 10).max(0)).contains(&oldest), "{oldest} at {second}");
        assert!(rig.files("log").len() <= 3);
    }
}

#[test]
fn retention_by_size_keeps_at_least_its_limit() {
    let mut rig = Rig::new(4);
    rig.fill(10);
    let last_two = position_of(4) + position_of(2);
    assert_eq!(trim(&rig, by_size(last_two + 1), KEEP_NOTHING, 0), 0);
    assert_eq!(trim(&rig, by_size(last_two), KEEP_NOTHING, 0), 4);
    assert_eq!(rig.log.size_bytes(), last_two);
}

#[test]
fn a_size_limit_below_the_segment_size_takes_effect() {
    let mut rig = Rig::new(1000);
    for _ in 0..100 {
        rig.fill(1);
        trim(&rig, by_size(position_of(5)), KEEP_NOTHING, 0);
        assert!(rig.log.size_bytes() <= 2 * position_of(6));
    }
}

#[test]
fn retention_never_passes_what_must_be_kept() {
    for retention in [by_age(0), by_size(0)] {
        let mut rig = Rig::new(4);
        rig.fill(10);
        assert_eq!(trim(&rig, retention, Keep { from_index: 3, ..KEEP_NOTHING }, 100_000), 0);
        assert_eq!(trim(&rig, retention, Keep { from_offset: Offset(15), ..KEEP_NOTHING }, 100_000), 4);
        assert_eq!(rig.files("log").len(), 2, "a segment that must stay is not sealed early");
        assert_eq!(trim(&rig, retention, Keep { from_index: 8, from_offset: Offset(16) }, 100_000), 8);
    }
}

#[test]
fn records_without_a_believable_time_expire_by_when_they_were_written() {
    let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    for timestamp in [-1, i64::MAX] {
        let mut rig = Rig::new(4);
        rig.append(&[timestamp], 1);
        assert_eq!(trim(&rig, by_age(3600), KEEP_NOTHING, now_ms), 0);
        assert_eq!(trim(&rig, by_age(3600), KEEP_NOTHING, now_ms + 7_200_000), 1);
    }
}
