//! All the gates of a node, as the other nodes, the status and the metrics see them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::tenant::Usage;
use super::{Census, Gate, Shared};
use crate::cluster::Metadata;
use crate::cluster::catalog::{Pipeline, PipelineId};
use crate::cluster::peers::{Call, Lane, Peers};
use crate::manifest::Name;

const REPORT_PERIOD: Duration = Duration::from_secs(1);
/// A tenant's name has a limit, so this keeps a message near a megabyte.
const REPORT_TENANTS_MAX: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct Gates(Arc<Mutex<BTreeMap<Name, Enrolled>>>);

#[derive(Debug)]
struct Enrolled {
    pipeline: PipelineId,
    gate: Weak<Shared>,
}

#[derive(Serialize, Deserialize)]
struct Report {
    pipeline: PipelineId,
    tenants: Vec<Usage>,
}

impl Call for Report {
    const NAME: &'static str = "pipeline.usage";
    const LANE: Lane = Lane::Data;
    type Answer = ();
}

impl Gates {
    pub fn start(peers: &Peers, registry: &mut Registry) -> Gates {
        let gates = Gates::default();
        registry.register_collector(Box::new(gates.clone()));
        let hearer = gates.clone();
        peers.answer(move |_, report: Report| {
            hearer.hear(&report);
            std::future::ready(())
        });
        gates
    }

    pub fn enrol(&self, pipeline: &Pipeline, gate: &Gate) {
        let mut gates = self.0.lock();
        gates.retain(|_, enrolled| enrolled.gate.strong_count() > 0);
        gates.insert(pipeline.name.clone(), Enrolled { pipeline: pipeline.id, gate: Arc::downgrade(&gate.0) });
    }

    pub fn census(&self, pipeline: PipelineId) -> Census {
        self.find(pipeline).map(|gate| gate.queue.lock().census(Instant::now())).unwrap_or_default()
    }

    fn find(&self, pipeline: PipelineId) -> Option<Arc<Shared>> {
        self.0.lock().values().find(|it| it.pipeline == pipeline)?.gate.upgrade()
    }

    fn hear(&self, Report { pipeline, tenants }: &Report) {
        if let Some(gate) = self.find(*pipeline) {
            gate.change(|queue, now| tenants.iter().for_each(|usage| queue.hear(usage, now)));
        }
    }
}

impl Collector for Gates {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let help = "Records that have been read, and wait for their turn or for their tenant's limits";
        let mut family = encoder.encode_descriptor("pipeline_waiting_records", help, None, MetricType::Gauge)?;
        for (name, enrolled) in self.0.lock().iter() {
            let Some(gate) = enrolled.gate.upgrade() else { continue };
            let waiting = ConstGauge::new(gate.queue.lock().waiting() as i64);
            waiting.encode(family.encode_family(&[("pipeline", name.to_string())])?)?;
        }
        Ok(())
    }
}

/// A report that is lost is not sent again, since the next one has the balance that it led to.
pub(super) async fn keep_reporting(gate: Arc<Shared>, metadata: Metadata, pipeline: PipelineId) -> Infallible {
    let peers = metadata.peers();
    loop {
        sleep(REPORT_PERIOD).await;
        let usage = gate.queue.lock().report(Instant::now());
        let heard = Vec::from_iter(metadata.view().picture().all_heard().map(|(node, _)| node));
        let mut calls = Vec::new();
        for node in heard.into_iter().filter(|&node| node != peers.node()) {
            for tenants in usage.chunks(REPORT_TENANTS_MAX) {
                calls.push(peers.call(node, Report { pipeline, tenants: tenants.to_vec() }));
            }
        }
        drop(timeout(REPORT_PERIOD, join_all(calls)).await);
    }
}
