//! The learning loop: what feedback says, how models compare, and which of them answers.
//!
//! It reads the log and steers pipelines through the catalog, and keeps nothing that those two do not. So any node can
//! take over at any stage.

pub mod export;
pub mod feedback;
mod herald;
pub mod replay;
pub mod rollout;
pub mod tuning;

use std::path::PathBuf;
use std::sync::Arc;

use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use crate::cluster::Metadata;
use crate::models::Roster;
use crate::partition::{Courier, Scribe};
use crate::pipeline::{Deployer, Supervisor};

/// The parts of a node that the loop calls on.
pub struct Parts {
    /// The data folder.
    pub data: PathBuf,
    pub metadata: Metadata,
    pub courier: Courier,
    pub scribe: Scribe,
    pub roster: Arc<Roster>,
    pub supervisor: Arc<Supervisor>,
    pub deployer: Arc<Deployer>,
    /// Ends all that it has started.
    pub stop: CancellationToken,
}

/// What the routes call on.
#[derive(Clone)]
pub struct Learning {
    pub replays: replay::Replays,
    pub feedback: feedback::Desk,
    pub helm: rollout::Helm,
    pub tuning: tuning::Tuning,
}

impl Learning {
    pub fn start(parts: &Parts, registry: &mut Registry) -> Learning {
        parts.spawn(herald::keep(parts.metadata.clone(), parts.courier.clone(), parts.scribe.clone()));
        Learning {
            replays: replay::Replays::start(parts),
            feedback: feedback::Desk::open(parts, registry),
            helm: rollout::Helm::start(parts),
            tuning: tuning::Tuning::start(parts, registry),
        }
    }
}

impl Parts {
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(work));
    }
}
