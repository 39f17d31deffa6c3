//! The cutter by example, and under runners that crash at any step.

mod crashes;

use std::time::Duration;

use fatwood_storage::Offset;

use super::caps::WINDOW_BYTES_MAX;
use super::terms::AHEAD_MS_MAX;
use super::*;
use crate::manifest::{Period, WindowSpec};
use crate::partition::Closing;
use crate::pipeline::gate::Claim;

/// Long after every record.
const NOW_MS: i64 = 1_000_000_000;
const SPEC: WindowSpec =
    WindowSpec { size: Period(Duration::from_secs(5)), grace: Duration::from_secs(1), max_records: 3 };

fn member(offset: i64, key: u8, time_ms: i64) -> Entry {
    let nature = Nature::Member { group: [key; 32], values: 5, claim: Claim::default() };
    Entry { offset: Offset(offset), time_ms, bytes: 10, nature }
}

/// Of one key, from offset 0.
fn read(cutter: &mut Cutter, times_ms: &[i64], now_ms: i64) {
    (0..).zip(times_ms).for_each(|(offset, &time_ms)| _ = cutter.read(member(offset, 0, time_ms), now_ms));
}

/// Each cut as its window's start or its kind of failure, and its offsets.
fn taken(cutter: &mut Cutter) -> Vec<String> {
    let spell = |cut: Cut| {
        let what = cut.verdict.map_or_else(|failure| failure.kind.as_str().to_owned(), |it| it.start_ms.to_string());
        format!("{what} {:?}", Vec::from_iter(cut.offsets.iter().map(|offset| offset.0)))
    };
    cutter.take().1.into_iter().map(spell).collect()
}

fn cutter() -> Cutter {
    Cutter::new(SPEC, Vec::new(), false)
}

#[test]
fn a_backlog_is_cut_by_its_own_time_and_the_grace_is_exact() {
    let mut cutter = cutter();
    read(&mut cutter, &[0, 5000, 5999, 4999, 6000, 4999, 20_000], NOW_MS);
    assert_eq!(taken(&mut cutter), ["0 [0, 3]", "late [5]", "5000 [1, 2, 4]"]);
    assert_eq!(cutter.open(), (1, 1));
}

#[test]
fn a_stray_timestamp_affects_only_its_own_record() {
    let mut cutter = cutter();
    let future_ms = NOW_MS + AHEAD_MS_MAX + 1;
    read(&mut cutter, &[0, 1, future_ms, i64::MAX, NOW_MS, 2, -1, 6000], NOW_MS);
    assert_eq!(taken(&mut cutter), ["request [2]", "request [3]", "request [6]", "0 [0, 1, 5]"]);
}

#[test]
fn a_fast_clock_makes_no_live_record_late() {
    let mut cutter = cutter();
    read(&mut cutter, &[NOW_MS, NOW_MS + 30_000, NOW_MS + 30_001, NOW_MS], NOW_MS);
    assert_eq!((taken(&mut cutter).len(), cutter.open()), (0, (2, 4)));
}

#[test]
fn silence_closes_a_live_window_by_the_wall_clock_and_an_old_one_after_the_time_that_it_had_left() {
    let alarm = |spec, time_ms| {
        let mut cutter = Cutter::new(spec, Vec::new(), false);
        read(&mut cutter, &[time_ms], NOW_MS);
        let alarm_ms = cutter.alarm_ms().unwrap();
        assert_eq!((cutter.overdue_ms(alarm_ms - 1), cutter.overdue_ms(alarm_ms).is_some()), (None, true));
        alarm_ms - NOW_MS
    };
    assert_eq!([NOW_MS, 2000, NOW_MS + 5000].map(|time_ms| alarm(SPEC, time_ms)), [6000, 4000, 11_000]);
    assert_eq!(alarm(WindowSpec { size: Period(Duration::from_secs(3600)), ..SPEC }, 0), 10_000);
}

#[test]
fn what_is_past_a_cap_is_a_dead_letter_before_the_window_is_cut() {
    let mut cutter = cutter();
    cutter.read(Entry { bytes: WINDOW_BYTES_MAX + 1, ..member(0, 1, 0) }, NOW_MS);
    cutter.read(Entry { bytes: WINDOW_BYTES_MAX, ..member(1, 1, 0) }, NOW_MS);
    (2..7).for_each(|offset| _ = cutter.read(member(offset, u8::from(offset == 2), 0), NOW_MS));
    cutter.close(5000);
    assert_eq!(taken(&mut cutter), ["too_large [0]", "too_large [2]", "too_large [6]", "0 [1]", "0 [3, 4, 5]"]);
}

#[test]
fn a_record_that_was_past_a_cap_is_so_again_if_a_backup_has_only_its_windows_result() {
    let mut cutter = Cutter::new(SPEC, vec![Closing { from: Offset(5), until_ms: 5000 }], false);
    for entry in (0..3).map(|offset| member(offset, 0, 0)) {
        cutter.read(Entry { nature: entry.nature.once_settled(), ..entry }, NOW_MS);
    }
    cutter.read(member(3, 0, 0), NOW_MS);
    cutter.read(member(4, 1, 0), NOW_MS);
    cutter.reach(Offset(5));
    assert_eq!(taken(&mut cutter), ["too_large [3]", "0 [4]"]);
}

#[test]
fn a_window_has_the_highest_priority_among_its_records() {
    let mut cutter = cutter();
    for (offset, priority) in (0..).zip([-7, -2, -5]) {
        let nature = Nature::Member { group: [0; 32], values: 5, claim: Claim { priority, tenant: None } };
        cutter.read(Entry { nature, ..member(offset, 0, 0) }, NOW_MS);
    }
    cutter.close(5000);
    assert_eq!(cutter.take().1.remove(0).verdict.ok().map(|window| window.claim.priority), Some(-2));
}

#[test]
fn a_full_span_closes_the_oldest_window_unless_that_is_ahead_of_the_rest() {
    let spanned = |times_ms: &[i64], is_redrive| {
        let mut cutter = Cutter::new(SPEC, Vec::new(), is_redrive);
        cutter.span_max = 3;
        read(&mut cutter, times_ms, NOW_MS);
        assert_eq!((cutter.awaited(), cutter.take_early_closings()), (Some(Offset(0)), 1));
        cutter.note_watermark(Offset(1));
        cutter.read(member(3, 0, 3), NOW_MS);
        taken(&mut cutter)
    };
    assert_eq!(spanned(&[0, 1, 2], false), ["0 [0, 1, 2]", "late [3]"]);
    assert_eq!(spanned(&[900_000, 1, 2], false)[0], "request [0]");
    assert_eq!(spanned(&[9000, 1, 2], true), ["0 [1, 2]", "5000 [0]"]);
}

#[test]
fn what_was_closed_stays_so_under_another_size() {
    let foregone = vec![Closing { from: Offset(2), until_ms: 5000 }];
    let mut cutter = Cutter::new(WindowSpec { size: Period(Duration::from_secs(2)), ..SPEC }, foregone, false);
    read(&mut cutter, &[4500, 100, 3999, 4600], NOW_MS);
    cutter.close(6000);
    assert_eq!(taken(&mut cutter), ["0 [1]", "late [2]", "4000 [0, 3]"]);
}
