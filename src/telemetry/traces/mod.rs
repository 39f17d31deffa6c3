//! OpenTelemetry traces of records, sent over OTLP.
//!
//! A record's span gets its id when its work begins, so that its result can name it. The spans themselves are made in
//! one go once the outcome has committed, from times that are known by then. Work that is abandoned leaves none.

mod collector;
mod context;
mod queue;

use std::env;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use fatwood_storage::batch::Header;
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceId};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_otlp::ExporterBuildError;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};
use opentelemetry_sdk::trace::{Config, IdGenerator, RandomIdGenerator, SamplingDecision, ShouldSample, SpanData};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;

pub use self::collector::CollectorUrl;
use self::context::Parent;
pub use self::context::TRACEPARENT;
use self::queue::{Ledger, Queue};

/// Between the traces that one [`Pace`] starts. A ratio would either swamp a fast pipeline or miss a slow one.
const NEW_TRACE_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("--otlp: {0}; check the OTEL_EXPORTER_OTLP_* variables")]
pub struct TracerError(#[from] ExporterBuildError);

#[derive(Clone)]
pub struct Tracer(Arc<Shared>);

struct Shared {
    queue: Queue,
    /// The one that `OTEL_TRACES_SAMPLER` names.
    sampler: Option<Box<dyn ShouldSample>>,
    scope: InstrumentationScope,
}

/// When a source of records last started a trace for one that came without.
#[derive(Default)]
pub struct Pace(Mutex<Option<Instant>>);

/// A record's place in a trace that is sampled.
pub struct Trace {
    tracer: Tracer,
    span: SpanContext,
    parent: SpanId,
}

pub struct Span {
    pub name: String,
    pub time: Range<Instant>,
    pub attributes: Vec<KeyValue>,
    /// The kind of failure, if it ended in one.
    pub error: Option<&'static str>,
}

impl Tracer {
    /// `None` without a collector. Its metrics are there either way.
    pub fn start(
        url: Option<&CollectorUrl>,
        node: u64,
        registry: &mut Registry,
    ) -> Result<Option<Tracer>, TracerError> {
        let ledger = Ledger::register(registry);
        let Some(url) = url else { return Ok(None) };
        Ok(Some(Tracer(Arc::new(Shared {
            queue: Queue::start(url, &resource(node), ledger)?,
            sampler: variable("OTEL_TRACES_SAMPLER").map(|_| Config::default().sampler),
            scope: InstrumentationScope::builder("fatwood").with_version(env!("CARGO_PKG_VERSION")).build(),
        }))))
    }

    /// `None` unless a record with these headers is to be traced.
    pub fn begin(&self, headers: &[Header], pace: &Pace) -> Option<Trace> {
        let parent = match Parent::of(headers) {
            Parent::Valid(parent) => Some(parent),
            Parent::Absent => None,
            Parent::Invalid => return None,
        };
        let ids = RandomIdGenerator::default();
        let trace = parent.as_ref().map_or_else(|| ids.new_trace_id(), SpanContext::trace_id);
        self.samples(parent.as_ref(), trace, pace).then(|| {
            let parent = parent.unwrap_or(SpanContext::NONE);
            let flags = parent.trace_flags() | TraceFlags::SAMPLED;
            let span = SpanContext::new(trace, ids.new_span_id(), flags, false, parent.trace_state().clone());
            Trace { tracer: self.clone(), span, parent: parent.span_id() }
        })
    }

    /// Sends the spans that are waiting, if the collector takes them soon.
    pub async fn stop(self) {
        drop(tokio::task::spawn_blocking(move || self.0.queue.flush_and_close()).await);
    }

    fn samples(&self, parent: Option<&SpanContext>, trace: TraceId, pace: &Pace) -> bool {
        let Some(sampler) = &self.0.sampler else {
            return parent.map_or_else(|| pace.admits(Instant::now()), SpanContext::is_sampled);
        };
        let context = parent.map(|parent| Context::new().with_remote_span_context(parent.clone()));
        let verdict = sampler.should_sample(context.as_ref(), trace, "process", &SpanKind::Consumer, &[], &[]);
        verdict.decision == SamplingDecision::RecordAndSample
    }
}

impl Pace {
    fn admits(&self, now: Instant) -> bool {
        let mut last = self.0.lock();
        let is_due = last.is_none_or(|last| now.duration_since(last) >= NEW_TRACE_PAUSE);
        if is_due {
            *last = Some(now);
        }
        is_due
    }
}

impl Trace {
    /// The header that makes whatever comes next a child of this record's span.
    pub fn traceparent(&self) -> String {
        context::traceparent(&self.span)
    }

    /// Queues the record's span, with a child for each step.
    pub fn finish(self, whole: Span, steps: impl Iterator<Item = (&'static str, Range<Instant>)> + Clone) {
        let Trace { tracer: Tracer(tracer), span, parent } = self;
        tracer.queue.offer(1 + steps.clone().count(), || {
            let (instant, wall) = both_clocks();
            let on_wall = move |moment| wall - instant.duration_since(moment);
            let (scope, own, ids) = (&tracer.scope, span.span_id(), RandomIdGenerator::default());
            let internal = move |id, name, time: Range<Instant>| SpanData {
                span_context: SpanContext::new(
                    span.trace_id(),
                    id,
                    span.trace_flags(),
                    false,
                    span.trace_state().clone(),
                ),
                parent_span_id: own,
                parent_span_is_remote: false,
                span_kind: SpanKind::Internal,
                name,
                start_time: on_wall(time.start),
                end_time: on_wall(time.end),
                attributes: Vec::new(),
                dropped_attributes_count: 0,
                events: Default::default(),
                links: Default::default(),
                status: Status::Unset,
                instrumentation_scope: scope.clone(),
            };
            let whole = SpanData {
                parent_span_id: parent,
                parent_span_is_remote: parent != SpanId::INVALID,
                span_kind: SpanKind::Consumer,
                attributes: whole.attributes,
                status: whole.error.map_or(Status::Unset, Status::error),
                ..internal(own, whole.name.into(), whole.time)
            };
            steps.map(move |(name, time)| internal(ids.new_span_id(), name.into(), time)).chain([whole])
        });
    }
}

/// The same moment on both. A thread can be put aside between two readings, so the closest of a few pairs counts.
fn both_clocks() -> (Instant, SystemTime) {
    let readings = (0..3).map(|_| (Instant::now(), SystemTime::now(), Instant::now()));
    let (_, wall, instant) = readings.min_by_key(|&(before, _, after)| after - before).expect("there are three");
    (instant, wall)
}

/// What the standard variables say overrides what we know.
fn resource(node: u64) -> Resource {
    Resource::builder_empty()
        .with_service_name("fatwood")
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attribute(KeyValue::new("service.instance.id", node.to_string()))
        .with_detectors(&[Box::new(TelemetryResourceDetector), Box::new(EnvResourceDetector::new())])
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build()
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fifty_thousand_records_a_second_start_one_trace_a_second() {
        let (pace, start) = (Pace::default(), Instant::now());
        let admitted = (0..150_000).filter(|&record| pace.admits(start + record * Duration::from_micros(20)));
        assert_eq!(Vec::from_iter(admitted), [0, 50_000, 100_000]);
    }
}
