//! What the look-ups in all of a node's tables count. Each table's own figures are read at a scrape.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const BOUNDS_SECONDS: [f64; 14] =
    [5e-6, 10e-6, 20e-6, 30e-6, 50e-6, 75e-6, 100e-6, 250e-6, 1e-3, 5e-3, 25e-3, 0.1, 1.0, 10.0];

pub struct Metrics {
    pub found: Counter,
    pub missing: Counter,
    pub undecodable: Counter,
    pub read: Histogram,
    pub lookup: Histogram,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Metrics {
        let outcomes = Family::<[(&str, &str); 1], Counter>::default();
        let [found, missing, undecodable] =
            ["found", "missing", "undecodable"].map(|outcome| outcomes.get_or_create(&[("outcome", outcome)]).clone());
        let (read, lookup) = (Histogram::new(BOUNDS_SECONDS), Histogram::new(BOUNDS_SECONDS));
        registry.register("table_lookups", "Look-ups in this node's tables", outcomes);
        registry.register("table_read_seconds", "Finding, checking and decoding one row", read.clone());
        registry.register("table_lookup_seconds", "The same, with the wait until the table is fresh", lookup.clone());
        Metrics { found, missing, undecodable, read, lookup }
    }
}
