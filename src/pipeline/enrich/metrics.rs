//! What look-ups count, by pipeline. Their time is a stage's.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use crate::manifest::Name;

const FAMILIES: [(&str, &str); 3] = [
    ("pipeline_lookup_hits", "Look-ups that found a row or features"),
    ("pipeline_lookup_misses", "Look-ups that gave none"),
    ("pipeline_feast_requests", "Requests sent to Feast, probes included"),
];

type Labels = [(&'static str, String); 1];

#[derive(Clone)]
pub struct Metrics([Family<Labels, Counter>; FAMILIES.len()]);

pub struct Counts {
    hits: Counter,
    misses: Counter,
    pub(super) feast_requests: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Metrics {
        Metrics(FAMILIES.map(|(name, help)| {
            let family = Family::<Labels, Counter>::default();
            registry.register(name, help, family.clone());
            family
        }))
    }

    pub fn of(&self, pipeline: &Name) -> Counts {
        let [hits, misses, feast_requests] = self.0.each_ref().map(|it| it.get_or_create_owned(&labels(pipeline)));
        Counts { hits, misses, feast_requests }
    }

    pub fn remove(&self, pipeline: &Name) {
        self.0.iter().for_each(|family| _ = family.remove(&labels(pipeline)));
    }
}

impl Counts {
    pub(super) fn count_lookup(&self, is_found: bool) {
        if is_found { &self.hits } else { &self.misses }.inc();
    }
}

fn labels(pipeline: &Name) -> Labels {
    [("pipeline", pipeline.to_string())]
}
