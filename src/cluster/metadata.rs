//! The metadata group: the [`Catalog`], replicated through Raft.
//!
//! An entry is a JSON list of [`Change`]s, and a checkpoint is the whole catalog in JSON.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use fatwood_storage::{DataFolder, LogOptions, Retention, TailCache};
use tokio::sync::{Mutex, watch};
use uuid::Uuid;

use super::catalog::{Catalog, CatalogError, Change};
use super::{DecodeError, Group, GroupError, IdentityError, NodeId, Proposal, StartError, StateMachine, Term};
use super::{remember, unblock};

const FIRST_NODE: NodeId = NodeId(1);
const SEGMENT_BYTES: u64 = 16 << 20;
/// Old entries are kept up to this size, so that a damaged checkpoint can usually be rebuilt from them.
const HISTORY: Retention = Retention { age: None, bytes: Some(4 * SEGMENT_BYTES) };

#[derive(Debug, thiserror::Error)]
pub enum MetadataError {
    #[error(transparent)]
    Refused(#[from] CatalogError),
    #[error("the metadata cannot be changed: {0}")]
    Unavailable(#[from] GroupError),
    #[error("the metadata has stopped taking writes, and a restart will recover it: {0}")]
    Failed(String),
    #[error("cannot open the metadata in {}: {reason}", folder.display())]
    Open { folder: PathBuf, reason: StartError },
    #[error(transparent)]
    Identity(#[from] IdentityError),
}

#[derive(Clone)]
pub struct Metadata {
    group: Group,
    catalog: watch::Receiver<Arc<Catalog>>,
    /// Held from planning an update until it has been applied, so that no plan is made on a stale catalog.
    turn: Arc<Mutex<()>>,
    /// What is left of the last reserved block. A restart skips it.
    producer_ids: Arc<Mutex<Range<i64>>>,
}

impl Metadata {
    pub async fn open(data: &DataFolder) -> Result<Metadata, MetadataError> {
        let root = data.path().to_owned();
        let folder = root.join("metadata");
        let node = NodeId(unblock(move || remember(&root, "node-id", FIRST_NODE.0)).await?);
        let (publisher, catalog) = watch::channel(Arc::default());
        // No consumer follows this log, so it needs no cache.
        let options = LogOptions { segment_bytes: SEGMENT_BYTES, cache: TailCache::new(0) };
        let group = Group::open(node, folder.clone(), options, Box::new(Replica(publisher)))
            .await
            .map_err(|reason| MetadataError::Open { folder, reason })?;
        let metadata = Metadata { group, catalog, turn: Arc::default(), producer_ids: Arc::default() };
        let name_cluster = |catalog: &Catalog| catalog.cluster_id.is_nil().then(|| Change::NameCluster(Uuid::new_v4()));
        metadata.update(|catalog| Ok((Vec::from_iter(name_cluster(catalog)), ()))).await?;
        Ok(metadata)
    }

    pub fn node(&self) -> NodeId {
        self.group.node()
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    /// Reports changes from now on, and closes when the group stops.
    pub fn watch(&self) -> watch::Receiver<Arc<Catalog>> {
        let mut catalog = self.catalog.clone();
        catalog.mark_unchanged();
        catalog
    }

    /// Plans against the current catalog and commits the changes as one entry, or none if there are no changes.
    pub async fn update<T>(
        &self,
        plan: impl FnOnce(&Catalog) -> Result<(Vec<Change>, T), CatalogError>,
    ) -> Result<T, MetadataError> {
        let turn = self.turn.clone().lock_owned().await;
        let term = self.group.lead().await?;
        let (changes, answer) = plan(&self.catalog())?;
        if !changes.is_empty() {
            let group = self.group.clone();
            // A task of its own keeps the turn even if the caller gives up.
            let committing = tokio::spawn(async move {
                let _turn = turn;
                commit(&group, term, &changes).await
            });
            committing.await.map_err(|_| GroupError::Stopped)??;
        }
        Ok(answer)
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

    /// Resolves if a write to the metadata's disk fails. No change can be made after that.
    pub fn failure(&self) -> impl Future<Output = MetadataError> + use<> {
        let group = self.group.clone();
        async move {
            group.stopped().await;
            MetadataError::Failed(group.failure().unwrap_or_else(|| GroupError::Stopped.to_string()))
        }
    }

    pub async fn shutdown(&self) {
        let _turn = self.turn.lock().await;
        self.group.shutdown().await;
    }
}

async fn commit(group: &Group, term: Term, changes: &[Change]) -> Result<(), GroupError> {
    let command = serde_json::to_vec(changes).expect("changes always serialise").into();
    group.propose(term, Proposal { command, records: None }).await.await?;
    if let Err(error) = group.retain(HISTORY, None).await {
        tracing::warn!(%error, "cannot delete old metadata segments");
    }
    Ok(())
}

struct Replica(watch::Sender<Arc<Catalog>>);

impl StateMachine for Replica {
    fn apply(&mut self, proposal: &Proposal) -> Result<(), DecodeError> {
        let changes: Vec<Change> =
            serde_json::from_slice(&proposal.command).map_err(|error| DecodeError::new("a catalog change", error))?;
        self.0.send_modify(|catalog| {
            let catalog = Arc::make_mut(catalog);
            changes.into_iter().for_each(|change| catalog.apply(change));
        });
        Ok(())
    }

    fn checkpoint(&self) -> Vec<u8> {
        serde_json::to_vec(&*self.0.borrow()).expect("a catalog always serialises")
    }

    fn restore(&mut self, checkpoint: &[u8]) -> Result<(), DecodeError> {
        let catalog = serde_json::from_slice(checkpoint).map_err(|error| DecodeError::new("the catalog", error))?;
        self.0.send_replace(catalog);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::join_all;
    use tempfile::TempDir;

    use super::*;
    use crate::manifest::TopicSettings;

    async fn open(folder: &TempDir) -> Metadata {
        Metadata::open(&DataFolder::open(folder.path()).unwrap()).await.unwrap()
    }

    async fn create(metadata: &Metadata, name: &str) -> Result<(), MetadataError> {
        let name = name.parse().unwrap();
        metadata.update(|catalog| Ok((catalog.create_topic(name, TopicSettings::default())?, ()))).await
    }

    #[tokio::test]
    async fn the_catalog_survives_a_crash_and_a_clean_stop() {
        let folder = TempDir::new().unwrap();
        let metadata = open(&folder).await;
        create(&metadata, "questions").await.unwrap();
        let before = metadata.catalog();
        assert!(!before.cluster_id.is_nil() && before.topics.contains_key("questions"));
        metadata.group.stop().await;

        let metadata = open(&folder).await;
        assert_eq!(metadata.catalog(), before);
        metadata.shutdown().await;
        assert_eq!(open(&folder).await.catalog(), before);
    }

    #[tokio::test]
    async fn of_simultaneous_creations_of_a_topic_one_succeeds() {
        let folder = TempDir::new().unwrap();
        let metadata = open(&folder).await;
        let outcomes = join_all((0..8).map(|_| create(&metadata, "questions"))).await;
        assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1);
    }

    #[tokio::test]
    async fn the_next_plan_sees_an_update_whose_caller_gave_up() {
        let folder = TempDir::new().unwrap();
        let metadata = open(&folder).await;
        assert!(create(&metadata, "questions").now_or_never().is_none());
        let again = create(&metadata, "questions").await;
        assert!(matches!(again, Err(MetadataError::Refused(CatalogError::TopicExists(_)))), "{again:?}");
    }

    #[tokio::test]
    async fn producer_ids_never_repeat_across_blocks_or_crashes() {
        let folder = TempDir::new().unwrap();
        let mut ids = Vec::new();
        for _ in 0..2 {
            let metadata = open(&folder).await;
            for _ in 0..1500 {
                ids.push(metadata.next_producer_id().await.unwrap());
            }
            metadata.group.stop().await;
        }
        assert!(ids.is_sorted_by(|earlier, later| earlier < later));
    }
}
