//! The threads on which all runners decode, render and tokenise, away from the ones that serve the log.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::Semaphore;

use super::failure::{Failure, FailureKind};

static THREADS: Semaphore = Semaphore::const_new(4);

pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let _thread = THREADS.acquire().await;
    tokio::task::spawn_blocking(work).await.expect("a panic over a record is caught, and becomes its dead letter")
}

/// For the work on one record.
pub async fn attempt<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    run(|| contain(work)).await
}

pub fn contain<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    let crashed = |_| Err(Failure::new(FailureKind::Crash, "working on it crashed; the node's log says where"));
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(crashed)
}
