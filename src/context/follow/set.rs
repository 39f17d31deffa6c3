//! This node's followers of one kind, kept in step with the catalog.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Fold, Follower, Ground, session};
use crate::cluster::unblock;
use crate::context::store;

pub struct Followers<F: Fold>(Arc<Set<F>>);

struct Set<F: Fold> {
    ground: Ground,
    roll: Mutex<Roll<F>>,
    /// Held while folders are removed, so that none is begun meanwhile.
    folders: Arc<tokio::sync::Mutex<()>>,
    runtime: tokio::runtime::Handle,
    stop: CancellationToken,
}

struct Roll<F: Fold> {
    /// Of the catalog that it follows.
    version: Option<u64>,
    current: BTreeMap<String, Follower<F>>,
    /// Stopped, but perhaps still using their folders.
    leaving: Vec<Follower<F>>,
}

impl<F: Fold> Clone for Followers<F> {
    fn clone(&self) -> Self {
        Followers(self.0.clone())
    }
}

impl<F: Fold> Followers<F> {
    pub fn start(ground: &Ground) -> Followers<F> {
        let followers = Followers(Arc::new(Set {
            ground: ground.clone(),
            roll: Mutex::new(Roll { version: None, current: BTreeMap::new(), leaving: Vec::new() }),
            folders: Arc::default(),
            runtime: tokio::runtime::Handle::current(),
            stop: CancellationToken::new(),
        }));
        tokio::spawn(followers.0.stop.clone().run_until_cancelled_owned(followers.clone().follow_catalog()));
        followers
    }

    /// By this node's catalog as it is now.
    pub fn get(&self, id: &str) -> Option<Follower<F>> {
        self.with_roll(|roll| roll.current.get(id).cloned())
    }

    /// In the order of their ids.
    pub fn all(&self) -> Vec<Follower<F>> {
        self.with_roll(|roll| roll.current.values().cloned().collect())
    }

    /// Closes the stores, so that the next start has nothing to read again.
    pub async fn shutdown(&self) {
        self.0.stop.cancel();
        let all = self.with_roll(|roll| Vec::from_iter(roll.current.values().chain(&roll.leaving).cloned()));
        all.iter().for_each(|follower| follower.0.stop.cancel());
        join_all(all.iter().map(|follower| follower.0.done.cancelled())).await;
    }

    fn with_roll<T>(&self, work: impl FnOnce(&mut Roll<F>) -> T) -> T {
        let mut roll = self.0.roll.lock();
        let catalog = self.0.ground.metadata.catalog();
        if !self.0.stop.is_cancelled() && roll.version.replace(catalog.version) != Some(catalog.version) {
            let (wanted, Roll { current, leaving, .. }) = (F::wanted(&catalog), &mut *roll);
            for (_, follower) in current.extract_if(.., |_, follower| !wanted.contains(follower.assignment())) {
                follower.0.stop.cancel();
                leaving.push(follower);
            }
            for assignment in wanted {
                let id = assignment.id.clone();
                current
                    .entry(id)
                    .or_insert_with(|| self.enlist(Follower::new(assignment, self.0.ground.clone()), leaving));
            }
        }
        work(&mut roll)
    }

    fn enlist(&self, follower: Follower<F>, leaving: &[Follower<F>]) -> Follower<F> {
        let former = leaving.iter().filter(|former| former.assignment().id == follower.assignment().id);
        let former = Vec::from_iter(former.map(|former| former.0.done.clone().cancelled_owned()));
        let (shared, folders) = (follower.0.clone(), self.0.folders.clone());
        self.0.runtime.spawn(async move {
            let _done = shared.done.clone().drop_guard();
            join_all(former).await;
            drop(folders.lock().await);
            session::follow(&shared).await;
        });
        follower
    }

    async fn follow_catalog(self) {
        let mut catalog = self.0.ground.metadata.watch();
        // Something may have been deleted while the node was away.
        let mut has_strays = self.0.ground.folder_of::<F>().exists();
        loop {
            let leaving = self.with_roll(|roll| roll.leaving.clone());
            if has_strays || !leaving.is_empty() {
                join_all(leaving.iter().map(|follower| follower.0.done.cancelled())).await;
                self.0.ground.synced().await;
                self.remove_strays().await;
                has_strays = false;
            }
            if catalog.changed().await.is_err() {
                return;
            }
        }
    }

    async fn remove_strays(&self) {
        let held = self.0.folders.clone().lock_owned().await;
        let in_use = self.with_roll(|roll| {
            roll.leaving.retain(|follower| !follower.0.done.is_cancelled());
            Vec::from_iter(roll.current.values().chain(&roll.leaving).map(|follower| follower.assignment().id.clone()))
        });
        let folder = self.0.ground.folder_of::<F>();
        let remove = move || {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                if !in_use.iter().any(|id| entry.file_name() == id.as_str())
                    && let Err(error) = store::remove(&entry.path())
                {
                    tracing::warn!("cannot remove {}: {error}", entry.path().display());
                }
            }
            drop(held);
        };
        unblock(remove).await;
    }
}
