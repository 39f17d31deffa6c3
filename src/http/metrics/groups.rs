//! Consumer groups, which only their coordinator reports. Clients choose the ids, so this is where labels are bounded.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fatwood_storage::Offset;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::table::Table;
use super::{Exporter, PATIENCE};
use crate::cluster::catalog::{Catalog, PartitionId, TopicId};
use crate::coordinator::{GroupProtocol, ListedGroup, Listing};

const NAMED_GROUPS_MAX: usize = 200;
const LABEL_BYTES_MAX: usize = 128;
/// No group can have this id, and no pipeline this name.
const OTHERS: &str = "fatwood.(others)";

pub struct Groups {
    /// By label.
    rows: BTreeMap<String, Row>,
    /// Those that the listing had no room for are in no row.
    count: usize,
}

#[derive(Debug, Default, PartialEq)]
struct Row {
    members: u64,
    rebalances: u64,
    /// Of the groups that have members.
    assigned: BTreeMap<GroupProtocol, u64>,
    lags: BTreeMap<TopicId, u64>,
}

impl Groups {
    pub async fn read(Exporter { observer, coordinator, browser, .. }: &Exporter) -> Option<Groups> {
        let listing = timeout(PATIENCE, coordinator.groups()).await.ok()?.ok()?;
        let read = BTreeSet::from_iter(listing.groups.values().flat_map(|group| &group.offsets).map(|&(id, _)| id));
        let local = |&id: &PartitionId| Some((id, observer.partitions.get(id)?.end_offset()));
        let mut ends = HashMap::from_iter(read.iter().filter_map(local));
        let elsewhere = read.into_iter().filter(|id| !ends.contains_key(id)).collect();
        let bounds = timeout(PATIENCE, browser.bounds(elsewhere)).await.unwrap_or_default();
        ends.extend(bounds.into_iter().map(|(id, (_, bounds))| (id, bounds.end)));
        Some(Groups::new(&listing, &ends))
    }

    /// Groups with members are the first to get labels of their own.
    fn new(listing: &Listing, ends: &HashMap<PartitionId, Offset>) -> Groups {
        let mut groups = Vec::from_iter(&listing.groups);
        groups.sort_by_key(|(_, group)| group.members.is_empty());
        let mut rows = BTreeMap::<String, Row>::new();
        for (place, (id, group)) in groups.into_iter().enumerate() {
            let label = if place < NAMED_GROUPS_MAX { label(id) } else { OTHERS.to_owned() };
            rows.entry(label).or_default().add(group, ends);
        }
        Groups { rows, count: listing.groups.len() + listing.omitted }
    }

    pub fn add_to(&self, registry: &mut Registry, catalog: &Catalog) {
        registry.register("groups", "Consumer groups with members or offsets", ConstGauge::new(self.count as u64));
        let mut table = Table::new(registry, &self.rows, |(group, _)| vec![("group", group.to_string())]);
        table.gauge("group_members", "Members", |(_, row)| row.members);
        // A sum over groups that come and go would be no counter.
        table.column("group_rebalances", "Rebalances since it last had no members", |&(group, row)| {
            (group != OTHERS).then(|| ConstCounter::new(row.rebalances))
        });

        let assigned = self.rows.iter().flat_map(|(group, row)| row.assigned.iter().map(move |it| (group, it)));
        Table::new(registry, assigned, |(group, (protocol, _))| {
            vec![("group", group.to_string()), ("protocol", protocol.name().to_owned())]
        })
        .gauge("group_assigned_partitions", "Partitions that its members have", |&(_, (_, &count))| count);

        let names = &HashMap::<_, _>::from_iter(catalog.topics.values().map(|topic| (topic.id, &topic.name)));
        let lags = self.rows.iter().flat_map(|(group, row)| {
            row.lags.iter().filter_map(move |(topic, &lag)| Some((group, names.get(topic)?, lag)))
        });
        Table::new(registry, lags, |(group, topic, _)| {
            vec![("group", group.to_string()), ("topic", topic.to_string())]
        })
        .gauge("group_lag", "Records past its committed offsets", |&(.., lag)| lag);
    }
}

impl Row {
    fn add(&mut self, group: &ListedGroup, ends: &HashMap<PartitionId, Offset>) {
        self.members += group.members.len() as u64;
        self.rebalances += u64::from(group.rebalances);
        if let Some(protocol) = group.protocol.filter(|_| !group.members.is_empty()) {
            *self.assigned.entry(protocol).or_default() += group.assigned as u64;
        }
        for (id, committed) in &group.offsets {
            // A client may commit any number.
            if let Some(&end) = ends.get(id) {
                *self.lags.entry(id.topic).or_default() += (end - *committed.clamp(&Offset::ZERO, &end)) as u64;
            }
        }
    }
}

/// An id that is empty, too long or unprintable ends in a digest of itself, which keeps it apart from similar ones.
fn label(id: &str) -> String {
    let is_unprintable = |letter: char| letter.is_control() && letter != '\n';
    if (1..=LABEL_BYTES_MAX).contains(&id.len()) && !id.contains(is_unprintable) {
        return id.to_owned();
    }
    let digest = Sha256::digest(id);
    let ending = format!("~{:08x}", u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]));
    id[..id.floor_char_boundary(LABEL_BYTES_MAX - ending.len())].replace(is_unprintable, "?") + &ending
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coordinator::ListedMember;

    #[test]
    fn groups_past_the_limit_are_summed_and_one_with_members_is_never_among_them() {
        let partition = PartitionId { topic: TopicId::random(), index: 0 };
        let at = |offset| ListedGroup { offsets: vec![(partition, Offset(offset))], ..ListedGroup::default() };
        let mut listing = Listing::default();
        listing.groups.extend((0..NAMED_GROUPS_MAX).map(|number| (format!("group {number:03}"), at(7))));
        listing.groups.extend([("x".to_owned(), at(i64::MIN)), ("y".to_owned(), at(i64::MAX))]);
        let members = vec![ListedMember::default()];
        let protocol = Some(GroupProtocol::Consumer);
        listing.groups.insert("z".to_owned(), ListedGroup { members, protocol, assigned: 2, rebalances: 4, ..at(9) });

        let Groups { rows, count } = Groups::new(&listing, &[(partition, Offset(10))].into());
        assert_eq!((rows.len(), count), (NAMED_GROUPS_MAX + 1, NAMED_GROUPS_MAX + 3));
        let assigned = [(GroupProtocol::Consumer, 2)].into();
        assert_eq!(rows["z"], Row { members: 1, rebalances: 4, assigned, lags: [(partition.topic, 1)].into() });
        assert_eq!(rows[OTHERS].lags, [(partition.topic, 3 + 10)].into());
    }

    #[test]
    fn awkward_ids_get_short_printable_labels_that_differ() {
        let long = "é".repeat(500);
        let labels = [&format!("{long}a"), &format!("{long}b"), "a\0", "a\r", "a?", ""].map(label);
        assert_eq!(BTreeSet::from_iter(&labels).len(), labels.len());
        assert!(labels.iter().all(|it| (1..=LABEL_BYTES_MAX).contains(&it.len()) && !it.contains(char::is_control)));
        assert_eq!(labels[4..], ["a?", "~e3b0c442"]);
    }
}
