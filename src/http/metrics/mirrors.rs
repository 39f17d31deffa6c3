//! Each mirror's link from this node, and its figures in the partitions that this node leads.

use prometheus_client::registry::Registry;

use super::table::Table;
use super::up;
use crate::mirror::{LinkState, MirrorStatus};

pub fn add(registry: &mut Registry, mirrors: &[MirrorStatus]) {
    let mut links = Table::new(registry, mirrors, |mirror| vec![("mirror", mirror.name.to_string())]);
    links.gauge("mirror_link_up", "1 if the far side answers this node", |it| (it.link == LinkState::Up).into());
    links.gauge("mirror_dead_letters", "Records in its dead-letter topic, if that is led here", |it| it.dead_letters);

    let flows = mirrors.iter().flat_map(|mirror| mirror.topics.iter().map(move |flow| (mirror, flow)));
    let mut flows = Table::new(registry, flows, |(mirror, flow)| {
        let direction = flow.direction.to_string();
        vec![("mirror", mirror.name.to_string()), ("topic", flow.topic.to_string()), ("direction", direction)]
    });
    flows.gauge("mirror_up", "1 if nothing keeps this node from copying the topic", |(_, flow)| up(&flow.health));
    flows.gauge("mirror_lag", "Offsets yet to be copied, in the partitions led here", |(_, flow)| {
        flow.figures.lag.unwrap_or(0)
    });
    flows.counter("mirror_dropped", "Records that were left behind on purpose", |(_, flow)| flow.figures.dropped);
    flows
        .counter("mirror_lost", "Offsets that the far side deleted before they were pulled", |(_, it)| it.figures.lost);
}
