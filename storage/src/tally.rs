//! Counts of what every log in this process has done since it started. Each is one relaxed atomic addition, beside a
//! system call or a lock that costs far more.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// The upper bounds of the buckets in [`Tally::sync_buckets`].
pub const SYNC_BOUNDS_SECONDS: [f64; 14] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0];

#[derive(Clone, Debug, PartialEq)]
pub struct Tally {
    /// To segments, indexes and slots.
    pub bytes_written: u64,
    /// Of files and of folders, the failed ones included.
    pub syncs: u64,
    pub sync_seconds: f64,
    /// Each bound in seconds, with the number of syncs that took no longer. So the counts never fall.
    pub sync_buckets: [(f64, u64); SYNC_BOUNDS_SECONDS.len()],
    /// Reads that the tail cache served.
    pub cache_hits: u64,
    /// Reads by offset or by index that had to go to the files.
    pub cache_misses: u64,
    /// By retention.
    pub segments_deleted: u64,
    /// Rounds of compaction that ran to their end.
    pub compactions: u64,
    /// What compaction has removed.
    pub compacted_records: u64,
    pub compacted_bytes: u64,
    /// Times that a start or a read met damaged entries or a damaged slot. The same damage counts each time.
    pub damage_found: u64,
}

pub fn tally() -> Tally {
    let mut syncs = 0;
    let sync_buckets = std::array::from_fn(|bucket| {
        syncs += SYNCS[bucket].get();
        (SYNC_BOUNDS_SECONDS[bucket], syncs)
    });
    Tally {
        bytes_written: BYTES_WRITTEN.get(),
        syncs: syncs + SYNCS[SYNC_BOUNDS_SECONDS.len()].get(),
        sync_seconds: Duration::from_micros(SYNC_MICROSECONDS.get()).as_secs_f64(),
        sync_buckets,
        cache_hits: CACHE_HITS.get(),
        cache_misses: CACHE_MISSES.get(),
        segments_deleted: SEGMENTS_DELETED.get(),
        compactions: COMPACTIONS.get(),
        compacted_records: COMPACTED_RECORDS.get(),
        compacted_bytes: COMPACTED_BYTES.get(),
        damage_found: DAMAGE_FOUND.get(),
    }
}

/// On a cache line of its own, so that readers and writers do not slow each other.
#[repr(align(64))]
pub struct Counter(AtomicU64);

impl Counter {
    const fn new() -> Counter {
        Counter(AtomicU64::new(0))
    }

    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

pub static BYTES_WRITTEN: Counter = Counter::new();
pub static CACHE_HITS: Counter = Counter::new();
pub static CACHE_MISSES: Counter = Counter::new();
pub static SEGMENTS_DELETED: Counter = Counter::new();
pub static COMPACTIONS: Counter = Counter::new();
pub static COMPACTED_RECORDS: Counter = Counter::new();
pub static COMPACTED_BYTES: Counter = Counter::new();
pub static DAMAGE_FOUND: Counter = Counter::new();
static SYNC_MICROSECONDS: Counter = Counter::new();
/// The last holds the syncs that passed every bound.
static SYNCS: [Counter; SYNC_BOUNDS_SECONDS.len() + 1] = [const { Counter::new() }; _];

pub fn count_sync(took: Duration) {
    SYNCS[SYNC_BOUNDS_SECONDS.partition_point(|&bound| bound < took.as_secs_f64())].add(1);
    SYNC_MICROSECONDS.add(took.as_micros() as u64);
}
