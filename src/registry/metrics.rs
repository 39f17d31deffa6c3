//! Counts registrations, and reads at each scrape how full the registry is. No label names a subject.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use crate::cluster::catalog::Catalog;

#[derive(Clone, Default)]
pub(super) struct Metrics {
    registrations: Family<Outcome, Counter>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(super) struct Outcome {
    outcome: &'static str,
}

#[derive(Debug)]
struct Fullness(watch::Receiver<Arc<Catalog>>);

impl Outcome {
    pub const CREATED: Outcome = Outcome { outcome: "created" };
    pub const KNOWN: Outcome = Outcome { outcome: "known" };
    pub const INCOMPATIBLE: Outcome = Outcome { outcome: "incompatible" };
    pub const REFUSED: Outcome = Outcome { outcome: "refused" };
}

impl Metrics {
    pub fn register(registry: &mut Registry, catalog: watch::Receiver<Arc<Catalog>>) -> Metrics {
        let (metrics, registry) = (Metrics::default(), registry.sub_registry_with_prefix("registry"));
        let help = "Schemas sent to be registered, by what came of it";
        registry.register("registrations", help, metrics.registrations.clone());
        // So that the first of each shows as an increase.
        for outcome in [Outcome::CREATED, Outcome::KNOWN, Outcome::INCOMPATIBLE, Outcome::REFUSED] {
            drop(metrics.registrations.get_or_create(&outcome));
        }
        registry.register_collector(Box::new(Fullness(catalog)));
        metrics
    }

    pub fn count(&self, outcome: Outcome) {
        self.registrations.get_or_create(&outcome).inc();
    }
}

impl Collector for Fullness {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let schemas = self.0.borrow().schemas.clone();
        let usage = schemas.usage();
        for (name, help, value) in [
            ("subjects", "Subjects in the Schema Registry.", usage.subjects),
            ("versions", "Versions in all of its subjects.", usage.versions),
            ("schemas", "Schemas that have an id.", usage.schemas),
            ("size_bytes", "Their texts and references.", usage.bytes),
        ] {
            ConstGauge::new(value as i64).encode(encoder.encode_descriptor(name, help, None, MetricType::Gauge)?)?;
        }
        Ok(())
    }
}
