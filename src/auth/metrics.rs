//! Counts logins and throttles. No label names a user.

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use super::{Flow, LoginError};

#[derive(Default)]
pub(super) struct Metrics {
    logins: Family<LoginLabels, Counter>,
    throttles: Family<ThrottleLabels, Counter>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct LoginLabels {
    method: &'static str,
    outcome: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ThrottleLabels {
    flow: &'static str,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Metrics {
        let metrics = Metrics::default();
        let registry = registry.sub_registry_with_prefix("auth");
        registry.register(
            "logins",
            "Credentials checked, by how they came and what came of it",
            metrics.logins.clone(),
        );
        registry.register("throttles", "Requests that left their user over its quota", metrics.throttles.clone());
        // So that the first failure shows as an increase.
        for method in ["password", "scram", "key"] {
            drop(metrics.logins.get_or_create(&LoginLabels { method, outcome: "refused" }));
        }
        for flow in [Flow::Produce, Flow::Consume] {
            drop(metrics.throttles.get_or_create(&flow.into()));
        }
        metrics
    }

    pub fn count_login(&self, method: &'static str, failure: Option<&LoginError>) {
        let outcome = match failure {
            None => "accepted",
            Some(LoginError::Busy) => "busy",
            Some(_) => "refused",
        };
        self.logins.get_or_create(&LoginLabels { method, outcome }).inc();
    }

    pub fn count_throttle(&self, flow: Flow) {
        self.throttles.get_or_create(&flow.into()).inc();
    }
}

impl From<Flow> for ThrottleLabels {
    fn from(flow: Flow) -> ThrottleLabels {
        ThrottleLabels { flow: if flow == Flow::Produce { "produce" } else { "consume" } }
    }
}
