//! What pipelines need of the node they are on.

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
}
