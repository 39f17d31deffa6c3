//! The process-wide tallies. This is a test binary of its own, so that no other test adds to them.

use std::fs;

use fatwood_storage::batch::BatchBuilder;
use fatwood_storage::{Entry, Keep, Log, LogOptions, Offset, Retention, TailCache, tally};

#[test]
fn writes_syncs_reads_retention_and_damage_are_each_counted_once() {
    let folder = tempfile::tempdir().unwrap();
    let open =
        || Log::open(folder.path(), LogOptions { segment_bytes: 100, cache: TailCache::new(1 << 20) }).unwrap().0;
    let append = |log: &Log| {
        let mut batch = BatchBuilder::new();
        batch.push(0, None, Some(b"value"), &[]);
        let (index, base_offset) = (log.next_index(), log.next_offset());
        log.append(&[Entry { index, term: 1, base_offset, note: "".into(), batch: Some(batch.finish()) }]).unwrap();
    };
    let log = open();
    let before = tally();
    append(&log);
    log.sync().unwrap();
    let after = tally();
    assert_eq!((after.bytes_written, after.syncs), (log.size_bytes(), before.syncs + 1));
    assert!(after.sync_buckets.is_sorted_by_key(|bucket| bucket.1) && after.sync_buckets[13].1 <= after.syncs);

    append(&log);
    log.read(Offset(0), Offset(1), 1).unwrap();
    let log = open();
    log.read(Offset(0), Offset(1), 1).unwrap();
    assert_eq!((tally().cache_hits, tally().cache_misses, tally().damage_found), (1, 1, 0));

    let paths = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    fs::write(paths.filter(|path| path.extension().unwrap() == "log").min().unwrap(), "").unwrap();
    log.read(Offset(0), Offset(1), 1).unwrap_err();
    log.enforce(Retention { age: None, bytes: Some(1) }, Keep { from_index: 1, from_offset: Offset(1) }, 0).unwrap();
    assert_eq!((tally().damage_found, tally().segments_deleted), (1, 1));
}
