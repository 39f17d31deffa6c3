//! The order of syncs, full disks, failed syncs, and a death at every file system call.

use std::io::ErrorKind;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::*;
use crate::Retention;
use crate::disk::Call::{self, Remove, Rename, Resize, Sync, SyncFolder, Write};
use crate::disk::faults::{failing, trace, with_hook};

const DEADLINE: Duration = Duration::from_secs(30);

fn replacing(extension: &str) -> [(Call, &str); 4] {
    [(Write, "tmp"), (Sync, "tmp"), (Rename, extension), (SyncFolder, "")]
}

#[track_caller]
fn assert_calls(expected: &[&[(Call, &str)]], work: impl FnOnce()) {
    let calls = trace(work);
    assert_eq!(
        calls.iter().map(|(call, extension)| (*call, extension.as_str())).collect::<Vec<_>>(),
        expected.concat()
    );
}

#[test]
fn appends_share_one_sync() {
    let mut rig = Rig::new(100);
    assert_calls(&[&[(Write, "log"); 3], &[(Sync, "log")]], || {
        rig.fill(3);
        assert_eq!(rig.log.synced_index(), None);
        rig.log.sync().unwrap();
        rig.log.sync().unwrap();
    });
    assert_eq!(rig.log.synced_index(), Some(2));
}

#[test]
fn nothing_vouches_for_frames_before_they_are_synced() {
    let mut rig = Rig::new(2);
    rig.fill(2);
    assert_calls(&[&[(Sync, "log")], &replacing("index"), &replacing("log"), &[(Write, "log")]], || rig.fill(1));
    assert_calls(&[&[(Sync, "log")], &replacing("index"), &replacing("")], || rig.checkpoint());
    rig.fill(1);
    let rewrite = [(SyncFolder, ""), (Write, "log"), (Resize, "log"), (Sync, "log")];
    assert_calls(&[&rewrite, &replacing("index")], || drop(rig.reopen()));
}

#[test]
fn nothing_vouches_for_frames_once_they_are_removed() {
    let mut rig = Rig::new(2);
    rig.fill(3);
    rig.checkpoint();
    let removal = [(Remove, "index"), (SyncFolder, ""), (Remove, "log"), (SyncFolder, "")];
    assert_calls(&[&removal, &replacing("index"), &[(Resize, "log"), (Sync, "log")]], || {
        rig.log.truncate_from(1).unwrap()
    });
}

#[test]
fn appends_and_reads_go_on_during_a_sync_which_does_not_claim_them() {
    let mut rig = Rig::new(100);
    rig.fill(1);
    let ((started, has_started), (finish, may_finish)) = (mpsc::channel(), mpsc::channel());
    let hold = move |_, _: &Path| {
        started.send(()).unwrap();
        may_finish.recv_timeout(DEADLINE).map_err(|_| ErrorKind::TimedOut.into())
    };
    let log = rig.log.clone();
    let syncer = thread::spawn(move || with_hook(hold, || log.sync()));
    has_started.recv_timeout(DEADLINE).unwrap();

    rig.fill(2);
    rig.assert_holds_expected();
    finish.send(()).unwrap();
    syncer.join().unwrap().unwrap();
    assert_eq!(rig.log.synced_index(), Some(0));
}

#[test]
fn a_full_disk_refuses_an_append_and_leaves_no_trace_of_it() {
    // With four entries the append must first start a segment.
    for held in [3, 4] {
        let mut rig = Rig::with(LogOptions { segment_bytes: position_of(4), ..LogOptions::default() });
        rig.fill(held);
        let refused = [rig.next_entry(&[1], 5000)];
        let outcome = failing(Write, ErrorKind::StorageFull, || rig.log.append(&refused));
        assert!(matches!(outcome, Err(LogError::DiskFull { .. })), "{outcome:?}");
        assert_eq!((size_of_file(&rig.segment(0)), rig.files("tmp")), (position_of(held), vec![]));
        rig.assert_holds_expected();
        rig.fill(2);
        assert_eq!(rig.reopen().cut_bytes, 0);
        rig.assert_holds_expected();
    }
}

