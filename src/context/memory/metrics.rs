//! Reads the memories' figures at each scrape.

use std::fmt;
use std::sync::atomic::Ordering;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use super::Memories;
use super::archive::Figures;

pub struct Metrics(pub Memories);

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Metrics(Memories(followers)) = self;
        let all = Vec::from_iter(followers.all().iter().map(|it| (it.assignment().name.to_string(), it.figures())));
        let (gauge, counter) = (|count: u64| ConstGauge::new(count as i64), ConstCounter::<u64>::new);
        let help = "Conversations that this node holds";
        family(&mut encoder, "memory_conversations", help, &all, |it| gauge(it.totals.conversations))?;
        family(&mut encoder, "memory_turns", "Turns in those conversations", &all, |it| gauge(it.totals.turns))?;
        let help = "Earlier turns that were put into prompts";
        family(&mut encoder, "memory_recalled_turns", help, &all, |it| {
            counter(it.usage.recalled.load(Ordering::Relaxed))
        })?;
        let help = "Earlier turns for which a prompt had no room";
        family(&mut encoder, "memory_dropped_turns", help, &all, |it| counter(it.usage.dropped.load(Ordering::Relaxed)))
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

fn family<M: EncodeMetric>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    all: &[(String, Figures)],
    metric: impl Fn(&Figures) -> M,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, metric(&Figures::default()).metric_type())?;
    for (pipeline, figures) in all {
        metric(figures).encode(family.encode_family(&[("pipeline", pipeline.as_str())])?)?;
    }
    Ok(())
}
