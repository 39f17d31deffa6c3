//! The topics, and the disk under them.

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::sum_led;
use super::table::{Distribution, Table};
use crate::http::observer::Share;
use crate::http::outlook::Outlook;
use crate::partition::{Traffic, Usage};

pub fn add_topics(registry: &mut Registry, outlook: &Outlook, share: &Share) {
    let topics = outlook.catalog.topics.values();
    let mut table = Table::new(registry, topics.clone(), |topic| vec![("topic", topic.name.to_string())]);
    table.gauge("topic_records", "Records retained in the partitions led here", |topic| {
        sum_led(&share.topics[&topic.id], |size| size.records as u64)
    });
    table.gauge("topic_bytes", "Bytes on this node's disk", |topic| {
        share.topics[&topic.id].iter().map(|size| size.figures.bytes).sum()
    });
    table.gauge("topic_offline_partitions", "Partitions that are not being served", |topic| {
        outlook.partitions_of(topic).iter().filter(|group| group.leader.is_none()).count() as u64
    });

    let traffic = topics.map(|topic| (&topic.name, Traffic::find(topic.id).unwrap_or_default()));
    let mut table = Table::new(registry, traffic, |(name, _)| vec![("topic", name.to_string())]);
    table.counter("topic_records_in", "Records written with this node as leader", |(_, it)| it.written.records.get());
    table.counter("topic_bytes_in", "The size of their batches", |(_, it)| it.written.bytes.get());
    table.counter("topic_records_out", "Records that Kafka clients fetched here", |(_, it)| it.fetched.records.get());
    table.counter("topic_bytes_out", "The size of their batches", |(_, it)| it.fetched.bytes.get());
}

pub fn add_disk(registry: &mut Registry, usage: Usage) {
    registry.register(
        "disk_full",
        "1 while producers are refused for lack of room",
        ConstGauge::new(u64::from(usage.is_full())),
    );
    // Some file systems report no size.
    if usage.total_bytes > 0 {
        registry.register(
            "disk_free_bytes",
            "Free on the data folder's file system",
            ConstGauge::new(usage.free_bytes),
        );
        registry.register("disk_size_bytes", "The size of that file system", ConstGauge::new(usage.total_bytes));
    }

    let (tally, registry) = (fatwood_storage::tally(), registry.sub_registry_with_prefix("log"));
    for (name, help, value) in [
        ("written_bytes", "Bytes written to the disk, by leaders and followers", tally.bytes_written),
        ("cache_hits", "Reads served from memory", tally.cache_hits),
        ("cache_misses", "Reads that went to the files", tally.cache_misses),
        ("segments_deleted", "Segments that retention deleted", tally.segments_deleted),
        ("compactions", "Rounds of compaction that ran to their end", tally.compactions),
        ("compacted_records", "Records that compaction removed", tally.compacted_records),
        ("compacted_bytes", "Bytes that compaction freed", tally.compacted_bytes),
        ("damage_found", "Times that a start or a read met damaged data", tally.damage_found),
    ] {
        registry.register(name, help, ConstCounter::new(value));
    }
    let mut below = 0;
    let cumulative = tally.sync_buckets.into_iter().chain([(f64::INFINITY, tally.syncs)]);
    let buckets = cumulative.map(|(bound, count)| (bound, count - std::mem::replace(&mut below, count))).collect();
    registry.register(
        "sync_seconds",
        "How long syncs to the disk took",
        Distribution { sum: tally.sync_seconds, buckets },
    );
}
