//! Long work on models, which goes on when those who wait for it are cancelled.

use std::sync::Arc;
use std::thread;

use tokio::sync::{oneshot, watch};

use super::ModelError;

/// Runs blocking work on a thread of its own, because the runtime waits for its blocking pool when it shuts down, and
/// Ctrl-C must not wait for a download.
pub async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ModelError> + Send + 'static,
) -> Result<T, ModelError> {
    let (sender, receiver) = oneshot::channel();
    let thread = thread::Builder::new().name("fatwood-models".to_owned());
    thread.spawn(move || drop(sender.send(work()))).map_err(|error| ModelError::Thread(Arc::new(error)))?;
    receiver.await.unwrap_or(Err(ModelError::Panicked))
}

/// A task whose outcome any number of callers can await.
#[derive(Clone)]
pub struct Job<T>(watch::Receiver<Option<Result<T, ModelError>>>);

impl<T: Clone + Send + Sync + 'static> Job<T> {
    pub fn start(work: impl Future<Output = Result<T, ModelError>> + Send + 'static) -> Job<T> {
        let (sender, receiver) = watch::channel(None);
        tokio::spawn(async move { drop(sender.send_replace(Some(work.await))) });
        Job(receiver)
    }

    pub async fn outcome(mut self) -> Result<T, ModelError> {
        let outcome = self.0.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or(Err(ModelError::Panicked))
    }

    /// `None` unless it has succeeded already.
    pub fn success(&self) -> Option<T> {
        self.0.borrow().clone()?.ok()
    }

    pub fn has_failed(&self, is_spoilt: impl Fn(&T) -> bool) -> bool {
        let has_ended = self.0.has_changed().is_err();
        self.0.borrow().as_ref().map_or(has_ended, |outcome| outcome.as_ref().map_or(true, is_spoilt))
    }
}
