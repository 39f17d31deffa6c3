//! Metrics, the dashboard, the alerts and traces, as Prometheus and OpenTelemetry's own code read them.

mod metrics;
mod prometheus;
mod traces;

use std::process::Command;

use crate::references::reference;
use crate::support::{Node, project_file};

/// `chat` answers the request bodies in `questions`.
fn chat_manifest() -> String {
    format!(
        "models.tiny.source = {:?}
        pipelines.chat = {{ input = 'questions', output = 'answers', model = 'tiny', max_tokens = 4, temperature = 0 }}\n",
        reference("tiny/qwen3")
    )
}

const QUESTION: &str = r#"{"prompt": "a secret question"}"#;

/// `prometheus` or `promtool`: the one that `tests/run` unpacked, or else the one on the PATH.
fn tool(name: &str) -> Command {
    let unpacked = project_file("target/prometheus/usr/bin").join(name);
    Command::new(if unpacked.exists() { unpacked } else { name.into() })
}

/// What a node gives at one scrape.
struct Page(String);

impl Page {
    fn of(node: &Node) -> Page {
        Page(node.get("/metrics").1)
    }

    fn find(&self, series: &str) -> Option<f64> {
        let prefix = format!("fatwood_{series} ");
        self.0.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }

    #[track_caller]
    fn value(&self, series: &str) -> f64 {
        self.find(series).unwrap_or_else(|| panic!("no {series} in\n{}", self.0))
    }
}
