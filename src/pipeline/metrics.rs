//! What pipelines count as they work. Labels are pipeline names and failure kinds, never a record's text.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::enrich;
use super::failure::FailureKind;
use super::recent::{Recent, Tally};
use super::timeline::{Run, Step, Timeline};
use super::windows::{WindowFamilies, WindowMetrics};
use crate::cluster::now_ms;
use crate::manifest::Name;
use crate::models::Answer;

type Labels = Vec<(&'static str, String)>;
type Seconds = Family<Labels, Histogram, fn() -> Histogram>;

#[derive(Clone)]
pub struct Metrics {
    pub windows: WindowFamilies,
    results: Family<Labels, Counter>,
    dead_letters: Family<Labels, Counter>,
    first_token: Seconds,
    per_token: Seconds,
    latency: Seconds,
    steps: Seconds,
    starts: Family<Labels, Counter>,
    retries: Family<Labels, Counter>,
    cache_hits: Family<Labels, Counter>,
    cache_similar_hits: Family<Labels, Counter>,
    cache_misses: Family<Labels, Counter>,
    enrich: enrich::Metrics,
    recent: Arc<Mutex<BTreeMap<Name, Arc<Mutex<Recent>>>>>,
}

pub struct PipelineMetrics {
    pub windows: WindowMetrics,
    results: Counter,
    dead_letters: [Counter; FailureKind::ALL.len()],
    first_token: Histogram,
    per_token: Histogram,
    latency: Histogram,
    steps: [Histogram; Step::ALL.len()],
    starts: Counter,
    retries: Counter,
    cache_hits: Counter,
    cache_similar_hits: Counter,
    cache_misses: Counter,
    pub enrich: enrich::Counts,
    recent: Arc<Mutex<Recent>>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Metrics {
        let seconds = || Seconds::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 19)));
        let metrics = Metrics {
            windows: WindowFamilies::register(registry),
            results: Family::default(),
            dead_letters: Family::default(),
            first_token: seconds(),
            // From a quarter of a millisecond to 8 seconds, and from 31 microseconds to an hour.
            per_token: Seconds::new_with_constructor(|| Histogram::new(exponential_buckets(0.00025, 2.0, 16))),
            steps: Seconds::new_with_constructor(|| Histogram::new(exponential_buckets(0.00003125, 2.0, 28))),
            latency: seconds(),
            starts: Family::default(),
            retries: Family::default(),
            cache_hits: Family::default(),
            cache_similar_hits: Family::default(),
            cache_misses: Family::default(),
            enrich: enrich::Metrics::register(registry),
            recent: Arc::default(),
        };
        let Metrics { results, dead_letters, first_token, per_token, latency, steps, starts, retries, .. } =
            metrics.clone();
        registry.register("pipeline_results", "Results committed", results);
        registry.register("pipeline_dead_letters", "Dead letters committed", dead_letters);
        registry.register("time_to_first_token_seconds", "From reading a record to its first token", first_token);
        registry.register("time_per_output_token_seconds", "A record's mean time between tokens", per_token);
        registry.register("pipeline_stage_seconds", "What committed records spent in each stage", steps);
        registry.register("e2e_request_latency_seconds", "From reading a record to its whole answer", latency);
        registry.register("pipeline_runner_starts", "Runners that have started on this node", starts);
        registry.register(
            "pipeline_retries",
            "Requests that were sent to a model again after it had failed on them",
            retries,
        );
        let Metrics { cache_hits, cache_similar_hits, cache_misses, .. } = metrics.clone();
        registry.register("pipeline_cache_hits", "Requests that the cache answered", cache_hits);
        registry.register(
            "pipeline_cache_similar_hits",
            "Those that had a similar question's answer",
            cache_similar_hits,
        );
        registry.register("pipeline_cache_misses", "Requests that it was asked for in vain", cache_misses);
        metrics
    }

    pub fn of(&self, pipeline: &Name) -> PipelineMetrics {
        PipelineMetrics {
            windows: self.windows.of(pipeline),
            results: self.results.get_or_create_owned(&labels(pipeline)),
            dead_letters: FailureKind::ALL.map(|kind| self.dead_letters.get_or_create_owned(&by_kind(pipeline, kind))),
            first_token: self.first_token.get_or_create_owned(&labels(pipeline)),
            per_token: self.per_token.get_or_create_owned(&labels(pipeline)),
            steps: Step::ALL.map(|step| self.steps.get_or_create_owned(&by_step(pipeline, step))),
            latency: self.latency.get_or_create_owned(&labels(pipeline)),
            starts: self.starts.get_or_create_owned(&labels(pipeline)),
            retries: self.retries.get_or_create_owned(&labels(pipeline)),
            cache_hits: self.cache_hits.get_or_create_owned(&labels(pipeline)),
            cache_similar_hits: self.cache_similar_hits.get_or_create_owned(&labels(pipeline)),
            cache_misses: self.cache_misses.get_or_create_owned(&labels(pipeline)),
            enrich: self.enrich.of(pipeline),
            recent: self.recent.lock().entry(pipeline.clone()).or_default().clone(),
        }
    }

    pub fn recent(&self, pipeline: &Name) -> Tally {
        self.recent.lock().get(pipeline).map(|recent| recent.lock().total(now_ms())).unwrap_or_default()
    }

    pub fn remove(&self, pipeline: &Name) {
        self.results.remove(&labels(pipeline));
        self.first_token.remove(&labels(pipeline));
        self.per_token.remove(&labels(pipeline));
        self.latency.remove(&labels(pipeline));
        self.starts.remove(&labels(pipeline));
        self.retries.remove(&labels(pipeline));
        self.cache_hits.remove(&labels(pipeline));
        self.cache_similar_hits.remove(&labels(pipeline));
        self.cache_misses.remove(&labels(pipeline));
        self.windows.remove(pipeline);
        self.enrich.remove(pipeline);
        self.recent.lock().remove(pipeline);
        for kind in FailureKind::ALL {
            self.dead_letters.remove(&by_kind(pipeline, kind));
        }
        for step in Step::ALL {
            self.steps.remove(&by_step(pipeline, step));
        }
    }
}

