//! Has the metadata's leader remove the tuned and restored models that nothing names, and then their adapters.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fatwood_storage::batch::BatchBuilder;
use tokio::time::{sleep, timeout};

use super::{Deposit, Shelves, Store, StoreError};
use crate::cluster::now_ms;

/// How long an adapter stays although no model names it. A run stores one before it commits its model, and a backup
/// may have taken the catalog while that still named it.
pub(super) const GRACE: Duration = Duration::from_secs(3600);
/// How often the log is looked through.
const LOG_PERIOD: Duration = Duration::from_secs(600);
/// How soon a node that has come to lead looks at the models.
const MODELS_PERIOD: Duration = Duration::from_secs(2);

/// Since when each deposit has been seen without a model. A new leader starts afresh, and so waits longer.
#[derive(Default)]
pub(super) struct Strays(HashMap<u64, Instant>);

impl Store {
    pub async fn keep_sweeping(self) {
        tokio::join!(self.keep_removing_models(), self.keep_removing_adapters());
    }

    async fn keep_removing_models(&self) {
        let (metadata, mut catalog) = (&self.metadata, self.metadata.watch());
        while !matches!(timeout(MODELS_PERIOD, catalog.changed()).await, Ok(Err(_))) {
            if metadata.leads()
                && !metadata.catalog().remove_unnamed_models().is_empty()
                && let Err(error) = metadata.update(|catalog| Ok((catalog.remove_unnamed_models(), ()))).await
            {
                tracing::debug!("cannot remove the models that nothing names yet: {error}");
            }
        }
    }

    async fn keep_removing_adapters(&self) {
        let mut strays = Strays::default();
        loop {
            sleep(LOG_PERIOD).await;
            if !self.metadata.leads() {
                strays = Strays::default();
            } else if let Err(error) = self.sweep(&mut strays, Instant::now()).await {
                tracing::debug!("cannot remove the adapters that no model names yet: {error}");
            }
        }
    }

    pub(super) async fn sweep(&self, strays: &mut Strays, now: Instant) -> Result<(), StoreError> {
        let Some(shelves) = Shelves::of(&self.metadata.catalog()) else { return Ok(()) };
        let mut deposits = self.deposits(shelves).await?;
        // An old catalog would condemn adapters that are needed.
        self.metadata.sync().await?;
        let catalog = self.metadata.catalog();
        let named = catalog.tuned_digests();
        deposits.retain(|deposit| !named.contains(deposit.inventory.digest().as_str()));
        for deposit in strays.overdue(deposits, now) {
            // The deposit goes last, so that what a crash leaves is found again.
            self.scribe.write(shelves.chunks, tombstones(deposit.chunks().map(|chunk| chunk.key))).await?;
            self.scribe.write(shelves.deposits, tombstones([deposit.key()])).await?;
            tracing::info!("removed the tuned adapter {:.8}, which no model names", deposit.inventory.digest());
        }
        Ok(())
    }
}

impl Strays {
    fn overdue(&mut self, mut unnamed: Vec<Deposit>, now: Instant) -> Vec<Deposit> {
        self.0 = unnamed.iter().map(|it| (it.id, self.0.get(&it.id).copied().unwrap_or(now))).collect();
        unnamed.retain(|it| now - self.0[&it.id] >= GRACE);
        unnamed
    }
}

fn tombstones(keys: impl IntoIterator<Item = String>) -> BatchBuilder {
    let mut batch = BatchBuilder::new();
    keys.into_iter().for_each(|key| batch.push(now_ms(), Some(key.as_bytes()), None, &[]));
    batch
}
