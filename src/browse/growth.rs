//! Waiting for records. The leaders do the watching, so a quiet topic costs nothing.

use std::time::Duration;

use fatwood_storage::Offset;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until};

use super::Browser;
use super::errand::Errand;
use crate::cluster::catalog::PartitionId;
use crate::cluster::view::Picture;
use crate::partition::Partitions;

/// The least time between two looks, however busy the partitions are.
const LOOK_PAUSE: Duration = Duration::from_millis(25);
/// Between looks at what cannot be watched.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Ends when any of the partitions can be read at its offset, or is no longer led here.
#[derive(Serialize, Deserialize)]
pub(super) struct AwaitGrowth {
    ends: Vec<(PartitionId, Offset)>,
}

/// What a request that has found nothing waits for.
pub(super) struct Vigil {
    pub ends: Vec<(PartitionId, Offset)>,
    /// Whether it also cares about something that `ends` does not cover.
    pub is_partial: bool,
    /// That of the catalog which it went by.
    pub version: u64,
}

impl Browser {
    /// Returns true when another look is worth it, and false at the deadline or when the node stops.
    pub(super) async fn keep(&self, vigil: Vigil, deadline: Instant) -> bool {
        let changed = async {
            let mut catalog = self.metadata.watch();
            tokio::select! {
                () = self.growth(vigil.ends) => {}
                _ = catalog.wait_for(|catalog| catalog.version != vigil.version) => {}
                () = sleep(RETRY_PAUSE), if vigil.is_partial => {}
            }
        };
        Instant::now() < deadline
            && tokio::select! {
                biased;
                () = self.stop.cancelled() => false,
                () = sleep_until(deadline) => false,
                _ = async { tokio::join!(changed, sleep(LOOK_PAUSE)) } => true,
            }
    }

    async fn growth(&self, ends: Vec<(PartitionId, Offset)>) {
        let shares = self.share_out(ends, |&(id, _)| id);
        let has_moved = |picture: &Picture| {
            let mut all = shares.iter().flat_map(|(leader, ends)| ends.iter().map(move |&(id, _)| (id, *leader)));
            all.any(|(id, leader)| self.leader_of(picture, id) != leader).then_some(())
        };
        let mut watches = FuturesUnordered::new();
        for (&leader, ends) in &shares {
            watches.push(self.ask(leader, AwaitGrowth { ends: ends.clone() }));
        }
        tokio::select! {
            Some(ended) = watches.next() => if ended.is_err() { sleep(RETRY_PAUSE).await },
            () = self.metadata.view().wait_for(has_moved) => {}
        }
    }
}

impl Errand for AwaitGrowth {
    const NAME: &'static str = "browse.await_growth";
    type Answer = ();

    async fn run(self, partitions: &Partitions) {
        let watch = async |(id, known): (PartitionId, Offset)| {
            let Ok(tenure) = partitions.tenure(id) else { return };
            tokio::select! {
                _ = tenure.partition.await_stable(known) => {}
                () = tenure.ended() => {}
            }
        };
        FuturesUnordered::from_iter(self.ends.into_iter().map(watch)).next().await;
    }
}
