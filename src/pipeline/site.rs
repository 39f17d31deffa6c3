//! What pipelines need of the node they are on.

use std::sync::Arc;

use super::quarantine::Quarantine;
use crate::cluster::Metadata;
use crate::partition::{Courier, Partitions};
use crate::telemetry::traces::Tracer;

#[derive(Clone)]
pub struct Site {
    pub metadata: Metadata,
    /// For reading.
    pub partitions: Partitions,
    /// For writing.
    pub courier: Courier,
    pub tracer: Option<Tracer>,
    pub quarantine: Arc<Quarantine>,
}
