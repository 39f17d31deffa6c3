//! Mirrors: copying topics to and from another Kafka cluster.
//!
//! Every node has a `crew` for each mirror. Its `link` keeps asking the far side what it has, and a `shift` for each
//! topic and direction works the partitions that this node leads. All progress is in those partitions' logs, so after
//! any error a shift simply begins again.

mod access;
mod backoff;
mod board;
mod crew;
mod fault;
mod letters;
mod link;
mod origin;
mod pace;
mod pull;
mod push;
mod secrets;
mod shift;
mod sieve;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::crew::Crew;
pub use self::status::{Figures, FlowStatus, LinkState, MirrorStatus};
use crate::cluster::Metadata;
use crate::cluster::catalog::{Catalog, Mirror};
use crate::manifest::Name;
use crate::partition::{Partitions, Scribe};

/// What mirrors need of the node they are on.
#[derive(Clone)]
struct Site {
    metadata: Metadata,
    partitions: Partitions,
    scribe: Scribe,
}

#[derive(Clone)]
pub struct Mirrors {
    site: Site,
    crews: Arc<Mutex<BTreeMap<Name, Arc<Crew>>>>,
    stop: CancellationToken,
    following: TaskTracker,
}

impl Mirrors {
    /// Follows the catalog from now on, and tells other nodes of this one's share.
    pub fn start(metadata: Metadata, partitions: Partitions, scribe: Scribe) -> Mirrors {
        let (crews, stop, following) = Default::default();
        let mirrors = Mirrors { site: Site { metadata, partitions, scribe }, crews, stop, following };
        mirrors.serve_shares();
        mirrors.following.spawn(mirrors.clone().follow());
        mirrors.following.close();
        mirrors
    }

    /// Gives what is on its way a moment to arrive and be noted, so that a clean stop repeats nothing.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.following.wait().await;
    }

    async fn follow(self) {
        let mut changes = self.site.metadata.watch();
        loop {
            let catalog = changes.borrow_and_update().clone();
            self.reconcile(&catalog).await;
            if !matches!(self.stop.run_until_cancelled(changes.changed()).await, Some(Ok(()))) {
                return self.reconcile(&Catalog::default()).await;
            }
        }
    }

    async fn reconcile(&self, catalog: &Catalog) {
        let is_outdated = |crew: &&Arc<Crew>| catalog.mirrors.get(&crew.mirror.name) != Some(&crew.mirror);
        let outdated = Vec::from_iter(self.crews.lock().values().filter(is_outdated).cloned());
        join_all(Vec::from_iter(outdated.iter().map(|crew| crew.stop()))).await;

        let mut crews = self.crews.lock();
        let follow = |(name, mirror): (&Name, &Mirror)| match crews.get(name) {
            Some(crew) if crew.mirror == *mirror => (name.clone(), crew.clone()),
            former => (name.clone(), Crew::start(self.site.clone(), mirror.clone(), former.map(Arc::as_ref))),
        };
        *crews = catalog.mirrors.iter().map(follow).collect();
    }
}
