//! A node's part in its cluster: its replica of the [`Catalog`], and the peers, the view and the groups around that.

mod arrival;
mod catch_up;
mod heir;
mod members;
mod replica;
mod stopped;
mod survivor;
#[cfg(test)]
mod tests;
mod update;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::timeout;
use uuid::Uuid;

pub use self::arrival::Arrival;
pub use self::heir::Heir;
pub use self::survivor::Survivor;
use super::catalog::access::Access;
use super::catalog::{Catalog, CatalogError};
use super::peers::{JoinError, Peers};
use super::steward::Steward;
use super::view::{Claim, Phase, Picture, View};
use super::{Group, GroupError, Groups, IdentityError, NodeId, StartError};

/// How long a node that is stopping waits for others to take over what it leads.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum MetadataError {
    #[error(transparent)]
    Refused(#[from] CatalogError),
    #[error(
        "the cluster's metadata has no leader, because this node cannot reach a majority of the voters; \
         `fatwood status` shows who is missing. A change that was under way may still take effect"
    )]
    NoMajority,
    #[error("the metadata cannot be changed: {0}")]
    Unavailable(#[from] GroupError),
    #[error("the metadata has stopped taking writes, and a restart will recover it: {0}")]
    Failed(String),
    #[error("node {0} was removed from its cluster; to use this box again, empty its data folder")]
    Removed(NodeId),
    #[error("cannot open the metadata in {}: {reason}", folder.display())]
    Open { folder: PathBuf, reason: StartError },
    #[error(
        "{} is missing, though the rest of the data folder is there; restore it from a backup. \
         If other nodes hold the data, you can instead empty the data folder and join again",
        .0.display()
    )]
    Lost(PathBuf),
    #[error(
        "the data folder is new, but the node at {0} takes this address for a member of its cluster. To rejoin, add \
         --join with a token from `fatwood cluster token`; to start another cluster, stop that one or choose another --peer"
    )]
    Expected(std::net::SocketAddr),
    #[error("this node is one of several, so it needs its peer port: {0}")]
    NoPort(std::io::Error),
    #[error(transparent)]
    Join(#[from] JoinError),
    #[error(transparent)]
    Identity(#[from] IdentityError),
}

#[derive(Clone)]
pub struct Metadata {
    cluster: Uuid,
    peers: Peers,
    view: View,
    groups: Groups,
    steward: Steward,
    group: Group,
    catalog: watch::Receiver<Arc<Catalog>>,
    /// Whether the catalog has been current since the start. Before that it may be empty, or from long ago.
    synced: Arc<AtomicBool>,
    /// Held from planning an update until it has been applied, so that this node's updates do not void each other.
    turn: Arc<Mutex<()>>,
    /// What is left of the last reserved block. A restart skips it.
    producer_ids: Arc<Mutex<Range<i64>>>,
}

impl Metadata {
    /// Where its log is in a data folder.
    pub fn folder(data: &Path) -> PathBuf {
        data.join("metadata")
    }

    pub fn node(&self) -> NodeId {
        self.peers.node()
    }

    /// Known before the catalog has arrived.
    pub fn cluster_id(&self) -> Uuid {
        self.cluster
    }

    pub fn peers(&self) -> &Peers {
        &self.peers
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    pub fn groups(&self) -> &Groups {
        &self.groups
    }

    /// This node's copy, which may be behind: see [`Metadata::sync`].
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    /// That part of [`Metadata::catalog`].
    pub fn access(&self) -> Arc<Access> {
        self.catalog.borrow().access.clone()
    }

    /// Reports changes from now on, and closes when the group stops.
    pub fn watch(&self) -> watch::Receiver<Arc<Catalog>> {
        let mut catalog = self.catalog.clone();
        catalog.mark_unchanged();
        catalog
    }

    /// Whether this node leads the metadata.
    pub fn leads(&self) -> bool {
        self.group.serving().is_some()
    }

    /// Returns once the view shows all that this node has come to lead.
    pub async fn review(&self) {
        self.steward.review().await;
    }

    /// An id that no producer of this cluster has had before.
    pub async fn next_producer_id(&self) -> Result<i64, MetadataError> {
        let mut block = self.producer_ids.lock().await;
        loop {
            match block.next() {
                Some(id) => return Ok(id),
                None => *block = self.update(|catalog| Ok(catalog.reserve_producer_ids())).await?,
            }
        }
    }

    /// Resolves if a write to the metadata's disk fails, or this node is removed. It cannot carry on after that.
    pub fn failure(&self) -> impl Future<Output = MetadataError> + use<> {
        let (group, removed) = (self.group.clone(), self.peers.removed());
        async move {
            tokio::select! {
                () = removed => MetadataError::Removed(group.node()),
                () = group.stopped() => {
                    MetadataError::Failed(group.failure().unwrap_or_else(|| GroupError::Stopped.to_string()))
                }
            }
        }
    }

    /// Hands over every group that another node can lead, and stands in no election from now on. Returns whether
    /// there is another node to carry on.
    pub async fn hand_over(&self) -> bool {
        self.view.report(|report| report.phase = Phase::Stopping);
        self.review().await;
        let (node, led) = (self.node(), self.view.picture().heard(self.node()).map(|own| own.claims.clone()));
        let handed_over = |picture: &Picture| {
            let serves = |other| other != node && picture.heard(other).is_some_and(|them| them.phase == Phase::Serving);
            let has_heir = |claim: &Claim| claim.voters.iter().any(|&voter| serves(voter));
            let mut movable = led.iter().flat_map(|claims| claims.iter()).filter(|(_, claim)| has_heir(claim));
            movable.all(|(&id, _)| picture.leader(id).is_some_and(|(leader, _)| leader != node)).then_some(())
        };
        if timeout(HANDOVER_PATIENCE, self.view.wait_for(handed_over)).await.is_err() {
            tracing::warn!("stopping while this node still leads some partitions; the others will elect");
        }
        self.view.picture().all_heard().any(|(_, report)| report.phase == Phase::Serving)
    }

    pub async fn shutdown(&self) {
        self.group.shutdown().await;
        self.peers.close().await;
    }
}
