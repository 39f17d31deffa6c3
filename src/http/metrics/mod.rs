//! `GET /metrics`: the counters that this node's parts keep, and figures read at that moment.
//!
//! A scrape matters most when something is wrong. So whatever might not answer is given a moment, and then left out.

mod groups;
mod log;
mod mirrors;
mod models;
mod page;
mod probe;
mod process;
mod screen;
mod table;
mod tables;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Extension;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_TYPE, VARY};
use axum::response::IntoResponse;
use fatwood_engine::DeviceMemory;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use self::groups::Groups;
use self::page::Format;
use self::probe::Probe;
use self::table::Table;
use super::observer::{Observer, Reading, Share};
use super::outlook::Outlook;
use crate::auth::Pass;
use crate::browse::Browser;
use crate::cluster::catalog::Catalog;
use crate::coordinator::Coordinator;
use crate::telemetry::Health;

/// For a device's driver, the coordinator's table, and other nodes.
const PATIENCE: Duration = Duration::from_secs(1);

/// All that a scrape reads from.
pub struct Exporter {
    observer: Arc<Observer>,
    coordinator: Coordinator,
    browser: Browser,
    memory: Probe<Vec<(String, DeviceMemory)>>,
    /// What the node's parts count as they work.
    counted: Registry,
    started: SystemTime,
}

impl Exporter {
    pub fn new(observer: Arc<Observer>, coordinator: Coordinator, browser: Browser, counted: Registry) -> Exporter {
        let engine = observer.engine.clone();
        let memory = Probe::new(move || engine.memory());
        Exporter { observer, coordinator, browser, memory, counted, started: SystemTime::now() }
    }
}

pub async fn scrape(
    State(exporter): State<Arc<Exporter>>,
    pass: Extension<Pass>,
    headers: HeaderMap,
) -> impl IntoResponse {
    let (groups, memory) = tokio::join!(Groups::read(&exporter), exporter.memory.read(PATIENCE));
    let observer = &exporter.observer;
    let outlook = Outlook::of(&observer.metadata);
    let share = observer.share(&outlook.catalog);

    let mut read = Registry::with_prefix("fatwood");
    process::add(&mut read, &observer.node, exporter.started);
    add_cluster(&mut read, &outlook, observer);
    log::add_topics(&mut read, &outlook, &share);
    log::add_disk(&mut read, observer.partitions.disk());
    if let Some(groups) = groups {
        groups.add_to(&mut read, &outlook.catalog);
    }
    add_pipelines(&mut read, &outlook.catalog, &share);
    tables::add(&mut read, &outlook.catalog, &observer.context.tables);
    mirrors::add(&mut read, &observer.mirrors.own_status());
    models::add(&mut read, &share.models, &memory.unwrap_or_default());
    models::add_breakers(&mut read, &observer.breakers(&outlook.catalog));

    let format = Format::asked_in(&headers);
    let page = screen::screened(format.write([&exporter.counted, &read]), &pass, &outlook.catalog);
    ([(CONTENT_TYPE, format.content_type()), (VARY, "accept")], page)
}

fn add_cluster(registry: &mut Registry, outlook: &Outlook, observer: &Observer) {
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
    let tally = observer.metadata.groups().tally();
    for (metric, help, value) in [
        ("elections", "Elections that this node stood in", tally.elections),
        ("handovers", "Leaderships that this node handed over", tally.handovers),
        ("copied_bytes", "Bytes sent to fill other nodes' replicas", tally.copied_bytes),
    ] {
        registry.register(metric, help, ConstCounter::new(value));
    }
}

fn add_pipelines(registry: &mut Registry, catalog: &Catalog, share: &Share) {
    let pipelines = catalog.pipelines.values().map(|pipeline| (pipeline, &share.pipelines[&pipeline.id]));
    let mut pipelines = Table::new(registry, pipelines, |(pipeline, _)| vec![("pipeline", pipeline.name.to_string())]);
    pipelines.gauge("pipeline_paused", "1 if it is paused", |(pipeline, _)| pipeline.paused.into());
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
