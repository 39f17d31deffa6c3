//! The room that all of a node's followers share, for records that are too large for their own.

use std::sync::{Arc, LazyLock, Weak};

use tokio::sync::{Semaphore, SemaphorePermit, watch};

/// A larger record takes it all.
const LARGE_KIB_MAX: usize = 64 << 10;

static LARGE_KIB: Semaphore = Semaphore::const_new(LARGE_KIB_MAX);
/// How many followers wait for room.
static WAITING: LazyLock<watch::Sender<usize>> = LazyLock::new(|| watch::Sender::new(0));

/// The room for a large record. It is to be kept for as long as any form of that record is in memory.
#[derive(Clone)]
pub struct Berth {
    _room: Arc<SemaphorePermit<'static>>,
    _tenancy: Weak<()>,
}

/// Knows of one follower's berths, which may outlive it on their way to its client.
#[derive(Clone, Default)]
pub struct Tenancy(Arc<()>);

/// Counts among those who wait, until it is dropped.
struct Waiter;

impl Berth {
    /// Returns once any follower waits for one.
    pub async fn wanted() {
        let _ = WAITING.subscribe().wait_for(|&waiting| waiting > 0).await;
    }
}

impl Tenancy {
    pub fn holds_any(&self) -> bool {
        Arc::weak_count(&self.0) > 0
    }

    pub(super) async fn take(&self, size_bytes: usize) -> Berth {
        let kib = size_bytes.div_ceil(1 << 10).min(LARGE_KIB_MAX) as u32;
        let room = match LARGE_KIB.try_acquire_many(kib) {
            Ok(room) => room,
            Err(_) => {
                let _waiter = Waiter::new();
                LARGE_KIB.acquire_many(kib).await.expect("it is never closed")
            }
        };
        Berth { _room: Arc::new(room), _tenancy: Arc::downgrade(&self.0) }
    }
}

impl Waiter {
    fn new() -> Waiter {
        WAITING.send_modify(|waiting| *waiting += 1);
        Waiter
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        WAITING.send_modify(|waiting| *waiting -= 1);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn holders_are_known_and_learn_when_another_waits() {
        let [holder, other] = [(); 2].map(|()| Tenancy::default());
        let is_wanted = || Berth::wanted().now_or_never().is_some();
        let berth = holder.take(usize::MAX).now_or_never().unwrap();
        let on_its_way = berth.clone();
        drop(berth);
        assert!(holder.holds_any() && !is_wanted());

        let mut waiting = Box::pin(other.take(1));
        assert!((&mut waiting).now_or_never().is_none());
        assert!(is_wanted() && !other.holds_any());
        drop(on_its_way);
        let _berth = waiting.now_or_never().unwrap();
        assert!(other.holds_any() && !holder.holds_any() && !is_wanted());
    }
}
