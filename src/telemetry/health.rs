//! The state of something that a node keeps running: a model or a pipeline.

use serde::{Deserialize, Serialize};

/// Ordered from best to worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Health {
    Running,
    Starting,
    /// A pipeline that was told to stop.
    Paused,
    /// It has no fault of its own, and no node to run on.
    Waiting {
        reason: String,
    },
    /// The node keeps trying, except for one replica of a model that has others.
    Failed {
        error: String,
    },
}

impl Health {
    pub fn state(&self) -> &'static str {
        match self {
            Health::Running => "running",
            Health::Starting => "starting",
            Health::Paused => "paused",
            Health::Waiting { .. } => "waiting",
            Health::Failed { .. } => "failed",
        }
    }
}
