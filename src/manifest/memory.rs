//! How much of a key's conversation a pipeline remembers, and what that asks of its other keys.

use serde::{Deserialize, Serialize};

use super::{Included, Period, PipelineSpec, TopicSettings};

/// With their answers, these stay well within the messages that a request may have.
const TURNS_MAX: u32 = 1000;

/// `memory` of a pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as in { turns = 20, ttl = \"1d\" }")]
pub struct MemorySpec {
    /// How many earlier turns precede a prompt, at most.
    pub turns: u32,
    /// How long a turn is remembered.
    pub ttl: Period,
}

impl MemorySpec {
    /// The key of `pipeline` to refuse, and why.
    pub fn fault(&self, pipeline: &PipelineSpec) -> Option<(&'static str, String)> {
        if !(1..=TURNS_MAX).contains(&self.turns) {
            Some(("memory.turns", format!("this is from 1 to {TURNS_MAX}")))
        } else if !pipeline.include.contains(&Included::Request) {
            Some(("memory", "it is rebuilt from each result's request, so include must have \"request\"".to_owned()))
        } else {
            None
        }
    }

    /// Why a topic with these settings would not keep results for as long as they are turns, and what to do.
    pub fn loss_in(&self, settings: &TopicSettings) -> Option<String> {
        let ttl = String::from(self.ttl);
        if settings.cleanup.compacts() {
            Some("compaction would keep only each key's last turn; set compact = false (cleanup.policy=delete)".into())
        } else if settings.retention.limit().is_some_and(|retention| retention < self.ttl.0) {
            let retention = String::from(settings.retention);
            Some(format!("its retention of {retention} is less than the ttl of {ttl}; raise it, or lower the ttl"))
        } else if settings.retention_bytes.is_some() {
            Some(format!("its retention_bytes could delete turns within the ttl of {ttl}; set that to \"unlimited\""))
        } else {
            None
        }
    }
}
