//! `GET /metrics`: the counters that this node's parts keep, and figures read at that moment. It asks no other node.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::observer::{Observer, Reading, Share};
use super::outlook::Outlook;
use super::status::ModelStatus;
use crate::cluster::Groups;
use crate::cluster::catalog::Catalog;
use crate::telemetry::Health;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn scrape(State((observer, registry)): State<(Arc<Observer>, Arc<Registry>)>) -> impl IntoResponse {
    let outlook = Outlook::of(&observer.metadata);
    let share = observer.share(&outlook.catalog);
    let mut snapshot = Registry::with_prefix("fatwood");
    add_cluster(&mut snapshot, &outlook, observer.metadata.groups());
    add_topics(&mut snapshot, &outlook, &share);
    add_pipelines(&mut snapshot, &outlook.catalog, &share);
    add_models(&mut snapshot, &share.models);

    let mut text = String::new();
    encode_registry(&mut text, &registry)
        .and_then(|()| encode(&mut text, &snapshot))
        .expect("writing to a string does not fail");
    ([(CONTENT_TYPE, OPEN_METRICS)], text)
}

fn add_cluster(registry: &mut Registry, outlook: &Outlook, groups: &Groups) {
    let (node, down) = (outlook.picture.node, outlook.down().len());
    let behind = outlook.partitions().filter(|group| group.leader == Some(node) && group.is_under_replicated());
    for (metric, help, value) in [
        ("nodes_up", "Nodes that answer, this one included", outlook.nodes.len() - down),
        ("nodes_down", "Nodes that do not answer", down),
        ("majority", "1 if this node reaches a majority", outlook.has_majority().into()),
        ("partition_replicas", "Partitions with a replica on this node", outlook.replicas_on(node)),
        ("partition_leaders", "Partitions that this node leads", outlook.leaders_on(node)),
        ("under_replicated_partitions", "Partitions led here with a replica that is down or behind", behind.count()),
        ("leaderless_partitions", "Partitions of which this node knows no leader", outlook.offline()),
    ] {
        registry.register(metric, help, ConstGauge::new(value as i64));
    }
    let tally = groups.tally();
    for (metric, help, value) in [
        ("elections", "Elections that this node stood in", tally.elections),
        ("handovers", "Leaderships that this node handed over", tally.handovers),
        ("copied_bytes", "Bytes sent to fill other nodes' replicas", tally.copied_bytes),
    ] {
        registry.register(metric, help, ConstCounter::new(value));
    }
}

fn add_topics(registry: &mut Registry, outlook: &Outlook, share: &Share) {
    let topics = Vec::from_iter(outlook.catalog.topics.values().map(|topic| (topic, &share.topics[&topic.id])));
    let mut topics = Rows::new(registry, &topics, |(topic, _)| vec![("topic", topic.name.to_string())]);
    topics.gauge("topic_records", "Records retained in the partitions led here", |(_, sizes)| {
        sum_led(sizes, |size| size.records as u64)
    });
    topics
        .gauge("topic_bytes", "Bytes on this node's disk", |(_, sizes)| sizes.iter().map(|it| it.figures.bytes).sum());
    topics.gauge("topic_offline_partitions", "Partitions that are not being served", |(topic, _)| {
        outlook.partitions_of(topic).iter().filter(|group| group.leader.is_none()).count() as u64
    });
}

fn add_pipelines(registry: &mut Registry, catalog: &Catalog, share: &Share) {
    let pipelines = Vec::from_iter(catalog.pipelines.values().map(|it| (&it.name, &share.pipelines[&it.id])));
    let mut pipelines = Rows::new(registry, &pipelines, |(name, _)| vec![("pipeline", name.to_string())]);
    pipelines.gauge("pipeline_up", "1 if every runner on this node is running", |(_, work)| up(&work.health));
    pipelines.gauge("pipeline_runners", "Input partitions worked here", |(_, work)| work.running.len() as u64);
    pipelines.gauge("pipeline_lag", "Records above the watermarks, in the input partitions led here", |(_, work)| {
        sum_led(&work.inputs, |backlog| backlog.lag as u64)
    });
    pipelines.counter("pipeline_dropped", "Records in those partitions that needed no outcome", |(_, work)| {
        sum_led(&work.inputs, |backlog| backlog.dropped)
    });
}

/// Only its leader counts a partition, so that a sum over the nodes counts it once.
fn sum_led<T>(readings: &[Reading<T>], value: impl Fn(&T) -> u64) -> u64 {
    readings.iter().filter(|reading| reading.leads).map(|reading| value(&reading.figures)).sum()
}

fn up(health: &Health) -> u64 {
    u64::from(*health == Health::Running)
}

fn add_models(registry: &mut Registry, loaded: &[ModelStatus]) {
    let mut models = Rows::new(registry, loaded, |m| vec![("model", m.name.to_string())]);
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

    let replicas: Vec<_> = loaded.iter().flat_map(|m| m.replicas.iter().map(|r| (&m.name, r))).collect();
    let mut replicas =
        Rows::new(registry, &replicas, |(m, r)| vec![("model", m.to_string()), ("device", r.device.clone())]);
    replicas.gauge("replica_up", "1 if the model runs on the device", |(_, r)| up(&r.health));
    replicas.gauge("replica_requests_running", "Requests in its batch", |(_, r)| r.stats.running);
    replicas
        .gauge("replica_kv_cache_pages_used", "Its KV cache pages that requests hold", |(_, r)| r.stats.kv_pages_used);
    replicas.gauge("replica_kv_cache_pages", "Its KV cache pages in all", |(_, r)| r.stats.kv_pages_total);
    replicas.counter("replica_steps", "Its forward passes", |(_, r)| r.stats.steps);
}

type Labels = Vec<(&'static str, String)>;

/// A table, each of whose rows is a series in every metric.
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
