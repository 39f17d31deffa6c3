//! The two text formats. Their samples are the same, and only their comments differ.

use axum::http::HeaderMap;
use axum::http::header::ACCEPT;
use prometheus_client::encoding::text::encode_registry;
use prometheus_client::registry::Registry;

#[derive(Clone, Copy)]
pub enum Format {
    /// The one that every tool reads, promtool included.
    Classic,
    OpenMetrics,
}

impl Format {
    pub fn asked_in(headers: &HeaderMap) -> Format {
        let mut accepted = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
        if accepted.any(|types| types.contains("application/openmetrics-text")) {
            Format::OpenMetrics
        } else {
            Format::Classic
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Format::Classic => "text/plain; version=0.0.4; charset=utf-8",
            Format::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
        }
    }

    pub fn write(self, registries: [&Registry; 2]) -> String {
        let mut page = String::new();
        for registry in registries {
            encode_registry(&mut page, registry).expect("writing to a string does not fail");
        }
        match self {
            Format::Classic => with_classic_comments(&page),
            Format::OpenMetrics => page + "# EOF\n",
        }
    }
}

/// The classic format describes a counter under its sample's name, where OpenMetrics leaves out the `_total`.
fn with_classic_comments(page: &str) -> String {
    let (mut classic, mut lines) = (String::with_capacity(page.len()), page.split_inclusive('\n').peekable());
    while let Some(line) = lines.next() {
        let counter = lines.peek().and_then(|next| next.strip_prefix("# TYPE ")?.strip_suffix(" counter\n"));
        match counter {
            Some(name) => {
                let comments = [line, lines.next().expect("it was just seen")];
                classic.extend(comments.map(|comment| comment.replacen(name, &format!("{name}_total"), 1)));
            }
            None => classic.push_str(line),
        }
    }
    classic
}
