//! What pipelines need of the node they are on.

use std::sync::Arc;

use prometheus_client::registry::Registry;

use super::cache::Cache;
use super::feedback;
use super::quarantine::Quarantine;
use crate::cluster::Metadata;
use crate::context::Context;
use crate::context::follow::Ground;
use crate::partition::{Courier, Partitions};
use crate::telemetry::traces::Tracer;

#[derive(Clone)]
pub struct Site {
    pub metadata: Metadata,
    /// For reading.
    pub partitions: Partitions,
    /// For writing.
    pub courier: Courier,
    pub context: Context,
    pub tracer: Option<Tracer>,
    pub(super) quarantine: Arc<Quarantine>,
    pub(super) cache: Arc<Cache>,
}

impl Site {
    pub fn open(
        Ground { metadata, partitions, courier, .. }: Ground,
        context: Context,
        tracer: Option<Tracer>,
        cache_bytes: u64,
        registry: &mut Registry,
    ) -> Site {
        feedback::answer_searches(&courier, registry);
        let data = partitions.folder();
        let quarantine = Quarantine::open(data, registry);
        let cache = Arc::new(Cache::new(data, cache_bytes, metadata.clone(), partitions.clone(), registry));
        Site { metadata, partitions, courier, context, tracer, quarantine, cache }
    }
}
