//! Backups of a running cluster: one stream of checksummed frames, which any node can serve.
//!
//! The `cut` fixes where every log ends, the `copy` sends the entries up to there, and the `reader` checks them as they
//! arrive or are restored. `docs/backup.md` has the format.

mod contents;
mod copy;
mod cut;
mod error;
mod format;
mod reader;
mod store;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, stream};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::sync::{Semaphore, mpsc};
use uuid::Uuid;

pub use self::contents::{Contents, Extent};
use self::copy::Copy;
pub use self::error::{BackupError, Fault, StoreError};
pub use self::reader::{Examined, Part};
pub use self::store::{Archive, Vacancy, receive};
use crate::cluster::Metadata;
use crate::coordinator::Coordinator;
use crate::partition::Courier;
use crate::telemetry::Event;

/// Each holds back retention, and a few megabytes.
const RUNNING_MAX: usize = 4;
/// Three to a frame, which is about a megabyte.
const CHUNKS_QUEUED_MAX: usize = 12;
const RECEIPTS_AWAITED_MAX: usize = 16;

#[derive(Clone)]
pub struct Backups {
    metadata: Metadata,
    courier: Courier,
    coordinator: Coordinator,
    running: Arc<Semaphore>,
    /// Those that were sent in full, and that their receivers have not said to be on disk.
    sent: Arc<Mutex<VecDeque<Sent>>>,
    stored: Counter,
    last_timestamp: Gauge,
}

struct Sent {
    id: Uuid,
    began_ms: i64,
    summary: String,
}

impl Backups {
    pub fn new(metadata: Metadata, courier: Courier, coordinator: Coordinator, registry: &mut Registry) -> Backups {
        let (sent, stored, last_timestamp) = Default::default();
        let running = Arc::new(Semaphore::new(RUNNING_MAX));
        let backups = Backups { metadata, courier, coordinator, running, sent, stored, last_timestamp };
        registry.register(
            "backups",
            "Backups that this node served, and that reached their disk",
            backups.stored.clone(),
        );
        let help = "When the last of those began, or 0 if there has been none since this node started";
        registry.register("last_backup_timestamp_seconds", help, backups.last_timestamp.clone());
        backups
    }

    /// Cuts the logs, and gives the backup's bytes. If copying fails, they end with a frame that says why.
    pub async fn take(&self) -> Result<impl Stream<Item = Bytes> + use<>, BackupError> {
        let turn = self.running.clone().try_acquire_owned().map_err(|_| BackupError::Busy(RUNNING_MAX))?;
        let hold = self.metadata.groups().hold().await;
        let cutting = cut::cut(&self.metadata, &self.courier, &self.coordinator).await;
        let (contents, baselines) = cutting.inspect_err(|error| tracing::warn!("a backup has failed: {error}"))?;
        let ((sender, mut chunks), backups) = (mpsc::channel(CHUNKS_QUEUED_MAX), self.clone());
        tokio::spawn(async move {
            let mut copy = Copy::new(backups.metadata.clone(), hold, sender);
            let outcome = copy.send_all(&contents, baselines).await;
            match &outcome {
                Ok(()) => backups.await_receipt(&contents),
                Err(error) => tracing::warn!("a backup has failed: {error}"),
            }
            drop(turn);
            copy.end(outcome).await;
        });
        Ok(stream::poll_fn(move |context| chunks.poll_recv(context)))
    }

    /// Only now does a backup count: the receiver's disk may have been full. Returns whether this node had sent it.
    pub fn note_stored(&self, id: Uuid) -> bool {
        let mut sent = self.sent.lock();
        let found = sent.iter().position(|sent| sent.id == id).and_then(|at| sent.remove(at));
        let Some(Sent { began_ms, summary, .. }) = found else { return false };
        self.stored.inc();
        self.last_timestamp.set(self.last_timestamp.get().max(began_ms / 1000));
        Event::BackupFinished.announce(format!("{summary} are stored"));
        true
    }

    fn await_receipt(&self, contents: &Contents) {
        let mut sent = self.sent.lock();
        if sent.len() == RECEIPTS_AWAITED_MAX {
            sent.pop_front();
        }
        sent.push_back(Sent { id: contents.id, began_ms: contents.began_ms, summary: contents.to_string() });
    }
}
