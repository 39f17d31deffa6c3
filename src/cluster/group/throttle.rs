//! Keeps copies from starving clients. All of a node's copies take turns, at one rate between them.

use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until};

pub(super) struct Throttle {
    bytes_per_second: u64,
    /// When the next turn may begin.
    next: Mutex<Instant>,
}

/// Held while a chunk is read, so that a thousand waiting copies hold no chunks.
pub(super) struct Turn<'a> {
    next: MutexGuard<'a, Instant>,
    begun: Instant,
    bytes_per_second: u64,
}

impl Throttle {
    pub fn new(bytes_per_second: u64) -> Throttle {
        Throttle { bytes_per_second, next: Instant::now().into() }
    }

    pub async fn turn(&self) -> Turn<'_> {
        let next = self.next.lock().await;
        sleep_until(*next).await;
        Turn { next, begun: Instant::now(), bytes_per_second: self.bytes_per_second }
    }
}

impl Turn<'_> {
    pub fn spend(mut self, bytes: u64) {
        *self.next = self.begun + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_turn_puts_off_the_next_by_what_it_spent() {
        let throttle = Throttle::new(1000);
        let turn = throttle.turn().await;
        let begun = turn.begun;
        turn.spend(25);
        assert_eq!(*throttle.next.lock().await - begun, Duration::from_millis(25));
        assert!(throttle.turn().await.begun >= begun + Duration::from_millis(25));
    }
}
