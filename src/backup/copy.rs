//! Sends the logs up to their cuts, a megabyte at a time, from this node's replicas or else from any others.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::format::{self, Kind, VERSION};
use super::{BackupError, Contents};
use crate::cluster::catalog::{Catalog, PartitionId, Placement};
use crate::cluster::{Baseline, Excerpt, ExcerptError, Hold, Metadata, NodeId};

/// A receiver that reads nothing for this long must not hold back retention any longer.
const RECEIVER_PATIENCE: Duration = Duration::from_secs(120);
/// How long a replica that is out of reach is waited for, if no other can stand in.
const REPLICA_PATIENCE: Duration = Duration::from_secs(15);
const RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct Copy {
    metadata: Metadata,
    hold: Hold,
    chunks: mpsc::Sender<Bytes>,
    frames_sent: u64,
}

impl Copy {
    pub fn new(metadata: Metadata, hold: Hold, chunks: mpsc::Sender<Bytes>) -> Copy {
        Copy { metadata, hold, chunks, frames_sent: 0 }
    }

    /// All but the last frame.
    pub async fn send_all(&mut self, contents: &Contents, baselines: Vec<Baseline>) -> Result<(), BackupError> {
        self.send_chunk(format::preamble(VERSION)).await?;
        self.send(Kind::Contents, serde_json::to_vec(contents).expect("a catalog always serialises").into()).await?;
        for (extent, baseline) in contents.extents.iter().zip(baselines) {
            // The receiver refuses a checkpoint that cannot be decoded.
            let whole_from = baseline.decode().map_or(extent.end.index, |(point, _)| point.index);
            self.send(Kind::Checkpoint, baseline.0).await?;
            let (id, mut left, mut from) =
                (extent.partition, extent.start.index..extent.end.index, self.metadata.node());
            while !left.is_empty() {
                self.hold.advance(id, left.start);
                let packed;
                (from, left.start, Excerpt(packed)) =
                    self.fetch(&contents.catalog, id, left.clone(), whole_from, from).await?;
                self.send(Kind::Entries, packed).await?;
            }
        }
        Ok(())
    }

    pub async fn end(mut self, outcome: Result<(), BackupError>) {
        // A receiver that misses this takes the backup for cut short.
        drop(match outcome {
            Ok(()) => self.send(Kind::End, Bytes::new()).await,
            Err(BackupError::Abandoned) => return,
            Err(error) => self.send(Kind::Failure, error.to_string().into()).await,
        });
    }

    /// Gives the node that answered, and the index after its entries.
    async fn fetch(
        &self,
        catalog: &Catalog,
        id: PartitionId,
        indexes: Range<u64>,
        whole_from: u64,
        preferred: NodeId,
    ) -> Result<(NodeId, u64, Excerpt), BackupError> {
        let deadline = Instant::now() + REPLICA_PATIENCE;
        loop {
            let mut failures = Vec::new();
            for node in self.holders(id, preferred) {
                match self.metadata.groups().excerpt(node, id.into(), indexes.clone(), whole_from).await {
                    Ok((next, excerpt)) => {
                        for (other, lost) in failures.iter().filter(|(_, error)| matches!(error, ExcerptError::Lost(_)))
                        {
                            tracing::warn!(
                                "backing up {} from node {node}, since on node {other} {lost}",
                                catalog.partition_name(id)
                            );
                        }
                        return Ok((node, next, excerpt));
                    }
                    Err(error) => failures.push((node, error)),
                }
            }
            if self.metadata.catalog().has_deleted(id.topic) {
                return Err(BackupError::Deleted { place: catalog.partition_name(id) });
            }
            if failures.iter().all(|(_, error)| matches!(error, ExcerptError::Lost(_))) || Instant::now() > deadline {
                let reasons = Vec::from_iter(failures.iter().map(|(node, error)| format!("on node {node}, {error}")));
                return Err(BackupError::Unreadable { place: catalog.partition_name(id), reasons: reasons.join("; ") });
            }
            sleep(RETRY_DELAY).await;
        }
    }

    /// The nodes to ask, in order. A partition that is on the move may be led from outside its placement.
    fn holders(&self, id: PartitionId, preferred: NodeId) -> Vec<NodeId> {
        let (catalog, picture) = (self.metadata.catalog(), self.metadata.view().picture());
        let placed = catalog.placement(id).into_iter().flat_map(Placement::members);
        let mut nodes = Vec::from_iter(placed.chain(picture.leader(id).map(|(leader, _)| leader)));
        nodes.sort_by_key(|&node| (!picture.is_up(node), node != preferred, node));
        nodes.dedup();
        nodes
    }

    async fn send(&mut self, kind: Kind, payload: Bytes) -> Result<(), BackupError> {
        for chunk in format::frame(self.frames_sent, kind, payload) {
            self.send_chunk(chunk).await?;
        }
        self.frames_sent += 1;
        Ok(())
    }

    async fn send_chunk(&self, chunk: Bytes) -> Result<(), BackupError> {
        self.chunks.send_timeout(chunk, RECEIVER_PATIENCE).await.map_err(|_| BackupError::Abandoned)
    }
}
