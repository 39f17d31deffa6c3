//! The process itself, under the names that Prometheus's own clients use.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use rustix::process::{Resource, getrlimit};

use super::table::Table;
use crate::http::NodeStatus;

/// The unit of the times in `/proc`, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;

pub fn add(registry: &mut Registry, node: &NodeStatus, started: SystemTime) {
    let build = if cfg!(feature = "cuda") { "cuda" } else { "cpu" };
    let labels = |node: &&NodeStatus| {
        vec![("version", node.version.clone()), ("build", build.to_owned()), ("node", node.id.to_string())]
    };
    Table::new(registry, [node], labels).gauge("build_info", "Always 1", |_| 1);

    let registry = registry.sub_registry_with_prefix("process");
    if let Some(seconds) = cpu_seconds() {
        registry.register("cpu_seconds", "Processor time, in user and kernel mode", ConstCounter::new(seconds));
    }
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
    let open_files = fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as u64);
    for (name, help, value) in [
        ("start_time_seconds", "When the node started", started.duration_since(UNIX_EPOCH).ok().map(|it| it.as_secs())),
        ("resident_memory_bytes", "Memory in use", field("VmRSS:").map(|kibibytes: u64| kibibytes << 10)),
        ("threads", "Threads", field("Threads:")),
        ("open_fds", "Open files and sockets", open_files),
        ("max_fds", "The limit on open files and sockets", getrlimit(Resource::Nofile).current),
    ] {
        if let Some(value) = value {
            registry.register(name, help, ConstGauge::new(value));
        }
    }
}

fn cpu_seconds() -> Option<f64> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // The program's name may hold anything, so fields are counted from its end.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(times.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_PER_SECOND)
}
