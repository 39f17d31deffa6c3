//! How soon to try again.

use std::time::Duration;

const PAUSE_MIN: Duration = Duration::from_millis(100);

/// The last pause.
#[derive(Default)]
pub struct Backoff(Duration);

impl Backoff {
    pub async fn wait(&mut self, pause_max: Duration) {
        self.0 = (2 * self.0).clamp(PAUSE_MIN, pause_max);
        tokio::time::sleep(self.0).await;
    }
}
