//! Whether this node is the coordinator: it is while it leads the offsets topic's only partition.

use std::sync::Arc;

use tokio::sync::Mutex;

use super::GroupError;
use crate::cluster::catalog::{Catalog, PartitionId};
use crate::cluster::{Metadata, NodeId};
use crate::manifest::{Retention, TopicSettings};
use crate::partition::{Incarnation, Partition, Partitions, Tenure};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

#[derive(Clone)]
pub struct Office {
    metadata: Metadata,
    partitions: Partitions,
    /// Held from making the topic until it has a leader.
    founding: Arc<Mutex<()>>,
}

impl Office {
    pub fn new(metadata: Metadata, partitions: Partitions) -> Office {
        Office { metadata, partitions, founding: Arc::default() }
    }

    /// `None` until a group first needs the topic.
    pub fn id(&self) -> Option<PartitionId> {
        self.metadata.catalog().topics.get(OFFSETS_TOPIC)?.partition(0)
    }

    /// Looked up each time, because a partition that has stopped comes back under a new handle.
    pub fn replica(&self) -> Option<Partition> {
        self.partitions.get(self.id()?)
    }

    /// The coordinator, as far as this node knows.
    pub fn holder(&self) -> Option<NodeId> {
        let own = self.tenure().ok().map(|_| self.metadata.node());
        own.or_else(|| Some(self.metadata.view().picture().leader(self.id()?)?.0))
    }

    /// It changes when the log is restored or recovered.
    pub fn incarnation(&self) -> Result<Option<Incarnation>, GroupError> {
        self.tenure().map(|Tenure { partition, .. }| partition.incarnation(partition.end_offset()))
    }

    /// Members belong to one tenure, and so do their commits.
    pub fn tenure(&self) -> Result<Tenure, GroupError> {
        Ok(self.partitions.tenure(self.id().ok_or(GroupError::NotCoordinator)?)?)
    }

    /// Makes the topic if there is none.
    pub async fn found(&self) -> Result<PartitionId, GroupError> {
        if self.id().is_none() && !self.metadata.catch_up().await {
            return Err(GroupError::no_majority());
        }
        let _founding = self.founding.lock().await;
        if self.id().is_none() {
            let failed = |cause: String| GroupError::Unavailable(format!("cannot make {OFFSETS_TOPIC}: {cause}"));
            let name = || OFFSETS_TOPIC.parse().expect("the topic's name is valid");
            let settings = TopicSettings { partitions: 1, retention: Retention::Forever, ..TopicSettings::default() };
            let plan = |catalog: &Catalog| match catalog.topics.contains_key(OFFSETS_TOPIC) {
                true => Ok((Vec::new(), ())),
                false => Ok((catalog.create_internal_topic(name(), settings)?, ())),
            };
            let before = self.metadata.catalog();
            self.metadata.update(plan).await.map_err(|error| failed(error.to_string()))?;
            self.partitions.enforce(&before).await.map_err(|error| failed(error.to_string()))?;
        }
        self.id().ok_or(GroupError::NotCoordinator)
    }
}
