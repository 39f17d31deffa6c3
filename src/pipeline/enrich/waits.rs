//! The reasons why a pipeline's runners and records have been waiting for long, which its health gives.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

#[derive(Default)]
pub struct Waits {
    /// In the order in which they began.
    reasons: Mutex<BTreeMap<u64, String>>,
    begun: AtomicU64,
}

/// Lasts until it is dropped.
pub struct Wait<'a>(&'a Waits, u64);

impl Waits {
    pub fn begin(&self, reason: String) -> Wait<'_> {
        let number = self.begun.fetch_add(1, Ordering::Relaxed);
        self.reasons.lock().insert(number, reason);
        Wait(self, number)
    }

    /// The `work` counts as a wait once it has taken longer than `usual`.
    pub async fn during<T>(&self, work: impl Future<Output = T>, usual: Duration, reason: impl Fn() -> String) -> T {
        let mut work = pin!(work);
        if let Ok(done) = timeout(usual, &mut work).await {
            return done;
        }
        let _wait = self.begin(reason());
        work.await
    }

    pub fn longest(&self) -> Option<String> {
        self.reasons.lock().values().next().cloned()
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0.reasons.lock().remove(&self.1);
    }
}
