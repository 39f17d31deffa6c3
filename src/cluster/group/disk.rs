//! Runs a group's blocking I/O off the async threads, and lets its appends share syncs.

use std::io;
use std::sync::Arc;

use fatwood_storage::{Log, LogError};
use openraft::storage::IOFlushed;
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, RwLock, oneshot};

use super::{GroupError, Types};

/// Runs `work` on the blocking pool. It runs to its end even if the caller stops waiting.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(_) => std::future::pending().await,
    }
}

#[derive(Clone)]
pub(super) struct Disk {
    log: Log,
    /// Whether I/O may still start. All I/O holds it for reading, so closing waits for what is under way.
    open: Arc<RwLock<bool>>,
    syncs: Arc<Mutex<Syncs>>,
}

#[derive(Default)]
struct Syncs {
    /// One for each write since the last sync began. Proposers bound how many writes are in flight.
    waiting: Vec<IOFlushed<Types>>,
    running: bool,
}

impl Disk {
    pub fn new(log: Log) -> Disk {
        Disk { log, open: Arc::new(RwLock::new(true)), syncs: Arc::default() }
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Log) -> Result<T, LogError> + Send + 'static,
    ) -> Result<T, GroupError> {
        let (pass, log) = (self.enter().await?, self.log.clone());
        unblock(move || {
            let _pass = pass;
            Ok(work(&log)?)
        })
        .await
    }

    /// Returns once `write` has run, and calls `flushed` once what it wrote is synced. Meanwhile the next write can go
    /// ahead; all that are written during one sync share the next.
    pub async fn write_then_sync(
        &self,
        write: impl FnOnce(&Log) -> Result<(), LogError> + Send + 'static,
        flushed: IOFlushed<Types>,
    ) -> Result<(), GroupError> {
        let (pass, disk) = (self.enter().await?, self.clone());
        let (report, written) = oneshot::channel();
        tokio::task::spawn_blocking(move || {
            let _pass = pass;
            let outcome = write(&disk.log);
            let must_sync = outcome.is_ok() && disk.await_sync(flushed);
            drop(report.send(outcome));
            if must_sync {
                disk.sync_while_awaited();
            }
        });
        Ok(written.await.map_err(|_| GroupError::Stopped)??)
    }

    pub async fn close(&self) {
        *self.open.write().await = false;
    }

    async fn enter(&self) -> Result<OwnedRwLockReadGuard<bool>, GroupError> {
        let open = self.open.clone().read_owned().await;
        if *open { Ok(open) } else { Err(GroupError::Stopped) }
    }

    /// Returns whether no thread is syncing, in which case the caller must.
    fn await_sync(&self, flushed: IOFlushed<Types>) -> bool {
        let mut syncs = self.syncs.lock();
        syncs.waiting.push(flushed);
        !std::mem::replace(&mut syncs.running, true)
    }

    fn sync_while_awaited(&self) {
        loop {
            let waiting = {
                let mut syncs = self.syncs.lock();
                syncs.running = !syncs.waiting.is_empty();
                std::mem::take(&mut syncs.waiting)
            };
            if waiting.is_empty() {
                return;
            }
            // A failure is fatal to the group, and the log refuses every later sync, so none is ever retried.
            let outcome = self.log.sync().map_err(Arc::new);
            for flushed in waiting {
                flushed.io_completed(outcome.clone().map_err(io::Error::other));
            }
        }
    }
}

impl From<GroupError> for io::Error {
    fn from(error: GroupError) -> io::Error {
        io::Error::other(error)
    }
}
