//! The requests that a server may be sent at once, and who gets the next.

use std::cmp::Reverse;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// One slot in so many goes to the request that has waited longest, so that no priority starves.
const SENIORITY_PERIOD: u64 = 8;

#[derive(Clone)]
pub struct Slots(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    free: usize,
    /// The oldest first, each with its priority.
    waiting: Vec<(i32, oneshot::Sender<Slot>)>,
    handovers: u64,
}

/// It is handed on when dropped.
pub struct Slot(Slots);

impl Slots {
    pub fn new(count: usize) -> Slots {
        Slots(Arc::new(Mutex::new(Queue { free: count, ..Queue::default() })))
    }

    /// Cancel-safe.
    pub async fn take(&self, priority: i32) -> Slot {
        let (sender, receiver) = oneshot::channel();
        {
            let mut queue = self.0.lock();
            if queue.free > 0 {
                queue.free -= 1;
                return Slot(self.clone());
            }
            queue.waiting.push((priority, sender));
        }
        receiver.await.expect("a request that waits is dropped from the queue only with a slot")
    }

    /// How many slots are free, and how many requests wait.
    pub fn counts(&self) -> (usize, usize) {
        let queue = self.0.lock();
        (queue.free, queue.waiting.iter().filter(|(_, sender)| !sender.is_closed()).count())
    }
}

impl Queue {
    fn release(&mut self) -> Option<oneshot::Sender<Slot>> {
        self.waiting.retain(|(_, sender)| !sender.is_closed());
        let Some(highest) = (0..self.waiting.len()).min_by_key(|&index| Reverse(self.waiting[index].0)) else {
            self.free += 1;
            return None;
        };
        self.handovers += 1;
        Some(self.waiting.remove(if self.handovers.is_multiple_of(SENIORITY_PERIOD) { 0 } else { highest }).1)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let next = self.0.0.lock().release();
        if let Some(next) = next {
            // If it has just left, the slot is dropped, and so handed on again.
            drop(next.send(Slot(self.0.clone())));
        }
    }
}
