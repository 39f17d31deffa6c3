//! The spans that wait for the collector. No one ever waits for room here: what does not fit is counted and dropped.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry_otlp::{ExporterBuildError, Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;

use super::collector::{Client, CollectorUrl};

/// With those that are being sent.
const SPANS_MAX: usize = 16_384;
const REQUEST_SPANS_MAX: usize = 1024;
const REQUEST_PATIENCE: Duration = Duration::from_secs(10);
const STOP_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Queue {
    processor: BatchSpanProcessor,
    ledger: Arc<Ledger>,
}

/// The processor does not say what it drops, and would cut a record's spans short. So it is never given too many.
#[derive(Debug)]
pub(super) struct Ledger {
    room: Semaphore,
    exported: Counter,
    dropped: Counter,
}

#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    ledger: Arc<Ledger>,
}

impl Ledger {
    pub fn register(registry: &mut Registry) -> Ledger {
        let (exported, dropped) = (Counter::default(), Counter::default());
        registry.register("spans_exported", "Spans that the collector took", exported.clone());
        registry.register("spans_dropped", "Spans lost because the collector was slow or failed", dropped.clone());
        Ledger { room: Semaphore::new(SPANS_MAX), exported, dropped }
    }
}

impl Queue {
    pub fn start(url: &CollectorUrl, resource: &Resource, ledger: Ledger) -> Result<Queue, ExporterBuildError> {
        let client = Client::new(chosen_timeout().unwrap_or(REQUEST_PATIENCE));
        let otlp = opentelemetry_otlp::SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary);
        let ledger = Arc::new(ledger);
        let mut exporter =
            Exporter { otlp: otlp.with_endpoint(&url.0).with_http_client(client).build()?, ledger: ledger.clone() };
        exporter.otlp.set_resource(resource);
        let config = BatchConfigBuilder::default().with_max_queue_size(SPANS_MAX);
        let processor = BatchSpanProcessor::new(exporter, config.with_max_export_batch_size(REQUEST_SPANS_MAX).build());
        Ok(Queue { processor, ledger })
    }

    /// Takes all `count` spans or none. Those that find no room are not even made.
    pub fn offer<S: Iterator<Item = SpanData>>(&self, count: usize, spans: impl FnOnce() -> S) {
        match self.ledger.room.try_acquire_many(count as u32) {
            Ok(room) => {
                room.forget();
                spans().for_each(|span| self.processor.on_end(span));
            }
            Err(_) => _ = self.ledger.dropped.inc_by(count as u64),
        }
    }

    /// Sends what is waiting. It blocks, but gives up on a collector that is slow.
    pub fn flush_and_close(&self) {
        if self.processor.shutdown_with_timeout(chosen_timeout().unwrap_or(STOP_PATIENCE)).is_err() {
            let count = SPANS_MAX - self.ledger.room.available_permits();
            tracing::warn!("stopping with {count} spans that the collector has not taken");
        }
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let (count, Ledger { room, exported, dropped }) = (batch.len(), &*self.ledger);
        let outcome = self.otlp.export(batch).await;
        room.add_permits(count);
        if outcome.is_ok() { exported } else { dropped }.inc_by(count as u64);
        outcome
    }
}

/// The SDK leaves it to a client of our own to apply this.
fn chosen_timeout() -> Option<Duration> {
    let names = ["OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "OTEL_EXPORTER_OTLP_TIMEOUT"];
    let millis = names.iter().find_map(|name| env::var(name).ok()?.parse::<u32>().ok().filter(|&millis| millis > 0));
    millis.map(|millis| Duration::from_millis(millis.into()))
}
