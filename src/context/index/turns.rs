//! Bounds the searches that compare vectors at a time, since they run on the threads that the log also blocks on.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

/// A search that takes longer is waiting for its store to be rebuilt, or is stuck in a damaged one.
pub const TURN_MAX: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Turns(Arc<Semaphore>);

/// It ends with its last clone.
#[derive(Clone)]
pub struct Turn(Arc<Mutex<Option<OwnedSemaphorePermit>>>);

impl Turns {
    pub fn new(count: usize) -> Turns {
        Turns(Arc::new(Semaphore::new(count)))
    }

    pub async fn take(&self) -> Turn {
        let permit = self.0.clone().acquire_owned().await.ok();
        Turn(Arc::new(Mutex::new(permit)))
    }
}

impl Turn {
    /// Work that lasts too long goes on without it, so that one index's trouble does not stop the others' searches.
    pub async fn lend_to<T>(self, patience: Duration, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if let Ok(outcome) = timeout(patience, &mut work).await {
            return outcome;
        }
        drop(self.0.lock().take());
        work.await
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_turn_outlasts_a_caller_who_leaves_but_not_a_search_that_is_stuck() {
        let turns = Turns::new(1);
        let turn = turns.take().await;
        let held = turn.clone();
        assert_eq!(turn.lend_to(Duration::from_secs(3600), std::future::pending::<()>()).now_or_never(), None);
        assert!(turns.take().now_or_never().is_none());
        drop(held);

        let turn = turns.take().await;
        let _stuck = turn.clone();
        assert!(timeout(Duration::from_secs(60), turn.lend_to(Duration::ZERO, turns.take())).await.is_ok());
    }
}
