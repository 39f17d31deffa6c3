//! The status as tables of plain text, for `fatwood status` and `GET /`. What says nothing of a lone node is left out.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::time::Duration;

use bytesize::ByteSize;

use super::{
    Damage, MemberStatus, ModelStatus, NodeState, PipelineStatus, ReplicaStatus, Status, TopicStatus, context_text,
    mirrors,
};
use crate::manifest::{Limit, TopicSettings};
use crate::pipeline::{Headcount, Hold, Rate, TenantCensus};
use crate::telemetry::Health;

const NODE_HEAD: [&str; 10] =
    ["NODE", "STATE", "VERSION", "KAFKA", "HTTP", "PEER", "LABELS", "REPLICAS", "LEADERS", "DEVICE"];
const TOPIC_HEAD: [&str; 5] = ["TOPIC", "PARTITIONS", "RECORDS", "SIZE", "RETENTION"];
const MODEL_HEAD: [&str; 6] = ["MODEL", "STATE", "TASK", "VERSION", "REPLICAS", "SOURCE"];
const PIPELINE_HEAD: [&str; 8] = ["PIPELINE", "STATE", "INPUT", "MODEL", "OUTPUT", "LAG", "DROPPED", "RUNNERS"];
const SERVICE_HEAD: [&str; 8] = ["SERVICE", "PRIORITY", "DEADLINE", "RUNNING", "WAITING", "LIMITED", "CACHE", "SCHEMA"];
const TENANT_HEAD: [&str; 8] =
    ["SERVICE", "TENANT", "WEIGHT", "PER MINUTE", "RUNNING", "WAITING", "LIMITED", "HELD BY"];
const TENANT_CHARS_MAX: usize = 40;

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_alone = self.nodes.len() == 1;
        table(f, NODE_HEAD, self.nodes.iter().map(node))?;
        table(f, TOPIC_HEAD, self.topics.iter().map(topic))?;
        table(f, MODEL_HEAD, self.models.iter().map(|it| model(it, is_alone)))?;
        table(f, PIPELINE_HEAD, self.pipelines.iter().map(|it| pipeline(it, is_alone)))?;
        table(f, SERVICE_HEAD, self.pipelines.iter().filter(has_service).map(service))?;
        table(f, TENANT_HEAD, self.pipelines.iter().filter(|it| it.service.has_tenants()).flat_map(tenants))?;
        context_text::write_tables(f, self)?;
        mirrors::write_table(f, &self.mirrors)?;

        let place = |node| if is_alone { String::new() } else { format!(" on node {node}") };
        for (node, address) in self.nodes.iter().filter_map(|it| Some((it.node.id, it.node.grpc.as_ref()?))) {
            writeln!(f, "node {node} serves gRPC on {address}")?;
        }
        for TopicStatus { name, damaged, .. } in &self.topics {
            for Damage { partition, node, error } in damaged {
                writeln!(f, "topic {name}: partition {partition} is damaged{}: {error}", place(*node))?;
            }
        }
        let mut troubles = Vec::new();
        for ModelStatus { name, replicas, .. } in &self.models {
            troubles.extend(replicas.iter().map(|it| (format!("model {name}{}", place(it.node)), &it.health)));
        }
        troubles.extend(self.pipelines.iter().map(|it| (format!("pipeline {}", it.name), &it.health)));
        troubles.extend(context_text::healths(self, place));
        troubles.dedup();
        for (what, health) in troubles {
            if let Health::Failed { error: cause } | Health::Waiting { reason: cause } = health {
                writeln!(f, "{what}: {cause}")?;
            }
        }
        for (name, redrive) in self.pipelines.iter().filter_map(|it| Some((&it.name, it.redrive?))) {
            writeln!(f, "pipeline {name}: redriving, with {} of {} dead letters left", redrive.left, redrive.total)?;
        }
        if let Some(usage) = self.registry {
            writeln!(f, "schema registry: {usage}")?;
        }
        mirrors::write_troubles(f, &self.mirrors)?;
        writeln!(f, "{}", self.cluster.summary)
    }
}

fn node(MemberStatus { node, state, peer, labels, replicas, leaders }: &MemberStatus) -> [String; 10] {
    let state = match state {
        NodeState::Up => "up",
        NodeState::Starting => "starting",
        NodeState::Stopping => "stopping",
        NodeState::Leaving => "leaving",
        NodeState::Unreachable => "unreachable",
        NodeState::Down => "down",
    };
    let (peer, labels) = (join(peer, ""), join(labels, ","));
    cells([&node.id, &state, &node.version, &node.kafka, &node.http, &peer, &labels, replicas, leaders, &node.device])
}

