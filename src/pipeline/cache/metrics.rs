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
    pub vector_bytes: Gauge,
    pub embedder_failures: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Metrics {
        let metrics = Metrics::default();
        let Metrics { bytes, entries, evicted, resets, vector_bytes, embedder_failures } = metrics.clone();
        registry.register("cache_bytes", "What the cache of answers takes on disk", bytes);
        registry.register("cache_entries", "Answers in the cache, with expired ones that are still on disk", entries);
        registry.register("cache_evicted_entries", "Answers that were removed to make room for newer ones", evicted);
        registry.register("cache_resets", "Times that the cache could not be used, and was emptied", resets);
        registry.register("cache_vector_bytes", "What the embeddings of cached questions take in memory", vector_bytes);
        let help = "Questions that were not compared with similar ones, as their embedder gave no answer";
        registry.register("cache_embedder_failures", help, embedder_failures);
        metrics
    }
}
