//! `GET /metrics`: the counters that the node's parts keep, and figures read from its status at that moment.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::status::{Observer, Status};
use crate::telemetry::Health;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn scrape(State((observer, registry)): State<(Arc<Observer>, Arc<Registry>)>) -> impl IntoResponse {
    let mut text = String::new();
    encode_registry(&mut text, &registry)
        .and_then(|()| encode(&mut text, &snapshot(&observer.status())))
        .expect("writing to a string does not fail");
    ([(CONTENT_TYPE, OPEN_METRICS)], text)
}

fn snapshot(status: &Status) -> Registry {
    let mut registry = Registry::with_prefix("fatwood");
    let up = |health: &Health| u64::from(*health == Health::Running);

    let mut topics = Rows::new(&mut registry, &status.topics, |t| vec![("topic", t.name.to_string())]);
    topics.gauge("topic_records", "Records retained", |t| t.records as u64);
    topics.gauge("topic_bytes", "Bytes on disk", |t| t.bytes);
    topics.gauge("topic_offline_partitions", "Partitions that are not being served", |t| t.offline.into());

    let mut pipelines = Rows::new(&mut registry, &status.pipelines, |p| vec![("pipeline", p.name.to_string())]);
    pipelines.gauge("pipeline_up", "1 if every runner is running", |p| up(&p.health));
    pipelines.gauge("pipeline_lag", "Input records above the watermarks", |p| p.lag as u64);
    pipelines.counter("pipeline_dropped", "Input records that needed no outcome", |p| p.dropped);

    let mut models = Rows::new(&mut registry, &status.models, |m| vec![("model", m.name.to_string())]);
    models.gauge("model_up", "1 if a replica of the model runs", |m| up(&m.health));
    models.gauge("num_requests_running", "Requests in the batch", |m| m.stats.running);
    models.gauge("num_requests_waiting", "Requests that wait to join the batch", |m| m.stats.waiting);
    models.gauge("kv_cache_pages_used", "KV cache pages that requests hold", |m| m.stats.kv_pages_used);
    models.gauge("kv_cache_pages", "KV cache pages in all", |m| m.stats.kv_pages_total);
    models.counter("engine_steps", "Forward passes", |m| m.stats.steps);
    models.counter("prompt_tokens", "Prompt tokens", |m| m.stats.prompt_tokens);
    models.counter("prefix_cache_hits", "Prompt tokens found in the KV cache", |m| m.stats.cached_prompt_tokens);
    models.counter("generation_tokens", "Tokens generated", |m| m.stats.generated_tokens);
    models.counter("num_preemptions", "Requests set aside for lack of pages", |m| m.stats.preemptions);

    let replicas: Vec<_> = status.models.iter().flat_map(|m| m.replicas.iter().map(|r| (&m.name, r))).collect();
    let mut replicas =
        Rows::new(&mut registry, &replicas, |(m, r)| vec![("model", m.to_string()), ("device", r.device.clone())]);
    replicas.gauge("replica_up", "1 if the model runs on the device", |(_, r)| up(&r.health));
    replicas.gauge("replica_requests_running", "Requests in its batch", |(_, r)| r.stats.running);
    replicas
        .gauge("replica_kv_cache_pages_used", "Its KV cache pages that requests hold", |(_, r)| r.stats.kv_pages_used);
    replicas.gauge("replica_kv_cache_pages", "Its KV cache pages in all", |(_, r)| r.stats.kv_pages_total);
    replicas.counter("replica_steps", "Its forward passes", |(_, r)| r.stats.steps);
    registry
}

type Labels = Vec<(&'static str, String)>;

/// One table of the status, each of whose rows is a series in every metric.
struct Rows<'a, T> {
    registry: &'a mut Registry,
    rows: &'a [T],
    labels: fn(&T) -> Labels,
}

impl<'a, T> Rows<'a, T> {
    fn new(registry: &'a mut Registry, rows: &'a [T], labels: fn(&T) -> Labels) -> Self {
        Self { registry, rows, labels }
    }

    fn gauge(&mut self, metric: &str, help: &str, value: impl Fn(&T) -> u64) {
        let family = self.family(|gauge: &Gauge<u64, AtomicU64>, row| gauge.set(value(row)));
        self.registry.register(metric, help, family);
    }

    fn counter(&mut self, metric: &str, help: &str, value: impl Fn(&T) -> u64) {
        let family = self.family(|counter: &Counter, row| counter.inc_by(value(row)));
        self.registry.register(metric, help, family);
    }

    fn family<M: Default>(&self, fill: impl Fn(&M, &T) -> u64) -> Family<Labels, M> {
        let family = Family::<Labels, M>::default();
        for row in self.rows {
            fill(&family.get_or_create(&(self.labels)(row)), row);
        }
        family
    }
}
