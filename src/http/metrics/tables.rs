//! This node's copy of each table.

use prometheus_client::registry::Registry;

use super::table::Table;
use super::up;
use crate::cluster::catalog::Catalog;
use crate::context::tables::Tables;

pub fn add(registry: &mut Registry, catalog: &Catalog, tables: &Tables) {
    let copies = tables.copies().into_iter().filter_map(|(name, copy)| Some((catalog.tables.get(&name)?, copy)));
    let mut copies = Table::new(registry, copies, |(table, _)| {
        vec![("table", table.name.to_string()), ("topic", table.spec.topic.to_string())]
    });
    copies.gauge("table_up", "1 once it has caught up, while nothing holds it back", |(_, copy)| up(&copy.health));
    copies.gauge("table_lag", "Committed offsets that it has yet to apply", |(_, copy)| copy.lag);
    copies.gauge("table_bytes", "What it takes on disk", |(_, copy)| copy.bytes);
    copies.gauge("table_rows", "Keys that have a value", |(_, copy)| copy.counts.rows);
    copies.gauge("table_undecodable_rows", "Rows that are not in its format", |(_, copy)| copy.counts.undecodable);
    copies.gauge("table_split_keys", "Keys that are in more than one partition", |(_, copy)| copy.counts.split_keys);
}
