//! Aborts a transaction that is open in a partition though the coordinator does not know it, so that none can hold
//! readers back for good. That happens when the coordinator's log is restored to an earlier moment, or is damaged.

use std::time::Duration;

use fatwood_storage::batch::Verdict;
use futures::{StreamExt, stream};
use tokio::time::sleep;

use super::Coordinator;
use super::transactions::Metrics;
use crate::partition::{OpenTransaction, Partition, Partitions};

const PERIOD: Duration = Duration::from_secs(5);
const CONCURRENCY: usize = 32;

impl Coordinator {
    pub(super) async fn keep_sweeping(self, partitions: Partitions, metrics: Metrics) {
        let sweeps = async {
            loop {
                sleep(PERIOD).await;
                self.sweep(&partitions, &metrics).await;
            }
        };
        self.stop.run_until_cancelled(sweeps).await;
    }

    /// One that has ended since it was seen has its markers already, so to abort it changes nothing.
    pub(super) async fn sweep(&self, partitions: &Partitions, metrics: &Metrics) {
        let of =
            |partition: Partition| partition.open_transactions().into_iter().map(move |it| (partition.clone(), it));
        let mut open = Vec::from_iter(partitions.led().into_iter().flat_map(of));
        if open.is_empty() {
            return;
        }
        let Ok(orphans) = self.find_orphans(open.iter().map(|(_, open)| open.id).collect()).await else { return };
        open.retain(|(_, open)| orphans.contains(&open.id));
        let abort = |(partition, OpenTransaction { id, epoch, first }): (Partition, OpenTransaction)| async move {
            if let Ok(true) = partition.end_transaction(id, epoch, Verdict::Abort).await {
                metrics.orphans.inc();
                let (partition, producer) = (partition.id(), id.producer);
                tracing::warn!(%partition, producer, %first, "aborted a transaction that the coordinator does not know");
            }
        };
        stream::iter(open).for_each_concurrent(CONCURRENCY, abort).await;
    }
}
