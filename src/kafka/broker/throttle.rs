//! Holds a user to its quota, as Kafka does: a response says how long to stay away, and a request that comes sooner waits.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::auth::{Flow, Pass};

/// How soon a waiting request learns that its quota has been raised.
const RECHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Waits for `delay`, or less if the user is out of debt sooner. What its other connections run up meanwhile does not
/// count, or they could starve this one.
pub async fn wait(pass: &Pass, flow: Flow, delay: Duration) {
    let end = Instant::now() + delay;
    loop {
        let left = end.saturating_duration_since(Instant::now()).min(pass.delay(flow));
        if left.is_zero() || !pass.is_valid() {
            return;
        }
        sleep(left.min(RECHECK_INTERVAL)).await;
    }
}

pub fn time_ms(delay: Duration) -> i32 {
    delay.as_millis().try_into().unwrap_or(i32::MAX)
}