#[test]
fn a_log_opens_and_is_trimmed_on_a_full_disk() {
    let mut rig = Rig::new(4);
    rig.fill(6);
    let no_new_files = |call, path: &Path| match call {
        Write if path.extension().is_some_and(|extension| extension == "tmp") => Err(ErrorKind::StorageFull.into()),
        _ => Ok(()),
    };
    let removed = with_hook(no_new_files, || {
        rig.reopen();
        rig.log.enforce(Retention { age: None, bytes: Some(1) }, KEEP_NOTHING, 0)
    });
    assert_eq!(removed.unwrap().segments, 1);
    rig.expected.drain(..4);
    rig.assert_holds_expected();
}

#[test]
fn a_failed_sync_is_never_retried() {
    let mut rig = Rig::new(100);
    rig.fill_synced(1);
    rig.fill(1);
    assert!(matches!(failing(Sync, ErrorKind::Other, || rig.log.sync()), Err(LogError::Sync { .. })));
    assert_calls(&[], || {
        let outcomes = [
            rig.log.sync(),
            rig.log.append(&[rig.next_entry(&[], 0)]),
            rig.log.save(Slot::Vote, b""),
            rig.log.truncate_from(0),
            rig.log.reset(9, Offset(9)),
            rig.log.enforce(Retention::default(), KEEP_NOTHING, 0).map(drop),
        ];
        assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(LogError::Stopped { .. }))), "{outcomes:?}");
    });
    assert_eq!((rig.log.is_stopped(), rig.log.synced_index()), (true, Some(0)));
    rig.assert_holds_expected();

    rig.reopen();
    rig.fill_synced(1);
    rig.assert_holds_expected();
}

/// Runs `operation` on entries 0 to 11 with its nth call failing, for every n, and then either all later calls too (a
/// death) or none (a passing fault). The reopened log must hold consecutive, undamaged entries that `accepts` allows.
fn interrupt_everywhere(operation: impl Fn(&Rig) -> Result<(), LogError>, accepts: impl Fn(Range<u64>) -> bool) {
    for (nth, dies) in (0..).flat_map(|nth| [(nth, true), (nth, false)]) {
        let mut rig = Rig::new(4);
        rig.fill(10);
        rig.checkpoint();
        rig.fill(2);
        let mut calls = 0..;
        let fail = move |_, _: &Path| match calls.next() {
            Some(call) if call == nth || (dies && call > nth) => Err(ErrorKind::Other.into()),
            _ => Ok(()),
        };
        let has_finished = with_hook(fail, || operation(&rig)).is_ok();
        if !dies && !has_finished && !rig.log.is_stopped() {
            operation(&rig).unwrap();
        }

        assert_eq!(rig.reopen().damage, [], "call {nth}");
        let held = rig.log.first_index()..rig.log.next_index();
        assert!(accepts(held.clone()), "call {nth} left {held:?}");
        rig.expected.push(stamped(entry(12, 1, Offset(24), &[], 0)));
        rig.expected.retain(|entry| held.contains(&entry.index));
        rig.assert_holds_expected();
        assert_eq!(rig.log.load(Slot::Checkpoint).unwrap().unwrap(), "state");
        if has_finished {
            return assert!(nth > 0);
        }
    }
}

#[test]
fn an_interrupted_roll_loses_nothing() {
    interrupt_everywhere(|rig| rig.log.append(&[rig.next_entry(&[], 0)]), |held| held == (0..12) || held == (0..13));
}

#[test]
fn an_interrupted_checkpoint_loses_nothing() {
    interrupt_everywhere(|rig| rig.log.save(Slot::Checkpoint, b"state"), |held| held == (0..12));
}

#[test]
fn an_interrupted_truncation_leaves_a_prefix() {
    interrupt_everywhere(|rig| rig.log.truncate_from(2), |held| held.start == 0 && held.end >= 2);
}

#[test]
fn interrupted_retention_leaves_a_suffix() {
    let retention = Retention { age: None, bytes: Some(0) };
    interrupt_everywhere(|rig| rig.log.enforce(retention, KEEP_NOTHING, 0).map(drop), |held| held.end == 12);
}

#[test]
fn an_interrupted_reset_leaves_a_suffix_or_an_empty_log() {
    let accepts = |held: Range<u64>| held.end == 12 || held == (0..0) || held == (50..50);
    interrupt_everywhere(|rig| rig.log.reset(50, Offset(70)), accepts);
}

#[test]
fn an_interrupted_recovery_loses_nothing() {
    interrupt_everywhere(|rig| Log::open(rig.folder.path(), rig.options.clone()).map(drop), |held| held == (0..12));
}
