//! What the look-ups in all of a node's tables count. Each table's own figures are read at a scrape.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const BOUNDS_MICROS: [u32; 25] = [
    5, 10, 15, 20, 25, 30, 40, 50, 60, 70, 80, 90, 100, 125, 150, 200, 300, 500, 1000, 2000, 5000, 25_000, 100_000,
    1_000_000, 10_000_000,
];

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
        let bounds = BOUNDS_MICROS.map(|micros| f64::from(micros) / 1e6);
        let (read, lookup) = (Histogram::new(bounds), Histogram::new(bounds));
        registry.register("table_lookups", "Look-ups in this node's tables", outcomes);
        registry.register("table_read_seconds", "Finding, checking and decoding one row", read.clone());
        registry.register("table_lookup_seconds", "The same, with the wait until the table is fresh", lookup.clone());
        Metrics { found, missing, undecodable, read, lookup }
    }
}
