//! Waiting for a condition, with a deadline.

use std::thread;
use std::time::{Duration, Instant};

/// The usual deadline. It is only ever reached by a failing test, so it is generous enough for a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

const PAUSE_MIN: Duration = Duration::from_millis(2);
const PAUSE_MAX: Duration = Duration::from_millis(100);

/// Calls `probe` until it gives a value, and panics naming `what` once `deadline` has passed.
#[track_caller]
pub fn eventually<T>(deadline: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    let mut pause = PAUSE_MIN;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < deadline, "waited {deadline:?} in vain for {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(PAUSE_MAX);
    }
}
