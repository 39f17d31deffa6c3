//! Changing the catalog from any node: plan on the local copy, and have the leader append the result.
//!
//! Of two updates that were planned on the same version, only the first takes effect. So an update can be sent again
//! when its fate is unknown, and no node has to hold a lock.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use fatwood_storage::Retention;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{Metadata, MetadataError};
use crate::cluster::catalog::{Catalog, CatalogError, Change, Stamp};
use crate::cluster::peers::Call;
use crate::cluster::view::Report;
use crate::cluster::{Group, GroupError, GroupId, Proposal};

/// Several elections long.
const PATIENCE: Duration = Duration::from_secs(15);
const SPREAD_PATIENCE: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(50);
pub(super) const SEGMENT_BYTES: u64 = 16 << 20;
/// Old entries are kept up to this size, so that a damaged checkpoint can usually be rebuilt from them.
pub(super) const HISTORY: Retention = Retention { age: None, bytes: Some(4 * SEGMENT_BYTES) };

/// Asks the leader to append an update, or nothing if it is empty.
#[derive(Serialize, Deserialize)]
struct Submit {
    #[serde(skip)]
    update: Bytes,
}

impl Call for Submit {
    const NAME: &'static str = "metadata.submit";
    /// The catalog's version after that. `None` from a node that does not lead.
    type Answer = Option<u64>;

    fn payload(&mut self) -> Option<&mut Bytes> {
        Some(&mut self.update)
    }
}

impl Metadata {
    /// Returns once this node's catalog holds every change that was committed before the call.
    pub async fn sync(&self) -> Result<(), MetadataError> {
        timeout(PATIENCE, self.submit(Bytes::new())).await.map_err(|_| MetadataError::NoMajority)?
    }

    /// Whether the catalog has been current at any moment since this node started.
    pub fn has_synced(&self) -> bool {
        self.synced.load(Ordering::Acquire)
    }

    /// Waits, for a while, until every node that answers this one has this one's catalog.
    pub async fn spread(&self) {
        let version = self.catalog().version;
        let has_it = |(_, report): (_, &Report)| report.catalog >= version;
        let everywhere = self.view.wait_for(|picture| picture.all_heard().all(has_it).then_some(()));
        drop(timeout(SPREAD_PATIENCE, everywhere).await);
    }

    /// Plans against the current catalog and commits the changes as one entry, with the placements that they call for.
    /// `plan` runs again if another node's update came between.
    pub async fn update<T>(
        &self,
        mut plan: impl FnMut(&Catalog) -> Result<(Vec<Change>, T), CatalogError>,
    ) -> Result<T, MetadataError> {
        let updating = async {
            let _turn = self.turn.lock().await;
            self.submit(Bytes::new()).await?;
            loop {
                let (catalog, picture) = (self.catalog(), self.view.picture());
                let (mut changes, answer) = plan(&catalog)?;
                if changes.is_empty() {
                    return Ok(answer);
                }
                changes.extend(catalog.after(changes.clone()).place(&catalog, |node| picture.is_up(node)));
                let stamp = Stamp { version: catalog.version + 1, id: rand::random() };
                changes.push(Change::Stamp(stamp));
                if self.commit(stamp, &changes).await? {
                    catalog.news(&changes).into_iter().for_each(|(event, reason)| event.announce(reason));
                    return Ok(answer);
                }
            }
        };
        timeout(PATIENCE, updating).await.map_err(|_| MetadataError::NoMajority)?
    }

    /// Returns whether the update took effect.
    pub(super) async fn commit(&self, stamp: Stamp, changes: &[Change]) -> Result<bool, MetadataError> {
        self.submit(serde_json::to_vec(changes).expect("changes always serialise").into()).await?;
        self.catalog().has_applied(stamp).ok_or(MetadataError::NoMajority)
    }

    /// Tries until a leader has answered, and this node's catalog is as new as that one's was then.
    async fn submit(&self, update: Bytes) -> Result<(), MetadataError> {
        let (mut catalog, node) = (self.watch(), self.node());
        let find_leader =
            || if self.leads() { Some(node) } else { Some(self.view.picture().heard_claim(GroupId::Metadata)?.0) };
        while catalog.has_changed().is_ok() {
            if let Some(leader) = find_leader() {
                let replaced = self.view.wait_for(|_| (find_leader() != Some(leader)).then_some(None));
                let answer = tokio::select! {
                    answer = self.peers.call(leader, Submit { update: update.clone() }) => answer.ok().flatten(),
                    none = replaced => none,
                };
                if let Some(version) = answer
                    && catalog.wait_for(|catalog| catalog.version >= version).await.is_ok()
                {
                    self.synced.store(true, Ordering::Release);
                    return Ok(());
                }
            }
            sleep(RETRY_DELAY).await;
        }
        Err(GroupError::Stopped.into())
    }

    pub(super) fn serve_updates(&self) {
        let (group, catalog) = (self.group.clone(), self.catalog.clone());
        self.peers.answer(move |_, Submit { update }| {
            let (group, catalog) = (group.clone(), catalog.clone());
            async move { append(&group, update).await.ok().map(|()| catalog.borrow().version) }
        });
    }
}

async fn append(group: &Group, command: Bytes) -> Result<(), GroupError> {
    if command.is_empty() {
        return group.confirm().await;
    }
    let term = group.serving().ok_or(GroupError::NotLeader)?;
    let commit = group.propose(term, Proposal { command, records: None }).await;
    tokio::select! {
        biased;
        committed = commit => committed,
        error = group.deposed(term) => Err(error),
    }
}
