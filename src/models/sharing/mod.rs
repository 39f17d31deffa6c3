//! Models from other nodes and from the log: when to turn to them, and how long to keep what they gave.

mod copies;
mod give;
mod take;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::{HashSet, VecDeque};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use self::copies::Copies;
pub use self::copies::Lease;
pub use self::copies::{audit_copy, copies_in};
use super::edition::{Edition, Found, Origin};
use super::error::{Miss, Misses};
use super::job::on_thread;
use super::store::{Store, StoreError};
use super::{Hub, ModelError};
use crate::cluster::{Metadata, NodeId, unblock};
use crate::manifest::ModelSource;

/// How long the hub may send nothing before the other nodes are asked as well.
const HUB_SILENCE: Duration = Duration::from_secs(4);
/// How often the other nodes are asked, if some could not be reached.
const ROUNDS_MAX: u32 = 3;
const ROUND_PAUSE: Duration = Duration::from_millis(500);

pub struct Sharing {
    metadata: Metadata,
    hub: Hub,
    pub store: Store,
    copies: Copies,
    /// The ids of the editions that this node has pinned, the latest first.
    pins: Mutex<VecDeque<String>>,
}

impl Sharing {
    pub fn start(metadata: Metadata, hub: Hub, store: Store, data: &Path) -> Arc<Sharing> {
        let sharing = Arc::new(Sharing { metadata, hub, store, copies: Copies::new(data), pins: Mutex::default() });
        sharing.serve();
        sharing.metadata.peers().spawn(sharing.clone().keep_sweeping());
        sharing
    }

    pub fn lease(&self, edition: &Edition) -> Arc<Lease> {
        self.copies.lease(edition)
    }

    /// The source's current revision, as this node finds it or else the others.
    pub async fn pin(&self, origin: &Origin) -> Result<String, ModelError> {
        let source = origin.source();
        let own = async { Ok(vec![(self.metadata.node(), self.pin_here(origin).await?)]) };
        let others = || persist(|| self.pins_of_others(origin));
        let pins = match source {
            ModelSource::Hub { .. } => self.hub_or_else(own, others).await?,
            ModelSource::Remote(_) => return Err(ModelError::NoFiles),
            ModelSource::Tuned => return Err(ModelError::NoLog),
            ModelSource::Folder(_) => match own.await {
                Err(error) if ModelError::is_local(&error) => match others().await {
                    Ok(pins) => pins,
                    Err(misses) => return self.copied_revision(origin).await.ok_or_else(|| error.and(misses)),
                },
                pins => pins?,
            },
        };
        let (first, revision) = &pins[0];
        match pins.iter().find(|(_, other)| other != revision) {
            Some((second, _)) => Err(ModelError::Ambiguous { folder: source.to_string(), nodes: (*first, *second) }),
            None => Ok(revision.clone()),
        }
    }

    /// Looks for a copy, then at the source, then on the other nodes. A copy stays only while the caller has a lease.
    pub async fn locate(&self, edition: &Edition) -> Result<Found, ModelError> {
        let lease = self.lease(edition);
        let _turn = lease.turn.lock().await;
        let place = lease.place.clone();
        if on_thread(move || Ok(place.check())).await? {
            return Ok(edition.at(lease.place.whole()));
        }
        let found = match edition.source() {
            ModelSource::Hub { .. } => {
                self.hub_or_else(edition.fetch(&self.hub), || persist(|| self.copy(edition))).await?
            }
            ModelSource::Remote(_) => return Err(ModelError::NoFiles),
            ModelSource::Tuned => self.rebuild(edition).await?,
            ModelSource::Folder(_) if self.others().is_empty() => edition.fetch(&self.hub).await?,
            ModelSource::Folder(folder) => self.folder_or_copy(edition, folder).await?,
        };
        let place = lease.place.clone();
        unblock(move || place.abandon_partial()).await;
        Ok(found)
    }

    /// Makes the copy of a tuned adapter from the log.
    async fn rebuild(&self, edition: &Edition) -> Result<Found, StoreError> {
        let place = self.copies.place(edition);
        for deposit in self.store.deposits_of(&edition.revision).await? {
            self.store.copy(&deposit, place.partial()).await?;
            let filled = place.clone();
            match unblock(move || filled.complete(&deposit.inventory, false)).await {
                Ok(()) => return Ok(edition.at(place.whole())),
                Err(Miss::Disk(error)) => return Err(error.into()),
                // The node that was storing it was lost midway.
                Err(_) => {}
            }
        }
        Err(StoreError::Lost(edition.revision.clone()))
    }

