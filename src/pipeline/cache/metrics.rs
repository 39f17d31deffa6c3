//! The cache as a whole. Hits and misses are among each pipeline's metrics.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Clone, Default)]
pub struct Metrics {
    pub bytes: Gauge,
    pub entries: Gauge,
    pub evicted: Counter,
    pub resets: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Metrics {
        let metrics = Metrics::default();
        let Metrics { bytes, entries, evicted, resets } = metrics.clone();
        registry.register("cache_bytes", "What the cache of answers takes on disk", bytes);
        registry.register("cache_entries", "Answers in the cache, with expired ones that are still on disk", entries);
        registry.register("cache_evicted_entries", "Answers that were removed to make room for newer ones", evicted);
        registry.register("cache_resets", "Times that the cache could not be used, and was emptied", resets);
        metrics
    }
}