fn topic(topic: &TopicStatus) -> [String; 5] {
    let damaged = BTreeSet::from_iter(topic.damaged.iter().map(|damage| damage.partition)).len() as u32;
    let counts = [(topic.offline, "offline"), (topic.under_replicated, "under-replicated"), (damaged, "damaged")];
    let notes =
        join(counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")), ", ");
    let count = topic.settings.partitions();
    let partitions = if notes.is_empty() { count.to_string() } else { format!("{count} ({notes})") };
    let size = join(topic.bytes.map(ByteSize), "");
    let retention = join(topic.settings.whole().map(retention), "");
    cells([&topic.name, &partitions, &topic.records, &size, &retention])
}

fn retention(settings: TopicSettings) -> String {
    let period = settings.cleanup.deletes().then(|| String::from(settings.retention));
    join(settings.cleanup.compacts().then(|| "compacted".to_owned()).into_iter().chain(period), ", ")
}

fn model(model: &ModelStatus, is_alone: bool) -> [String; 6] {
    let task = model.task.map_or("-".to_owned(), |task| task.to_string());
    let placed = |it: &ReplicaStatus| if is_alone { replica(it) } else { format!("node {} {}", it.node, replica(it)) };
    let (version, replicas) = (model.version.as_deref().unwrap_or("-"), join(model.replicas.iter().map(placed), ", "));
    let adapter = model.base.as_ref().zip(model.adapter.as_ref());
    let source = adapter.map_or_else(|| model.source.clone(), |(base, adapter)| format!("{base} + {adapter}"));
    cells([&model.name, &model.health.state(), &task, &version, &replicas, &source])
}

fn replica(ReplicaStatus { device, health, kv_cache_tokens, .. }: &ReplicaStatus) -> String {
    match (health, kv_cache_tokens) {
        (Health::Running, 0) => device.clone(),
        (Health::Running, tokens) => format!("{device} ({tokens} KV tokens)"),
        _ => format!("{device} ({})", health.state()),
    }
}

fn pipeline(it: &PipelineStatus, is_alone: bool) -> [String; 8] {
    let runners = it.runners.iter().filter(|_| !is_alone);
    let runners = join(runners.map(|there| format!("{} on node {}", there.partitions.len(), there.node)), ", ");
    let model = it.model.as_ref().map_or("-", |model| model.as_str());
    let mut seen = BTreeSet::new();
    let outputs = [&it.output].into_iter().chain(it.routes.iter().map(|route| &route.output)).chain(&it.token_output);
    let outputs = join(outputs.filter(|&output| seen.insert(output)), ",");
    cells([&it.name, &it.health.state(), &it.input, &model, &outputs, &it.lag, &it.dropped, &runners])
}

fn has_service(it: &&PipelineStatus) -> bool {
    it.service.is_notable() || it.cache.is_some() || it.output_schema.is_some()
}

fn service(PipelineStatus { name, service, cache, recent, output_schema, .. }: &PipelineStatus) -> [String; 8] {
    let Headcount { running, waiting_for_turn, waiting_for_limit } = &service.queue.all;
    let deadline = join(service.deadline.map(String::from), "");
    let hits = (100 * recent.cache_hits).checked_div(recent.cache_hits + recent.cache_misses);
    let hits = join(hits.map(|percent| format!(", {percent}% hits")), "");
    let similar = cache.iter().flat_map(|cache| &cache.similar);
    let similar = join(similar.map(|it| format!(", similar above {}", it.above)), "");
    let cache = join(cache.as_ref().map(|cache| String::from(cache.ttl) + &similar + &hits), "");
    let schema = if output_schema.is_some() { "yes" } else { "" };
    cells([name, &service.priority, &deadline, running, waiting_for_turn, waiting_for_limit, &cache, &schema])
}

fn tenants(PipelineStatus { name: pipeline, service, .. }: &PipelineStatus) -> impl Iterator<Item = [String; 8]> {
    let row = move |TenantCensus { name, records, held_by }: &TenantCensus| {
        let Limit { weight, requests_per_minute, tokens_per_minute } = Limit::of(name.as_deref(), &service.limits);
        let rates = [(requests_per_minute, "requests"), (tokens_per_minute, "tokens")];
        let rates = join(rates.iter().filter_map(|(rate, unit)| Some(format!("{} {unit}", (*rate)?))), ", ");
        let (name, weight) = (name.as_deref().map_or("(none)".to_owned(), quoted), weight.map_or(1, u32::from));
        let Headcount { running, waiting_for_turn, waiting_for_limit } = records;
        cells([
            pipeline,
            &name,
            &weight,
            &rates,
            running,
            waiting_for_turn,
            waiting_for_limit,
            &join(held_by.map(hold), ""),
        ])
    };
    let more = service.queue.more_tenants.then(|| cells([pipeline, &"(more)", &"", &"", &"", &"", &"", &""]));
    service.queue.tenants.iter().map(row).chain(more)
}

/// Whoever writes a record chooses its tenant, so the name must neither steer a terminal nor pass for another cell.
fn quoted(name: &str) -> String {
    let shown = String::from_iter(name.chars().take(TENANT_CHARS_MAX));
    format!("{shown:?}{}", if shown.len() < name.len() { "…" } else { "" })
}

fn hold(Hold { limit, wait_ms }: Hold) -> String {
    let limit = match limit {
        Rate::RequestsPerMinute => "requests_per_minute",
        Rate::TokensPerMinute => "tokens_per_minute",
    };
    format!("{limit}, next in {}", humantime::format_duration(Duration::from_secs(wait_ms.div_ceil(1000))))
}

pub(super) fn join(items: impl IntoIterator<Item: Display>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}

pub(super) fn cells<const N: usize>(values: [&dyn Display; N]) -> [String; N] {
    values.map(ToString::to_string)
}

/// Writes nothing for a table without rows, or for a column without values.
pub fn table<const N: usize>(
    f: &mut fmt::Formatter,
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let rows = Vec::from_iter(rows);
    if rows.is_empty() {
        return Ok(());
    }
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().filter(|&width| width > 0);
    let columns = Vec::from_iter((0..N).filter_map(|column| Some((column, widest(column)?.max(head[column].len())))));
    for line in [&head.map(String::from)].into_iter().chain(&rows) {
        let pad = |&(column, width): &(usize, usize)| {
            format!("{:width$}", if line[column].is_empty() { "-" } else { &line[column] })
        };
        writeln!(f, "{}", join(columns.iter().map(pad), "  ").trim_end())?;
    }
    writeln!(f)
}
