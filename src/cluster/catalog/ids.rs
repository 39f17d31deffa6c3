//! Identities that are never reused, so that a topic or a pipeline made again under its old name starts clean.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(pub Uuid);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PipelineId(pub Uuid);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: u32,
}

impl TopicId {
    pub fn random() -> TopicId {
        TopicId(Uuid::new_v4())
    }
}

impl PipelineId {
    pub fn random() -> PipelineId {
        PipelineId(Uuid::new_v4())
    }
}

impl PartitionId {
    /// The reverse of how it is displayed.
    pub fn parse(text: &str) -> Option<PartitionId> {
        let (topic, index) = text.split_once('-')?;
        Some(PartitionId { topic: TopicId(topic.parse().ok()?), index: index.parse().ok()? })
    }
}

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.simple().fmt(f)
    }
}

impl fmt::Display for PipelineId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.simple().fmt(f)
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}
