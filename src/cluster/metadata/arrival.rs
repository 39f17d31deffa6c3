//! How a node starts: it takes its old seat, joins a cluster, or founds one.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fatwood_storage::{DataFolder, Log, LogOptions, TailCache};
use tokio::sync::watch;

use super::replica::Replica;
use super::update::SEGMENT_BYTES;
use super::{Metadata, MetadataError};
use crate::cluster::catalog::{Change, Profile};
use crate::cluster::peers::{self, Peers, Port, Token};
use crate::cluster::steward::Steward;
use crate::cluster::view::View;
use crate::cluster::{GroupId, Groups, Opening, Seat, unblock};
use crate::telemetry::Activity;

pub struct Arrival {
    /// A node that is alone starts without it.
    pub port: io::Result<Port>,
    pub profile: Profile,
    /// Whether the port's address was given, and so may be one at which a cluster knows a member.
    pub is_placed: bool,
    /// Used only by a node that has no seat yet.
    pub token: Option<Token>,
    /// In bytes per second.
    pub copy_rate: u64,
}

impl Metadata {
    /// A node that is the only voter is enrolled when this returns. Any other waits for no one here.
    pub async fn open(data: &DataFolder, arrival: Arrival) -> Result<Metadata, MetadataError> {
        let Arrival { mut port, profile, is_placed, token, copy_rate } = arrival;
        let (root, folder) = (data.path().to_owned(), Metadata::folder(data.path()));
        let seat = match (on_disk(&root, Seat::load).await?, token) {
            (Some(_), _) if !folder.exists() => return Err(MetadataError::Lost(folder)),
            (Some(seat), Some(token)) if !token.is_from(&seat.authority) => {
                tracing::warn!("ignoring --join: {} belongs to another cluster; to join, empty it", root.display());
                Some(seat)
            }
            (None, Some(token)) => {
                let own = port.map_err(MetadataError::NoPort)?;
                let seat = join(&root, &folder, &own, &token, profile.clone()).await?;
                port = Ok(own);
                Some(seat)
            }
            (seat, _) => seat,
        };
        let is_first = seat.is_none();
        // A member whose disk was wiped must not start a cluster of its own, where clients of the old one would find it.
        if let Some(port) = port.as_ref().ok().filter(|_| is_first && is_placed)
            && let Some(caller) = peers::hear_callers(&port.socket).await.map_err(MetadataError::NoPort)?
        {
            return Err(MetadataError::Expected(caller));
        }
        let mut seat = seat.unwrap_or_else(Seat::first);
        let port = match port {
            Err(error) if !seat.addresses.is_empty() => return Err(MetadataError::NoPort(error)),
            port => port.ok(),
        };
        let founders = BTreeSet::from_iter(is_first.then_some(seat.node));
        let opening = Opening { id: GroupId::Metadata, folder, options: log_options(), founders };
        let mut metadata = Metadata::start(&seat, port, opening, copy_rate).await?;
        if is_first {
            seat.cluster = metadata.found(&root, &seat).await?;
            metadata.cluster = seat.cluster;
            tracing::info!("founded a new cluster in {}", root.display());
            let seat = seat.clone();
            on_disk(&root, move |root| seat.save(root)).await?;
        }
        if metadata.leads() {
            metadata.enrol(&profile).await?;
        }
        metadata.serve_members(root, seat);
        Ok(metadata)
    }

    /// Records what this node was started with. Its catalog is then current.
    pub async fn enrol(&self, profile: &Profile) -> Result<(), MetadataError> {
        self.update(|catalog| Ok((catalog.enrol(self.node(), profile)?, ()))).await
    }

    async fn start(
        seat: &Seat,
        port: Option<Port>,
        opening: Opening,
        copy_rate: u64,
    ) -> Result<Metadata, MetadataError> {
        let peers = Peers::start(seat.node, seat.authority.clone(), seat.addresses.clone(), port);
        let peers = peers.map_err(MetadataError::NoPort)?;
        let view = View::start(&peers);
        let groups = Groups::start(peers.clone(), view.clone(), copy_rate);
        let ((publisher, catalog), folder) = (watch::channel(Arc::default()), opening.folder.clone());
        let group = groups.open(opening, Box::new(Replica(publisher))).await;
        let group = group.map_err(|reason| MetadataError::Open { folder, reason })?;
        let (steward, stewarding) = Steward::new(groups.clone(), view.clone(), catalog.clone());
        peers.spawn(stewarding);
        let (synced, turn, producer_ids) = Default::default();
        let metadata = Metadata {
            cluster: seat.cluster,
            peers,
            view,
            groups,
            steward,
            group,
            catalog,
            synced,
            turn,
            producer_ids,
        };
        metadata.serve_updates();
        Ok(metadata)
    }

    /// Names the cluster, unless a start that was cut short has done so.
    async fn found(&self, root: &Path, seat: &Seat) -> Result<uuid::Uuid, MetadataError> {
        if !self.leads() || self.catalog().nodes.len() > 1 {
            self.shutdown().await;
            return Err(MetadataError::Lost(Seat::path(root)));
        }
        let name = Change::NameCluster(seat.cluster);
        self.update(|catalog| Ok((Vec::from_iter(catalog.cluster_id.is_nil().then(|| name.clone())), ()))).await?;
        Ok(self.catalog().cluster_id)
    }
}

/// The empty log is made before the seat is saved, so that a seat without a log always means a loss.
async fn join(root: &Path, folder: &Path, port: &Port, token: &Token, profile: Profile) -> Result<Seat, MetadataError> {
    let opened = on_disk(folder, |folder| Log::open(folder, log_options())).await;
    let (log, _) = opened.map_err(|error| MetadataError::Open { folder: folder.to_owned(), reason: error.into() })?;
    if log.next_index() > 0 {
        return Err(MetadataError::Lost(Seat::path(root)));
    }
    let _activity = Activity::begin(format!("joining the cluster through {}", token.address()));
    let seat = peers::join(port.socket.try_clone().map_err(MetadataError::NoPort)?, token, profile).await?;
    let saved = seat.clone();
    on_disk(root, move |root| saved.save(root)).await?;
    tracing::info!("joined the cluster through {}, as node {}", token.address(), seat.node);
    Ok(seat)
}

pub(super) async fn on_disk<T: Send + 'static>(path: &Path, work: impl FnOnce(&Path) -> T + Send + 'static) -> T {
    let path = PathBuf::from(path);
    unblock(move || work(&path)).await
}

/// No consumer follows this log, so it needs no cache.
fn log_options() -> LogOptions {
    LogOptions { segment_bytes: SEGMENT_BYTES, cache: TailCache::new(0) }
}

#[cfg(test)]
impl Metadata {
    /// A node that has no peer port.
    pub async fn open_alone(data: &DataFolder) -> Result<Metadata, MetadataError> {
        let address: crate::manifest::HostPort = "localhost:1".parse().unwrap();
        let profile = Profile { peer: None, kafka: address.clone(), http: address, labels: BTreeSet::new() };
        let port = Err(io::ErrorKind::Unsupported.into());
        Metadata::open(data, Arrival { port, profile, is_placed: false, token: None, copy_rate: u64::MAX }).await
    }
}