impl PipelineMetrics {
    pub fn observe(&self, read: Instant, run: Run, answer: &Answer) {
        let (first_token, latency) = (run.first_token - read, run.finished - read);
        self.first_token.observe(first_token.as_secs_f64());
        self.latency.observe(latency.as_secs_f64());
        let tokens = answer.completion_tokens;
        // Choices are generated side by side.
        let steps = tokens / answer.outputs().count();
        if steps > 1 {
            self.per_token.observe((run.finished - run.first_token).as_secs_f64() / (steps - 1) as f64);
        }

        let mut recent = self.recent.lock();
        let tally = recent.at(now_ms());
        tally.first_token.add(first_token);
        tally.latency.add(latency);
        tally.prompt_tokens += answer.response.prompt_tokens as u64;
        tally.completion_tokens += tokens as u64;
    }

    pub fn count_retry(&self) {
        self.retries.inc();
    }

    pub fn count_cache_hit(&self, is_similar: bool) {
        self.cache_hits.inc();
        self.cache_similar_hits.inc_by(is_similar.into());
        let mut recent = self.recent.lock();
        let tally = recent.at(now_ms());
        tally.cache_hits += 1;
        tally.cache_similar_hits += u64::from(is_similar);
    }

    pub fn count_cache_miss(&self) {
        self.cache_misses.inc();
        self.recent.lock().at(now_ms()).cache_misses += 1;
    }

    pub fn count_start(&self) {
        self.starts.inc();
    }

    pub fn count(&self, failure: Option<FailureKind>, timeline: &Timeline, committed: Instant) {
        for (step, time) in timeline.steps(committed) {
            self.steps[step as usize].observe((time.end - time.start).as_secs_f64());
        }
        failure.map_or(&self.results, |kind| &self.dead_letters[kind as usize]).inc();
        let mut recent = self.recent.lock();
        let tally = recent.at(now_ms());
        *if failure.is_some() { &mut tally.dead_letters } else { &mut tally.results } += 1;
    }
}

fn labels(pipeline: &Name) -> Labels {
    vec![("pipeline", pipeline.to_string())]
}

fn by_step(pipeline: &Name, step: Step) -> Labels {
    vec![("pipeline", pipeline.to_string()), ("stage", step.as_str().to_owned())]
}

fn by_kind(pipeline: &Name, kind: FailureKind) -> Labels {
    vec![("pipeline", pipeline.to_string()), ("kind", kind.as_str().to_owned())]
}
