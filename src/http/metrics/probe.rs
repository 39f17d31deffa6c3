//! A reading that may hang, as one from a GPU's driver does when the card has failed.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tokio::sync::{Mutex, oneshot};
use tokio::time::timeout;

/// One reading is under way at most, so a driver that never answers costs one thread.
pub struct Probe<T>(Arc<Mutex<dyn Fn() -> T + Send>>);

impl<T: Send + 'static> Probe<T> {
    pub fn new(read: impl Fn() -> T + Send + 'static) -> Probe<T> {
        Probe(Arc::new(Mutex::new(read)))
    }

    pub async fn read(&self, patience: Duration) -> Option<T> {
        let reading = async {
            let (read, (answer, answered)) = (self.0.clone().lock_owned().await, oneshot::channel());
            // Not one of the runtime's threads, which a stop would wait for.
            thread::Builder::new().name("probe".to_owned()).spawn(move || drop(answer.send(read()))).ok()?;
            answered.await.ok()
        };
        timeout(patience, reading).await.ok()?
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn a_reading_that_hangs_is_given_up_and_no_other_is_begun_beside_it() {
        let (driver, answers) = mpsc::channel();
        let probe = Probe::new(move || answers.recv().unwrap());
        for _ in 0..3 {
            assert_eq!(probe.read(Duration::from_millis(5)).await, None);
        }
        (1..=2).for_each(|answer| driver.send(answer).unwrap());
        assert_eq!(probe.read(Duration::from_secs(180)).await, Some(2));
    }
}