    async fn folder_or_copy(&self, edition: &Edition, folder: &Path) -> Result<Found, ModelError> {
        let own = edition.origin.pin(&self.hub).await;
        if own.as_ref().is_ok_and(|revision| *revision == edition.revision) {
            return Ok(edition.at(folder.to_owned()));
        }
        match (persist(|| self.copy(edition)).await, own) {
            (Ok(copy), _) => Ok(copy),
            // The applied files are gone from every node, so these are the best there is.
            (Err(misses), Ok(revision)) if misses.are_final() => {
                Ok(Found { folder: folder.to_owned(), revision: Some(revision) })
            }
            (Err(misses), own) => Err(own.err().unwrap_or_else(|| ModelError::Changed(folder.to_owned())).and(misses)),
        }
    }

    /// Asks the `others` once the hub has failed. While it is silent they are asked too, and the first success counts.
    async fn hub_or_else<T, F: Future<Output = Result<T, Misses>>>(
        &self,
        hub: impl Future<Output = Result<T, ModelError>>,
        others: impl Fn() -> F,
    ) -> Result<T, ModelError> {
        let mut hub = pin!(hub);
        loop {
            // It does nothing until it is awaited, and then it is not started afresh when the hub gives up.
            let mut asking = pin!(others());
            let in_silence = async {
                self.hub_silence().await;
                asking.as_mut().await
            };
            let outcome = tokio::select! {
                outcome = &mut hub => outcome,
                answer = in_silence => match answer {
                    Ok(found) => return Ok(found),
                    Err(_) => continue,
                },
            };
            return match outcome {
                Err(error) if error.is_local() => asking.await.map_err(|misses| error.and(misses)),
                outcome => outcome,
            };
        }
    }

    async fn hub_silence(&self) {
        loop {
            let before = self.hub.received_bytes();
            sleep(HUB_SILENCE).await;
            if self.hub.received_bytes() == before {
                return;
            }
        }
    }

    /// The catalog's revision of a folder that no node can read any more, if this node has a copy.
    async fn copied_revision(&self, origin: &Origin) -> Option<String> {
        let catalog = self.metadata.catalog();
        let mut declared = catalog.models.values().filter(|model| model.owner.is_none());
        let revision = declared.find(|model| model.spec.source == *origin.source())?.revision.clone();
        let place = self.copies.place(&origin.at(&revision));
        unblock(move || place.inventory()).await.map(|_| revision)
    }

    fn others(&self) -> Vec<NodeId> {
        self.metadata.peers().roll().borrow().addresses.keys().copied().collect()
    }

    /// The ids of the catalog's editions.
    fn named(&self) -> HashSet<String> {
        let catalog = self.metadata.catalog();
        catalog.models.values().flat_map(Edition::all_of).map(|edition| edition.id()).collect()
    }

    async fn keep_sweeping(self: Arc<Self>) {
        let mut catalog = self.metadata.watch();
        loop {
            let sharing = self.clone();
            if !unblock(move || sharing.copies.unnamed(&sharing.named())).await.is_empty() {
                // An old catalog would condemn copies that are needed.
                if self.metadata.sync().await.is_err() {
                    sleep(ROUND_PAUSE).await;
                    continue;
                }
                let sharing = self.clone();
                if let Err(error) = unblock(move || sharing.copies.sweep(&sharing.named())).await {
                    tracing::warn!("cannot delete the copy of a model that is no longer used: {error}");
                }
            }
            tokio::select! {
                () = self.copies.released.notified() => {}
                changed = catalog.changed() => if changed.is_err() { return },
            }
        }
    }
}

async fn persist<T, F: Future<Output = Result<T, Misses>>>(round: impl Fn() -> F) -> Result<T, Misses> {
    for _ in 1..ROUNDS_MAX {
        match round().await {
            Err(misses) if misses.may_pass() => tracing::debug!("asking again for a model: {misses}"),
            outcome => return outcome,
        }
        sleep(ROUND_PAUSE).await;
    }
    round().await
}
