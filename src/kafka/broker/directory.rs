//! Finds topics and partitions by what clients call them, and changes which ones there are.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::warn;
use uuid::Uuid;

use super::refusal::Refusal;
use crate::cluster::catalog::{Catalog, Change, PartitionId, Topic};
use crate::cluster::{Metadata, NodeId, Term};
use crate::kafka::wire::ErrorCode;
use crate::manifest::Name;
use crate::partition::{PartitionError, Partitions, Tenure};

pub struct Directory {
    metadata: Metadata,
    partitions: Partitions,
    /// Of the latest catalog that was asked for.
    listing: Mutex<Arc<Listing>>,
}

/// The topics at one moment, indexed by id as well as by name.
pub struct Listing {
    pub catalog: Arc<Catalog>,
    names: HashMap<Uuid, Name>,
}

/// Newer versions of some requests give a topic's id in place of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TopicKey<'a> {
    Name(&'a str),
    Id(Uuid),
}

impl<'a> TopicKey<'a> {
    /// For Produce and Fetch, which both switch to ids at version 13.
    pub fn in_version(version: i16, name: &'a str, id: Uuid) -> TopicKey<'a> {
        if version >= 13 { TopicKey::Id(id) } else { TopicKey::Name(name) }
    }

    /// For requests that may give either.
    pub fn either(name: Option<&'a str>, id: Uuid) -> TopicKey<'a> {
        if id.is_nil() { TopicKey::Name(name.unwrap_or_default()) } else { TopicKey::Id(id) }
    }
}

impl Listing {
    fn of(catalog: Arc<Catalog>) -> Arc<Listing> {
        let names = catalog.topics.values().map(|topic| (topic.id.0, topic.name.clone())).collect();
        Arc::new(Listing { catalog, names })
    }

    pub fn topic(&self, key: TopicKey) -> Result<&Topic, Refusal> {
        let (name, unknown) = match key {
            TopicKey::Name(name) => (Some(name), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            TopicKey::Id(id) => (self.names.get(&id).map(Name::as_str), ErrorCode::UNKNOWN_TOPIC_ID),
        };
        name.and_then(|name| self.catalog.topics.get(name)).ok_or_else(|| Refusal::new(unknown, "no such topic"))
    }
}

impl Directory {
    pub fn new(metadata: Metadata, partitions: Partitions) -> Directory {
        Directory { listing: Mutex::new(Listing::of(metadata.catalog())), metadata, partitions }
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    pub fn partitions(&self) -> &Partitions {
        &self.partitions
    }

    pub fn listing(&self) -> Arc<Listing> {
        let mut listing = self.listing.lock();
        let catalog = self.metadata.catalog();
        if !Arc::ptr_eq(&listing.catalog, &catalog) {
            *listing = Listing::of(catalog);
        }
        Arc::clone(&listing)
    }

    pub fn has_replica(&self, id: PartitionId) -> bool {
        self.partitions.get(id).is_some()
    }

    pub fn tenure(&self, id: PartitionId) -> Result<Tenure, PartitionError> {
        self.partitions.tenure(id)
    }

    /// For a reader that says in which leader epoch it believes the partition to be, or -1.
    pub fn tenure_in_epoch(&self, topic: &Topic, index: i32, believed: i32) -> Result<Tenure, ErrorCode> {
        let tenure = self.tenure(partition_id(topic, index)?)?;
        match believed.cmp(&leader_epoch(tenure.term)) {
            Ordering::Less if believed >= 0 => Err(ErrorCode::FENCED_LEADER_EPOCH),
            Ordering::Greater => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
            _ => Ok(tenure),
        }
    }

    pub async fn next_producer_id(&self) -> Result<i64, Refusal> {
        let id = self.metadata.next_producer_id().await;
        id.map_err(|error| Refusal::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, error))
    }

    /// Plans each item against the catalog as the earlier ones leave it, and puts those that pass into force together.
    /// A dry run only plans. The outcomes are in the order of `items`.
    pub async fn change<Item: Sync, Outcome: Send>(
        &self,
        items: &[Item],
        dry_run: bool,
        plan: impl Fn(&Catalog, &Item) -> Result<(Vec<Change>, Outcome), Refusal> + Sync,
    ) -> Vec<Result<Outcome, Refusal>> {
        let before = self.metadata.catalog();
        let update = self.metadata.update(|catalog| {
            let (mut draft, mut accepted) = (catalog.clone(), Vec::new());
            let outcomes = items.iter().map(|item| {
                let (changes, outcome) = plan(&draft, item)?;
                changes.iter().cloned().for_each(|change| draft.apply(change));
                accepted.extend(changes);
                Ok(outcome)
            });
            let outcomes: Vec<_> = outcomes.collect();
            Ok((if dry_run { Vec::new() } else { accepted }, outcomes))
        });
        let outcomes = match update.await {
            Ok(outcomes) => outcomes,
            Err(error) => {
                let refusal = Refusal::from(error);
                return items.iter().map(|_| Err(refusal.clone())).collect();
            }
        };
        // The change stands whatever happens here. A partition that failed to open shows as having no leader.
        if let Err(error) = self.partitions.enforce(&before).await {
            warn!(%error, "a change of topics is committed, but not yet in force");
        }
        outcomes
    }
}

pub fn partition_id(topic: &Topic, index: i32) -> Result<PartitionId, Refusal> {
    let id = u32::try_from(index).ok().and_then(|index| topic.partition(index));
    id.ok_or_else(|| Refusal::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "no such partition"))
}

pub fn broker_id(node: NodeId) -> i32 {
    node.0.try_into().expect("node ids are small")
}

/// Kafka's leader epoch is the Raft term.
pub fn leader_epoch(term: Term) -> i32 {
    term.0.try_into().unwrap_or(i32::MAX)
}
