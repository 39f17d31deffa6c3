//! Takes a stored verdict to every partition of its transaction. Any node may, at any time, and more than once.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Account;
use super::account::Phase;
use crate::cluster::Metadata;
use crate::cluster::catalog::PartitionId;
use crate::partition::orders::EndTransaction;
use crate::partition::{Courier, TransactionId};

/// Each waits for a sync.
const CONCURRENCY: usize = 256;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Dropping it gives up.
pub struct Delivery {
    pub transaction: TransactionId,
    arrived: CancellationToken,
    over: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

impl Delivery {
    /// `None` unless the account's transaction is ending.
    pub fn start(metadata: &Metadata, courier: &Courier, account: &Account) -> Option<Delivery> {
        let Phase::Ending(ending, verdict) = &account.phase else { return None };
        let order = EndTransaction { id: account.transaction_id()?, epoch: account.producer.epoch, verdict: *verdict };
        let (metadata, courier, partitions) = (metadata.clone(), courier.clone(), ending.partitions.clone());
        let (arrived, over) = (CancellationToken::new(), CancellationToken::new());
        let (arrival, end) = (arrived.clone(), over.clone().drop_guard());
        let task = tokio::spawn(async move {
            let _end = end;
            let mark = |partition| mark(&metadata, &courier, partition, order);
            stream::iter(partitions).for_each_concurrent(CONCURRENCY, mark).await;
            arrival.cancel();
        });
        Some(Delivery { transaction: order.id, arrived, over, _task: AbortOnDropHandle::new(task) })
    }

    pub fn has_arrived(&self) -> bool {
        self.arrived.is_cancelled()
    }

    /// Cancelled once it has arrived, or was given up.
    pub fn over(&self) -> CancellationToken {
        self.over.clone()
    }
}

/// Keeps at it for as long as the partition exists.
async fn mark(metadata: &Metadata, courier: &Courier, partition: PartitionId, order: EndTransaction) {
    let send = async {
        while let Err(error) = courier.send(partition, order).await {
            // A recovered catalog may be older than this log.
            if metadata.catch_up().await && metadata.catalog().placement(partition).is_none() {
                return;
            }
            tracing::debug!(%partition, %error, "cannot end a transaction in a partition yet");
            sleep(RETRY_DELAY).await;
        }
    };
    let mut catalog = metadata.watch();
    let deleted = async { catalog.wait_for(|catalog| catalog.has_deleted(partition.topic)).await.is_ok() };
    tokio::select! {
        biased;
        true = deleted => {}
        () = send => {}
    }
}
