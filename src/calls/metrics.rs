//! What calls count. Labels are kinds, never a name that a caller has given.

use std::time::Instant;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::{CallErrorKind, TargetKind};

const ANSWERED: &str = "answered";

type Label = (&'static str, &'static str);

#[derive(Clone)]
pub struct Metrics {
    ended: Family<[Label; 1], Counter>,
    seconds: Family<[Label; 1], Histogram, fn() -> Histogram>,
    under_way: Gauge,
}

/// Counts one call when it is dropped.
pub struct Tally {
    metrics: Metrics,
    began: Instant,
    ending: &'static str,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Metrics {
        let metrics = Metrics {
            ended: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 19))),
            under_way: Gauge::default(),
        };
        // A series that appears only with its first call would hide that call from a rate.
        drop(metrics.ended.get_or_create(&[("ending", ANSWERED)]));
        for kind in [TargetKind::Pipeline, TargetKind::Model] {
            drop(metrics.seconds.get_or_create(&[("kind", kind.as_str())]));
        }
        registry.register("calls", "Calls to pipelines and models, by how they ended", metrics.ended.clone());
        registry.register("call_seconds", "From the start of a call to its answer", metrics.seconds.clone());
        registry.register("calls_under_way", "Calls that have not ended", metrics.under_way.clone());
        metrics
    }

    pub fn begin(&self) -> Tally {
        self.under_way.inc();
        Tally { metrics: self.clone(), began: Instant::now(), ending: "left" }
    }
}

impl Tally {
    pub fn answered(mut self, by: TargetKind) {
        self.ending = ANSWERED;
        self.metrics.seconds.get_or_create(&[("kind", by.as_str())]).observe(self.began.elapsed().as_secs_f64());
    }

    pub fn failed(mut self, kind: CallErrorKind) {
        self.ending = kind.as_str();
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.metrics.ended.get_or_create(&[("ending", self.ending)]).inc();
        self.metrics.under_way.dec();
    }
}
