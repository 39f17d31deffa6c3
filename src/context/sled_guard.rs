//! What everything that keeps a sled database must know about sled.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

/// sled lets up to 16,384 pages be read before it evicts any, whatever its cap, and a page holds 16 values of any size.
/// Only small values keep that small.
pub const PIECE_BYTES: usize = 512;
const PAGE_CACHE_BYTES: u64 = 4 << 20;
const FLUSH_PERIOD_MS: u64 = 1000;
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
const LOCK_PERIOD: Duration = Duration::from_millis(10);

/// Makes it if need be. Blocks, and after damage it may panic or never return.
pub fn open(folder: &Path) -> sled::Result<sled::Db> {
    open_with_cache(folder, PAGE_CACHE_BYTES)
}

pub fn open_with_cache(folder: &Path, cache_bytes: u64) -> sled::Result<sled::Db> {
    await_unlocked(&folder.join("db"));
    sled::Config::new().path(folder).cache_capacity(cache_bytes).flush_every_ms(Some(FLUSH_PERIOD_MS)).open()
}

/// Closes it elsewhere, since sled waits for ever for a thread of its own that damage has made panic.
pub fn abandon(open: impl Send + 'static) {
    drop(thread::Builder::new().name("fatwood-closing".to_owned()).spawn(move || drop(open)));
}

/// sled's threads keep its lock for a moment after it is closed, and it fails to open rather than wait.
fn await_unlocked(path: &Path) {
    let (Ok(file), began) = (fs::File::open(path), Instant::now()) else { return };
    while matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) && began.elapsed() < LOCK_PATIENCE {
        thread::sleep(LOCK_PERIOD);
    }
    drop(file.unlock());
}
