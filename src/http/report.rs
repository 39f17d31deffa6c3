//! The status as tables of plain text, for `fatwood status` and `GET /`.

use std::fmt::{self, Display};

use bytesize::ByteSize;

use super::status::{ReplicaStatus, Status};
use crate::telemetry::Health;

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let nodes = self.nodes.iter().map(|n| cells([&n.id, &n.version, &n.kafka, &n.http, &n.device]));
        table(f, ["NODE", "VERSION", "KAFKA", "HTTP", "DEVICE"], nodes)?;

        let topics = self.topics.iter().map(|t| {
            let offline = if t.offline > 0 { format!(" ({} offline)", t.offline) } else { String::new() };
            let partitions = format!("{}{offline}", t.settings.partitions);
            cells([&t.name, &partitions, &t.records, &ByteSize(t.bytes), &String::from(t.settings.retention)])
        });
        table(f, ["TOPIC", "PARTITIONS", "RECORDS", "SIZE", "RETENTION"], topics)?;

        let models = self.models.iter().map(|m| {
            let task = m.task.map_or("-".to_owned(), |task| task.to_string());
            let devices: Vec<_> = m.replicas.iter().map(replica).collect();
            let devices = devices.join(", ");
            cells([&m.name, &m.health.state(), &task, &m.version.as_deref().unwrap_or("-"), &devices, &m.source])
        });
        table(f, ["MODEL", "STATE", "TASK", "VERSION", "REPLICAS", "SOURCE"], models)?;

        let pipelines = self.pipelines.iter();
        let pipelines =
            pipelines.map(|p| cells([&p.name, &p.health.state(), &p.input, &p.model, &p.output, &p.lag, &p.dropped]));
        table(f, ["PIPELINE", "STATE", "INPUT", "MODEL", "OUTPUT", "LAG", "DROPPED"], pipelines)?;

        let models = self.models.iter().flat_map(|model| {
            let mut healths: Vec<_> = model.replicas.iter().map(|replica| &replica.health).collect();
            healths.dedup();
            healths.into_iter().map(|health| ("model", &model.name, health))
        });
        for (kind, name, health) in models.chain(self.pipelines.iter().map(|p| ("pipeline", &p.name, &p.health))) {
            if let Health::Failed { error } = health {
                writeln!(f, "{kind} {name}: {error}")?;
            }
        }
        Ok(())
    }
}

fn replica(ReplicaStatus { device, health, kv_cache_tokens, .. }: &ReplicaStatus) -> String {
    match (health, kv_cache_tokens) {
        (Health::Running, 0) => device.clone(),
        (Health::Running, tokens) => format!("{device} ({tokens} KV tokens)"),
        _ => format!("{device} ({})", health.state()),
    }
}

fn cells<const N: usize>(values: [&dyn Display; N]) -> [String; N] {
    values.map(ToString::to_string)
}

/// Writes nothing for a table without rows.
fn table<const N: usize>(
    f: &mut fmt::Formatter,
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let lines: Vec<[String; N]> = [head.map(String::from)].into_iter().chain(rows).collect();
    if lines.len() == 1 {
        return Ok(());
    }
    let widths: [usize; N] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].len()).max().unwrap_or(0));
    for line in &lines {
        let padded: Vec<String> = line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        writeln!(f, "{}", padded.join("  ").trim_end())?;
    }
    writeln!(f)
}
