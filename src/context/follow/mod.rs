//! Keeps a store in step with the committed records of some topics.
//!
//! A [`Fold`] says what to keep. Its [`Followers`] have a [`Follower`] for each assignment in the catalog. A follower
//! runs one `session` after another, each with one store: a `reader` for each partition hands stretches of records to
//! the `clerk`, a thread that applies them and commits its `ledger` of offsets with them. Any fault ends the session,
//! and the next one builds a new store.

mod clerk;
mod desk;
mod follower;
mod ledger;
mod reader;
mod session;
mod set;
mod survey;

use std::path::PathBuf;
use std::time::Duration;

use fatwood_storage::batch::Record;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use serde::Serialize;

pub use self::follower::{Ended, Follower, Standing};
pub use self::set::Followers;
use super::store::{Fault, Space, Store};
use crate::cluster::catalog::{Catalog, PartitionId, TopicId};
use crate::cluster::{Metadata, MetadataError};
use crate::manifest::Name;
use crate::partition::{Courier, Mark, Partitions};

/// What is kept of some topics' records. The value itself is the part in memory, made anew with each store.
///
/// What takes a store runs on the follower's own thread, within the runtime's context, and may block.
/// A [`Fault`] rebuilds the store, so a bad record is never one.
pub trait Fold: Sized + Send + Sync + 'static {
    /// Names its folder, and its kind in events and metrics.
    const KIND: &'static str;
    /// Raise it when what is stored changes its shape.
    const FORMAT: u32;
    /// Whose keys [`Fold::sweep`] visits.
    const SWEPT: Space;
    /// How often, besides whenever a floor has moved.
    const SWEEP_PERIOD: Option<Duration> = None;
    /// Whether being fresh means waiting for an open transaction that holds back committed records.
    const AWAITS_TRANSACTIONS: bool = false;

    type Terms: Clone + PartialEq + Serialize + Send + Sync + 'static;
    type Figures: Clone + Default + Send + Sync + 'static;

    fn wanted(catalog: &Catalog) -> Vec<Assignment<Self::Terms>>;

    /// Where a partition is read from, if the store has nothing of it.
    fn begin(_: &Assignment<Self::Terms>, _: &Ground) -> impl Future<Output = Mark> + Send {
        async { Mark::START }
    }

    /// The store is verified, or empty.
    fn open(assignment: &Assignment<Self::Terms>, ground: &Ground, store: &Store) -> Result<Self, Fault>;

    /// Records come in order within a partition only.
    fn apply(&mut self, store: &mut Store, partition: PartitionId, record: &Record) -> Result<(), Fault>;

    /// Removes what has expired under one key. Reads do not wait for it.
    fn sweep(&mut self, store: &mut Store, key: &[u8]) -> Result<(), Fault>;

    /// Before each commit, which holds a few milliseconds' work.
    fn finish(&mut self, _: &mut Store) -> Result<(), Fault> {
        Ok(())
    }

    /// At a clean stop. One more commit follows.
    fn close(&mut self, _: &mut Store) -> Result<(), Fault> {
        Ok(())
    }

    /// Published after each commit.
    fn figures(&self) -> Self::Figures;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Assignment<T> {
    /// Unique in its kind, and its folder's name.
    pub id: String,
    /// What users know it by.
    pub name: Name,
    pub topics: Vec<TopicId>,
    /// A store that was built on other terms, or from other topics, is built again.
    pub terms: T,
}

/// What followers need of the node they are on.
#[derive(Clone)]
pub struct Ground {
    pub metadata: Metadata,
    pub partitions: Partitions,
    pub courier: Courier,
    builds: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Ground {
    /// Also answers other nodes' followers from now on.
    pub fn new(metadata: Metadata, partitions: Partitions, courier: Courier, registry: &mut Registry) -> Ground {
        courier.take::<survey::TakeSurvey>();
        courier.take::<survey::AwaitStable>();
        let builds = Family::default();
        registry.register("context_builds", "Stores that this node began to build from the log", builds.clone());
        Ground { metadata, partitions, courier, builds }
    }

    fn folder_of<F: Fold>(&self) -> PathBuf {
        self.partitions.folder().join("context").join(F::KIND)
    }

    fn partitions_of(&self, topics: &[TopicId]) -> Vec<PartitionId> {
        let catalog = self.metadata.catalog();
        topics.iter().filter_map(|&id| catalog.topic_by_id(id)).flat_map(|topic| topic.partitions()).collect()
    }

    /// Before that the catalog may be from long ago, and no reason to remove a store.
    async fn synced(&self) {
        while !self.metadata.has_synced() {
            if !matches!(self.metadata.sync().await, Ok(()) | Err(MetadataError::NoMajority)) {
                // The node is about to end.
                std::future::pending::<()>().await;
            }
        }
    }
}
