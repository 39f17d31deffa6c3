//! Why a planner refuses a request.

use super::{AideError, Kind, NODES_MAX, PARTITIONS_TOTAL_MAX};
use crate::cluster::NodeId;
use crate::manifest::{KeyError, Name, Suggestion, TopicSettings};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CatalogError {
    #[error("topic {0:?} already exists")]
    TopicExists(Name),
    #[error("no {kind} {name:?}{suggestion}")]
    Unknown { kind: Kind, name: String, suggestion: Suggestion },
    #[error("{kind} {name:?} is used by {by} {user:?}; delete that {by} first")]
    InUse { kind: Kind, name: Name, by: Kind, user: Name },
    #[error("topic {topic:?} is used by mirror {mirror:?}; take it out of that mirror, or delete the mirror first")]
    Mirrored { topic: Name, mirror: Name },
    #[error("model {name:?} is the base of {adapter:?}; delete that model first")]
    IsBase { name: Name, adapter: Name },
    #[error("the topic name {0:?} is reserved for Fatwood's own use")]
    Internal(Name),
    #[error("a topic has 1 to {max} partitions, not {0}", max = TopicSettings::PARTITIONS_MAX)]
    PartitionCount(u32),
    #[error("that would make {0} partitions in all, and the limit is {PARTITIONS_TOTAL_MAX}")]
    TooManyPartitions(u64),
    #[error("the limit on a batch is 1 to {max} bytes, not {0}", max = TopicSettings::BATCH_BYTES_MAX)]
    BatchBytes(usize),
    #[error("replication is 1, 3 or 5, not {0}: an even number of replicas survives no more than one fewer")]
    Replication(u8),
    #[error("no node {0} in this cluster; `fatwood status` lists them")]
    UnknownNode(NodeId),
    #[error("node {0} is the only one that stays, so it cannot be removed")]
    LastNode(NodeId),
    #[error("a cluster has at most {NODES_MAX} nodes")]
    TooManyNodes,
    #[error("pipeline {0:?} is still redriving its former dead-letter topic; try again when that has finished")]
    Redriving(Name),
    #[error(transparent)]
    Aide(#[from] AideError),
    #[error(transparent)]
    Manifest(#[from] KeyError),
}
