//! How each model of each pipeline does on this node: its metrics, and the watch for drift.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::cluster::catalog::{Pipeline, VariantId};
use crate::manifest::Name;
use crate::models::Answer;
use crate::pipeline::drift::{Drift, Sample};
use crate::telemetry::Event;

type Labels = [(&'static str, String); 3];

/// Only models that answer have series, so the labels are as few as those.
pub struct Tracks {
    results: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    anomalies: Family<Labels, Counter>,
    latency: Family<Labels, Histogram, fn() -> Histogram>,
    known: Mutex<BTreeMap<Labels, Arc<Track>>>,
}

pub struct Track {
    pipeline: Name,
    pub model: Name,
    /// `None` for a tenant's own model, and an aide's.
    variant: Option<VariantId>,
    results: Counter,
    errors: Counter,
    anomalies: Counter,
    latency: Histogram,
    /// `None` for an aide, which answers old requests.
    drift: Option<Mutex<Drift>>,
}

impl Tracks {
    pub fn register(registry: &mut Registry) -> Tracks {
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 2.0, 19));
        let tracks = Tracks {
            results: Family::default(),
            errors: Family::default(),
            anomalies: Family::default(),
            latency: Family::new_with_constructor(buckets),
            known: Mutex::default(),
        };
        let Tracks { results, errors, anomalies, latency, .. } = &tracks;
        registry.register("version_results", "Results committed, by the model that answered", results.clone());
        registry.register("version_errors", "Dead letters committed for which it is to blame", errors.clone());
        registry.register("version_anomalies", "Times that its answers have drifted", anomalies.clone());
        registry.register("version_latency_seconds", "From a record's turn to its whole answer", latency.clone());
        tracks
    }

    pub fn of(&self, pipeline: &Pipeline, model: &Name, variant: Option<VariantId>) -> Arc<Track> {
        let number = variant.map(|id| id.to_string()).unwrap_or_default();
        let labels = [("pipeline", pipeline.name.to_string()), ("model", model.to_string()), ("variant", number)];
        let begin = |labels: &Labels| {
            Arc::new(Track {
                pipeline: pipeline.name.clone(),
                model: model.clone(),
                variant,
                results: self.results.get_or_create_owned(labels),
                errors: self.errors.get_or_create_owned(labels),
                anomalies: self.anomalies.get_or_create_owned(labels),
                latency: self.latency.get_or_create_owned(labels),
                drift: pipeline.aide.is_none().then(Mutex::default),
            })
        };
        self.known.lock().entry(labels).or_insert_with_key(begin).clone()
    }

    /// Forgets those that no cast and no record has any more.
    pub fn sweep(&self) {
        for (labels, _) in self.known.lock().extract_if(.., |_, track| Arc::strong_count(track) == 1) {
            self.results.remove(&labels);
            self.errors.remove(&labels);
            self.anomalies.remove(&labels);
            self.latency.remove(&labels);
        }
    }
}

impl Track {
    /// `load` is how many other requests the model had meanwhile.
    pub fn observe(&self, answer: &Answer, latency: Duration, load: u64) {
        self.latency.observe(latency.as_secs_f64());
        let Some(drift) = &self.drift else { return };
        let now = Instant::now();
        let anomalies = drift.lock().observe(&Sample::of(answer, now, load), now);
        for anomaly in anomalies {
            let (pipeline, model, signal) =
                (self.pipeline.to_string(), self.model.to_string(), anomaly.signal.as_str());
            self.anomalies.inc();
            Event::Anomaly { pipeline, model, variant: self.variant.map(|id| id.0), signal }
                .announce(anomaly.describe(answer));
        }
    }

    pub fn count_result(&self) {
        self.results.inc();
    }

    pub fn count_error(&self) {
        self.errors.inc();
    }
}
