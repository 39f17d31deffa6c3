//! The memory for what records have fetched, until their outcomes commit.
//!
//! Only room that is taken in input order is sure to come, and at that point nothing is fetched yet. So a record is
//! charged for as much as the recent ones have fetched, and the pool here fills only if contexts have grown all at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::pipeline::budget::Room;
use crate::pipeline::failure::Halt;

/// Of one record's look-ups and passages together.
pub const CONTEXT_BYTES_MAX: usize = 1 << 20;
/// Over twice what the pipeline's budget admits, since that charges each byte four times.
const POOL_BYTES: usize = 72 << 20;
const FIRST_GUESS_BYTES: usize = 64 << 10;
/// Those that hold the pool may be waiting for an earlier record with their key, which is waiting for the pool.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Space {
    /// The largest of the recent contexts, fading.
    expected_bytes: AtomicUsize,
    pool: Arc<Semaphore>,
}

impl Space {
    pub fn new(is_needed: bool) -> Space {
        let expected_bytes = AtomicUsize::new(if is_needed { FIRST_GUESS_BYTES } else { 0 });
        Space { expected_bytes, pool: Arc::new(Semaphore::new(POOL_BYTES)) }
    }

    pub fn expected_bytes(&self) -> usize {
        self.expected_bytes.load(Ordering::Relaxed)
    }

    fn note(&self, bytes: usize) {
        // Two at once may lose one's note, which the next makes up for.
        let before = self.expected_bytes();
        self.expected_bytes.store(bytes.max(before - before / 64), Ordering::Relaxed);
    }

    /// A halt ends the runner, and the next reads only as many records as fit.
    pub async fn hold(&self, bytes: usize, patience: Duration) -> Result<Room, Halt> {
        self.note(bytes);
        let held = timeout(patience, self.pool.clone().acquire_many_owned(bytes as u32)).await;
        Ok(held.map_err(|_| Halt::Crowded)?.expect("the semaphore is never closed"))
    }
}
