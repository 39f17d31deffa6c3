//! What this node's copies of indexes hold, and how long searches of them take.

use std::fmt;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::holding::Holding;
use super::terms::IndexCopy;
use crate::context::follow::Followers;

type Seconds = Family<[(&'static str, &'static str); 1], Histogram, fn() -> Histogram>;
type Gauge = (&'static str, &'static str, fn(&IndexCopy) -> u64);

const GAUGES: [Gauge; 4] = [
    ("index_documents", "Documents in this node's copy of an index", |copy| copy.documents),
    ("index_passages", "Their chunks", |copy| copy.passages),
    ("index_unlinked_passages", "Passages that are scanned until the graph has them", |copy| copy.unlinked),
    ("index_memory_bytes", "What an index's vectors and graph take in memory", |copy| copy.memory_bytes),
];

#[derive(Clone)]
pub struct Metrics {
    scans: Histogram,
    graph_searches: Histogram,
}

struct Copies(Followers<Holding>);

impl Metrics {
    pub fn register(followers: &Followers<Holding>, registry: &mut Registry) -> Metrics {
        let searches = Seconds::new_with_constructor(|| Histogram::new(exponential_buckets(0.000125, 2.0, 16)));
        let [scans, graph_searches] = ["scan", "graph"].map(|it| searches.get_or_create_owned(&[("method", it)]));
        registry.register("index_search_seconds", "From a query's vector to its passages", searches);
        registry.register_collector(Box::new(Copies(followers.clone())));
        Metrics { scans, graph_searches }
    }

    pub fn observe(&self, is_exact: bool, time: Duration) {
        let histogram = if is_exact { &self.scans } else { &self.graph_searches };
        histogram.observe(time.as_secs_f64());
    }
}

impl Collector for Copies {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let copies = super::copies(&self.0);
        for (name, help, value) in GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for copy in &copies {
                let labels = [("index", copy.index.to_string()), ("generation", copy.generation.to_string())];
                family.encode_family(&labels)?.encode_gauge(&(value(copy) as i64))?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Copies {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Copies")
    }
}
