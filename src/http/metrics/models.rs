//! The engine: its models, their replicas and its devices. The names are vLLM's where it has one.

use fatwood_engine::{BatchSizes, DeviceMemory, ModelStats};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::table::{Distribution, Table};
use super::up;
use crate::http::status::ModelStatus;
use crate::manifest::Name;
use crate::models::BreakerFigures;

pub fn add(registry: &mut Registry, loaded: &[ModelStatus], memory: &[(String, DeviceMemory)]) {
    let mut models = Table::new(registry, loaded, |m| vec![("model", m.name.to_string())]);
    models.gauge("model_up", "1 if a replica of the model runs", |m| up(&m.health));
    models.gauge("num_requests_running", "Requests in the batch", |m| m.stats.running);
    models.gauge("num_requests_waiting", "Requests that wait to join the batch", |m| m.stats.waiting);
    models.gauge("kv_cache_pages_used", "KV cache pages that requests hold", |m| m.stats.kv_pages_used);
    models.gauge("kv_cache_pages", "KV cache pages in all", |m| m.stats.kv_pages_total);
    models.column("kv_cache_usage_perc", "The share of the KV cache in use, from 0 to 1", |m| cache_usage(&m.stats));
    models.counter("engine_steps", "Forward passes", |m| m.stats.steps);
    models.column("batch_size", "Requests in each forward pass", |m| Some(distribution(&m.stats.batch_sizes)));
    models.counter("prompt_tokens", "Prompt tokens", |m| m.stats.prompt_tokens);
    models.counter("prefix_cache_hits", "Prompt tokens found in the KV cache", |m| m.stats.cached_prompt_tokens);
    models.counter("generation_tokens", "Tokens generated", |m| m.stats.generated_tokens);
    models.counter("constrained_tokens", "Tokens generated under a schema", |m| m.stats.constrained_tokens);
    let masking = |m: &&ModelStatus| Some(ConstCounter::new(m.stats.mask_time.as_secs_f64()));
    models.column("constraint_mask_seconds", "Time spent finding the tokens that schemas allow", masking);
    models.counter("num_preemptions", "Requests set aside for lack of pages", |m| m.stats.preemptions);

    let replicas = loaded.iter().flat_map(|m| m.replicas.iter().map(|r| (&m.name, r)));
    let mut replicas =
        Table::new(registry, replicas, |(m, r)| vec![("model", m.to_string()), ("device", r.device.clone())]);
    replicas.gauge("replica_up", "1 if the model runs on the device", |(_, r)| up(&r.health));
    replicas.gauge("replica_requests_running", "Requests in its batch", |(_, r)| r.stats.running);
    replicas.gauge("replica_kv_cache_pages_used", "Its KV cache pages in use", |(_, r)| r.stats.kv_pages_used);
    replicas.gauge("replica_kv_cache_pages", "Its KV cache pages in all", |(_, r)| r.stats.kv_pages_total);
    replicas.counter("replica_steps", "Its forward passes", |(_, r)| r.stats.steps);

    let mut devices = Table::new(registry, memory, |(name, _)| vec![("device", name.clone())]);
    devices.gauge("device_memory_used_bytes", "The device's memory in use, by any process", |(_, it)| it.used_bytes);
    devices.gauge("device_memory_bytes", "The device's memory in all", |(_, it)| it.total_bytes);
}

pub fn add_breakers(registry: &mut Registry, breakers: &[(Name, BreakerFigures)]) {
    let mut breakers = Table::new(registry, breakers, |(model, _)| vec![("model", model.to_string())]);
    breakers.gauge("breaker_open", "1 while the model's requests wait for it to recover", |(_, it)| it.is_open.into());
    breakers.counter("breaker_openings", "Times that the model was found broken", |(_, it)| it.openings);
    breakers.counter("breaker_probes", "Probes that followed a failure", |(_, it)| it.probes);
}

/// `None` for a model that has no cache.
fn cache_usage(stats: &ModelStats) -> Option<ConstGauge<f64>> {
    (stats.kv_pages_total > 0).then(|| ConstGauge::new(stats.kv_pages_used as f64 / stats.kv_pages_total as f64))
}

fn distribution(sizes: &BatchSizes) -> Distribution {
    let bounds = (0..sizes.steps.len() - 1).map(|power| f64::from(1 << power)).chain([f64::INFINITY]);
    Distribution { sum: sizes.requests as f64, buckets: bounds.zip(sizes.steps).collect() }
}
