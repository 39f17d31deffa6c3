//! The broker's metrics. Labels come from our own tables, never from a request.

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::kafka::messages::Api;
use crate::kafka::wire::ErrorCode;

#[derive(Default)]
pub struct Metrics {
    pub connections: Gauge,
    pub dropped_connections: Counter,
    pub received_bytes: Counter,
    pub sent_bytes: Counter,
    requests: Family<RequestLabels, Counter>,
    errors: Family<ErrorLabels, Counter>,
    closed_connections: Family<ReasonLabels, Counter>,
}

/// Why the node closed a connection on which nothing was malformed.
#[derive(Clone, Copy)]
pub enum Reason {
    Unauthenticated,
    Limit,
    Idle,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ReasonLabels {
    reason: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct RequestLabels {
    api: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ErrorLabels {
    api: &'static str,
    error: &'static str,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Metrics {
        let metrics = Metrics::default();
        let registry = registry.sub_registry_with_prefix("kafka");
        registry.register("connections", "Open connections", metrics.connections.clone());
        registry.register(
            "dropped_connections",
            "Connections closed for a malformed, unsupported or stalled request",
            metrics.dropped_connections.clone(),
        );
        registry.register(
            "closed_connections",
            "Connections closed for want of authentication, at a limit on their number, or for being idle",
            metrics.closed_connections.clone(),
        );
        for reason in [Reason::Unauthenticated, Reason::Limit, Reason::Idle] {
            drop(metrics.closed_connections.get_or_create(&reason.into()));
        }
        registry.register("received_bytes", "Bytes of requests", metrics.received_bytes.clone());
        registry.register("sent_bytes", "Bytes of responses", metrics.sent_bytes.clone());
        registry.register("requests", "Requests received", metrics.requests.clone());
        registry.register("errors", "Responses that report an error, by the first one", metrics.errors.clone());
        metrics
    }

    pub fn count_closed(&self, reason: Reason) {
        self.closed_connections.get_or_create(&reason.into()).inc();
    }

    pub fn count_request(&self, api: Api) {
        self.requests.get_or_create(&RequestLabels { api: api.name() }).inc();
    }

    pub fn count_outcome(&self, api: Api, error: ErrorCode) {
        if error != ErrorCode::NONE {
            self.errors.get_or_create(&ErrorLabels { api: api.name(), error: error.name() }).inc();
        }
    }
}

impl From<Reason> for ReasonLabels {
    fn from(reason: Reason) -> ReasonLabels {
        let reason = match reason {
            Reason::Unauthenticated => "unauthenticated",
            Reason::Limit => "limit",
            Reason::Idle => "idle",
        };
        ReasonLabels { reason }
    }
}
